// Package peers is how running gateways and workers talk: by pub/sub on the backends that
// they share. It knows nothing of what they say, and stores nothing.
//
// A Transport carries messages through one server, and a Roster tracks who lives. Memory
// accounting uses those two by itself. A Group builds questions and answers on them.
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
	// deadAfter is how long a silent peer is still expected to answer.
	deadAfter = 7 * time.Second
	// patience is how long an answer is waited for.
	patience = 2 * time.Second
	// maxAnswering bounds the questions that wait for this process to answer.
	maxAnswering = 64
	maxPeers     = 1000
)

// A Peer is a process that answers.
type Peer struct {
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Version string    `json:"version"`
	Gateway bool      `json:"gateway"`
	Worker  bool      `json:"worker"`
	Started time.Time `json:"started"`
}

// A Dialer opens a connection to one backend.
type Dialer func(context.Context) (*client.Conn, error)

// A Group lets a process put a question to all the others. It is safe for concurrent use.
//
// A peer says that it lives every few seconds, and is otherwise silent until it
// is asked. Each answer names the peers that its sender knows, so a process that
// has only just joined learns whom to wait for.
type Group struct {
	self      Peer
	joined    time.Time
	answer    func(question json.RawMessage) any // nil for a process that only asks
	questions chan question
	life      context.Context
	stop      context.CancelFunc
	tasks     sync.WaitGroup
	leaving   atomic.Bool

	mu       sync.Mutex
	backends map[string]*backend
	peers    Roster[peerState]
	topics   map[string]topicHandler
	open     map[uint64]*openQuestion
	serial   uint64
	recent   [maxAnswering]questionID // the last questions, which may come by several backends
	oldest   int
}

type peerState struct {
	Peer

	mute    bool     // it let a question pass, and has said nothing since
	heardOn []string // the backends, by name
}

type questionID struct {
	from   string
	serial uint64
}

type question struct {
	*message

	via *backend
}

type openQuestion struct {
	via     *backend // nil if it is put through all
	answers map[string]json.RawMessage
	changed chan struct{}
}

// Join starts a group with no backends. If answer is nil, the process only asks.
func Join(self Peer, answer func(question json.RawMessage) any) *Group {
	self.ID = rand.Text()
	g := &Group{
		self: self, joined: time.Now(), answer: answer, questions: make(chan question, maxAnswering),
		backends: map[string]*backend{}, peers: Roster[peerState]{}, open: map[uint64]*openQuestion{}, topics: map[string]topicHandler{},
	}
	g.life, g.stop = context.WithCancel(context.Background())
	g.tasks.Go(g.serve)
	return g
}

// Use sets the backends, by name, and returns when each new one has been tried or ctx has ended.
func (g *Group) Use(ctx context.Context, backends map[string]Dialer) {
	g.mu.Lock()
	for name, b := range g.backends {
		if backends[name] == nil {
			b.stop()
			delete(g.backends, name)
		}
	}
	for name, dial := range backends {
		if g.backends[name] == nil {
			g.backends[name] = g.connect(name, dial)
		}
	}
	all := slices.Collect(maps.Values(g.backends))
	g.mu.Unlock()
	for _, b := range all {
		select {
		case <-b.tried:
		case <-ctx.Done():
		}
	}
}

// Leave tells the others not to wait for this process, and stops.
func (g *Group) Leave() {
	g.leaving.Store(true)
	if g.answer != nil {
		said := make(chan struct{})
		g.tasks.Go(func() {
			g.broadcast(new(message))
			close(said)
		})
		select {
		case <-said:
		case <-time.After(200 * time.Millisecond):
		}
	}
	g.stop()
	g.tasks.Wait()
}

// broadcast publishes on every backend at once.
func (g *Group) broadcast(m *message) {
	text, err := g.encode(m)
	if err != nil {
		return
	}
	var sending sync.WaitGroup
	g.mu.Lock()
	for _, b := range g.backends {
		if b.up() {
			sending.Go(func() { b.publish(sharedChannel(), text) })
		}
	}
	g.mu.Unlock()
	sending.Wait()
}

// An Answer is one peer's.
type Answer struct {
	From Peer
	Body json.RawMessage
}

// Answers are all that came to a question.
type Answers struct {
	Given  []Answer // by ID; this process's own is among them
	Silent []Peer
	// Cut is set if a backend could not carry the question, so that peers may be unknown.
	Cut bool
}

// Ask puts a question to every peer.
func (g *Group) Ask(ctx context.Context, body any) (Answers, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return Answers{}, err
	}
	in := &openQuestion{answers: map[string]json.RawMessage{}, changed: make(chan struct{}, 1)}
	g.mu.Lock()
	g.serial++
	serial := g.serial
	alone := g.answer != nil && len(g.expected()) == 0
	g.open[serial] = in
	g.mu.Unlock()
	if !alone {
		go g.broadcast(&message{Serial: serial, Question: text}) // A frozen backend must not hold up the answer.
	}
	var all Answers
	if g.answer != nil {
		own, err := json.Marshal(g.answer(text))
		if err != nil {
			return Answers{}, err
		}
		all.Given = append(all.Given, Answer{g.self, own})
	}
	timedOut := g.await(ctx, in)
	g.collect(serial, timedOut, &all)
	return all, ctx.Err()
}

// now is the roster's clock.
func (g *Group) now() int64 { return int64(time.Since(g.joined)) }

// expected returns the peers that live. It needs g.mu.
func (g *Group) expected() Roster[peerState] {
	g.peers.Expire(g.now() - int64(deadAfter))
	return g.peers
}

// awaits reports whether a question has answers to come. It needs g.mu.
func (g *Group) awaits(in *openQuestion) bool {
	for id, p := range g.expected() {
		if in.answers[id] == nil && !p.State.mute && in.reaches(&p.State) {
			return true
		}
	}
	return g.answer == nil && len(in.answers) == 0
}

func (g *Group) await(ctx context.Context, in *openQuestion) (timedOut bool) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for {
		g.mu.Lock()
		waiting := g.awaits(in)
		g.mu.Unlock()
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

func (g *Group) collect(serial uint64, timedOut bool, all *Answers) {
	g.mu.Lock()
	defer g.mu.Unlock()
	in := g.open[serial]
	delete(g.open, serial)
	for _, id := range slices.Sorted(maps.Keys(g.peers)) {
		p := &g.peers[id].State
		if len(in.answers[id]) > 0 {
			all.Given = append(all.Given, Answer{p.Peer, in.answers[id]})
			continue
		}
		all.Silent = append(all.Silent, p.Peer)
		p.mute = p.mute || (timedOut && in.answers[id] == nil && in.reaches(p))
	}
	for _, b := range g.backends {
		all.Cut = all.Cut || !b.up()
	}
}

// receive takes in the other processes' messages. It reports whether any of those is new on that backend.
func (g *Group) receive(texts [][]byte, via *backend) (newcomer bool) {
	for _, text := range texts {
		m, err := decode(text)
		if err != nil || m.From == g.self.ID {
			continue
		}
		if g.hear(m, via) {
			newcomer = true
		}
		if m.Topic != "" && g.answer != nil {
			g.answerTopic(m, via)
		}
	}
	return newcomer
}

func (g *Group) heard(id string, peer Peer, via *backend) (newcomer bool) {
	state, _ := g.peers.Heard(id, g.now())
	state.Peer, state.mute = peer, false
	newcomer = !slices.Contains(state.heardOn, via.name)
	if newcomer {
		state.heardOn = append(state.heardOn, via.name)
	}
	return newcomer
}

func (g *Group) hear(m *message, via *backend) (newcomer bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m.Leaving {
		delete(g.peers, m.From)
	} else if m.Peer != nil && len(g.expected()) < maxPeers {
		newcomer = g.heard(m.From, *m.Peer, via)
	}
	for _, known := range m.Knows {
		if g.peers[known.ID] == nil && known.ID != g.self.ID && g.answer == nil && len(g.peers) < maxPeers {
			g.heard(known.ID, known, via)
		}
	}
	switch id := (questionID{m.From, m.Serial}); {
	case m.Question != nil && m.Topic == "" && g.answer != nil && !slices.Contains(g.recent[:], id):
		g.recent[g.oldest] = id
		g.oldest = (g.oldest + 1) % len(g.recent)
		select {
		case g.questions <- question{m, via}:
		default:
		}
	case m.Answers && g.open[m.Serial] != nil:
		g.open[m.Serial].answers[m.From] = append(json.RawMessage{}, m.Answer...)
	}
	for _, in := range g.open {
		signal(in.changed)
	}
	return newcomer
}

// serve answers questions, one at a time.
func (g *Group) serve() {
	for {
		select {
		case <-g.life.Done():
			return
		case q := <-g.questions:
			m := new(message)
			m.Answer, _ = json.Marshal(g.answer(q.Question))
			g.mu.Lock()
			for _, known := range g.expected() {
				if q.Peer == nil {
					m.Knows = append(m.Knows, known.State.Peer)
				}
			}
			g.mu.Unlock()
			g.reply(q, m)
		}
	}
}

func (g *Group) reply(q question, m *message) {
	m.Serial, m.Answers = q.Serial, true
	text, err := g.encode(m)
	if err != nil { // The asker counts it as silent, without waiting.
		m.Answer = nil
		text, _ = g.encode(m)
	}
	q.via.publish(ownChannel(q.From), text)
}
