// Package peers lets a process put a question to all the others, by pub/sub on the
// backends that they share. It knows nothing of what is asked.
//
// A member says that it lives every few seconds, and is otherwise silent until it
// is asked. Each answer names the members that its sender knows, so a process that
// has only just joined learns whom to wait for. Nothing is stored.
package peers

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

const (
	beatEvery = 2 * time.Second
	// deadAfter is how long a silent member is still expected to answer.
	deadAfter = 7 * time.Second
	// patience is how long an answer is waited for.
	patience = 2 * time.Second
	// maxAnswering bounds the questions that wait for this process to answer.
	maxAnswering = 64
	maxMembers   = 1000
)

// A Member is a process that answers.
type Member struct {
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Version string    `json:"version"`
	Gateway bool      `json:"gateway"`
	Worker  bool      `json:"worker"`
	Started time.Time `json:"started"`
}

// A Dialer opens a console to one backend.
type Dialer func(context.Context) (*client.Conn, error)

// A Fleet is this process's place among the others. It is safe for concurrent use.
type Fleet struct {
	self      Member
	answer    func(question json.RawMessage) any // nil for a process that only asks
	questions chan question
	life      context.Context
	stop      context.CancelFunc
	tasks     sync.WaitGroup
	leaving   atomic.Bool

	mu      sync.Mutex
	lines   map[string]*line
	members map[string]*member
	open    map[uint64]*inquiry
	serial  uint64
	heard   [maxAnswering]asking // the last questions, which may come by several backends
	turn    int
}

type member struct {
	Member

	heard time.Time
	mute  bool // it let a question pass, and has said nothing since
}

type asking struct {
	from   string
	serial uint64
}

type question struct {
	*message

	line *line
}

type inquiry struct {
	answers map[string]json.RawMessage
	changed chan struct{}
}

// Join starts a fleet with no backends. If answer is nil, the process only asks.
func Join(self Member, answer func(question json.RawMessage) any) *Fleet {
	self.ID = rand.Text()
	f := &Fleet{
		self: self, answer: answer, questions: make(chan question, maxAnswering),
		lines: map[string]*line{}, members: map[string]*member{}, open: map[uint64]*inquiry{},
	}
	f.life, f.stop = context.WithCancel(context.Background())
	f.tasks.Go(f.serve)
	return f
}

// Use sets the backends, by name, and returns when each new one has been tried or ctx has ended.
func (f *Fleet) Use(ctx context.Context, backends map[string]Dialer) {
	f.mu.Lock()
	for name, l := range f.lines {
		if backends[name] == nil {
			l.stop()
			delete(f.lines, name)
		}
	}
	for name, dial := range backends {
		if f.lines[name] == nil {
			f.lines[name] = f.newLine(dial)
		}
	}
	lines := slices.Collect(maps.Values(f.lines))
	f.mu.Unlock()
	for _, l := range lines {
		select {
		case <-l.tried:
		case <-ctx.Done():
		}
	}
}

// Leave tells the others not to wait for this process, and stops.
func (f *Fleet) Leave() {
	f.leaving.Store(true)
	if f.answer != nil {
		said := make(chan struct{})
		f.tasks.Go(func() {
			f.broadcast(new(message))
			close(said)
		})
		select {
		case <-said:
		case <-time.After(200 * time.Millisecond):
		}
	}
	f.stop()
	f.tasks.Wait()
}

// broadcast publishes on every backend at once.
func (f *Fleet) broadcast(m *message) {
	text, err := f.encode(m)
	if err != nil {
		return
	}
	var sending sync.WaitGroup
	f.mu.Lock()
	for _, l := range f.lines {
		if l.up() {
			sending.Go(func() { l.publish(channel(), text) })
		}
	}
	f.mu.Unlock()
	sending.Wait()
}

// An Answer is one member's.
type Answer struct {
	From Member
	Body json.RawMessage
}

// Answers are all that came to a question.
type Answers struct {
	Given  []Answer // by ID; this process's own is among them
	Silent []Member
	// Cut is set if a backend could not carry the question, so that members may be unknown.
	Cut bool
}

// Ask puts a question to every member.
func (f *Fleet) Ask(ctx context.Context, body any) (Answers, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return Answers{}, err
	}
	in := &inquiry{answers: map[string]json.RawMessage{}, changed: make(chan struct{}, 1)}
	f.mu.Lock()
	f.serial++
	serial, alone := f.serial, f.answer != nil && len(f.expected()) == 0
	f.open[serial] = in
	f.mu.Unlock()
	if !alone {
		go f.broadcast(&message{Serial: serial, Question: text}) // A frozen backend must not hold up the answer.
	}
	var all Answers
	if f.answer != nil {
		own, err := json.Marshal(f.answer(text))
		if err != nil {
			return Answers{}, err
		}
		all.Given = append(all.Given, Answer{f.self, own})
	}
	timedOut := f.await(ctx, in)
	f.collect(serial, timedOut, &all)
	return all, ctx.Err()
}

// expected returns the members that live. It needs f.mu.
func (f *Fleet) expected() map[string]*member {
	maps.DeleteFunc(f.members, func(_ string, m *member) bool { return time.Since(m.heard) > deadAfter })
	return f.members
}

func (f *Fleet) await(ctx context.Context, in *inquiry) (timedOut bool) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for {
		f.mu.Lock()
		waiting := f.answer == nil && len(in.answers) == 0
		for id, m := range f.expected() {
			waiting = waiting || (in.answers[id] == nil && !m.mute)
		}
		f.mu.Unlock()
		if !waiting {
			return false
		}
		select {
		case <-in.changed:
		case <-timeout.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

func (f *Fleet) collect(serial uint64, timedOut bool, all *Answers) {
	f.mu.Lock()
	defer f.mu.Unlock()
	in := f.open[serial]
	delete(f.open, serial)
	for _, id := range slices.Sorted(maps.Keys(f.members)) {
		if m := f.members[id]; len(in.answers[id]) > 0 {
			all.Given = append(all.Given, Answer{m.Member, in.answers[id]})
		} else {
			all.Silent, m.mute = append(all.Silent, m.Member), m.mute || (timedOut && in.answers[id] == nil)
		}
	}
	for _, l := range f.lines {
		all.Cut = all.Cut || !l.up()
	}
}

// hear takes in another process's message. It reports whether that is new here.
func (f *Fleet) hear(m *message, l *line) (stranger bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.Leaving {
		delete(f.members, m.From)
	} else if m.Member != nil && len(f.expected()) < maxMembers {
		stranger = f.members[m.From] == nil
		f.members[m.From] = &member{Member: *m.Member, heard: time.Now()}
	}
	for _, known := range m.Knows {
		if f.members[known.ID] == nil && known.ID != f.self.ID && f.answer == nil && len(f.members) < maxMembers {
			f.members[known.ID] = &member{Member: known, heard: time.Now()}
		}
	}
	switch id := (asking{m.From, m.Serial}); {
	case m.Question != nil && f.answer != nil && !slices.Contains(f.heard[:], id):
		f.heard[f.turn], f.turn = id, (f.turn+1)%len(f.heard)
		select {
		case f.questions <- question{m, l}:
		default:
		}
	case m.Answers && f.open[m.Serial] != nil:
		f.open[m.Serial].answers[m.From] = append(json.RawMessage{}, m.Answer...)
	}
	for _, in := range f.open {
		select {
		case in.changed <- struct{}{}:
		default:
		}
	}
	return stranger
}

// serve answers questions, one at a time.
func (f *Fleet) serve() {
	for {
		select {
		case <-f.life.Done():
			return
		case q := <-f.questions:
			m := &message{Serial: q.Serial, Answers: true}
			m.Answer, _ = json.Marshal(f.answer(q.Question))
			f.mu.Lock()
			for _, known := range f.expected() {
				if q.Member == nil {
					m.Knows = append(m.Knows, known.Member)
				}
			}
			f.mu.Unlock()
			text, err := f.encode(m)
			if err != nil { // The asker counts it as silent, without waiting.
				m.Answer = nil
				text, _ = f.encode(m)
			}
			q.line.publish(channel()+":"+q.From, text)
		}
	}
}
