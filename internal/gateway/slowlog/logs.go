package slowlog

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/internal/retry"
)

const (
	// maxAnswerBytes keeps an answer within one message between peers. Only a log of the very longest entries is cut.
	maxAnswerBytes = 600 << 10
	// An app's requests go one at a time. After each it rests for each answer, and for each byte of those,
	// so that its clients cannot flood the backend with them.
	restPerAnswer, restPerByte = time.Millisecond, 200 * time.Nanosecond
	// maxWaiting is how many of an app's requests may wait for that.
	maxWaiting = 1024
)

var errBusy = errors.New("too many of this app's clients are reading slow logs at once")

// Logs are one gateway's. They are safe for concurrent use.
type Logs struct {
	life    context.Context
	backend func(app keyspace.Name) string
	topic   peers.Topic[question, Result]
	tasks   sync.WaitGroup

	mu      sync.Mutex
	apps    map[keyspace.Name]*appLogs
	waiting map[keyspace.Name][]func() // by app; one goroutine runs each app's
	lastID  int64
}

// A Request is for a namespace's newest entries, or else to remove them all.
type Request struct {
	Count int  `json:"count,omitempty"`
	Reset bool `json:"reset,omitempty"`
}

type question struct {
	Request

	Namespace string `json:"namespace"`
}

// A Result has the entries that were asked for, newest first, and the length of the whole log.
type Result struct {
	Entries []Entry `json:"entries,omitempty"`
	Len     int     `json:"len,omitempty"`
}

// New returns logs that work until ctx ends. backend returns the name, in the group, of
// the one backend through which an app's entries may pass, or "" if there is none.
func New(ctx context.Context, group *peers.Group, backend func(app keyspace.Name) string) *Logs {
	l := &Logs{life: ctx, backend: backend, apps: map[keyspace.Name]*appLogs{}, waiting: map[keyspace.Name][]func(){}}
	l.topic = peers.NewTopic(group, "slowlog", l.answer)
	return l
}

// Wait returns when every request has ended.
func (l *Logs) Wait() { l.tasks.Wait() }

// Note says how long a command has taken so far. The first call for an entry adds it to a namespace's log.
func (l *Logs) Note(name keyspace.Name, e *Entry, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.Took = took
	if e.ID != 0 {
		return
	}
	l.lastID = max(l.lastID+1, time.Now().UnixMicro())
	e.ID = l.lastID
	app := name.AppName()
	if l.apps[app] == nil {
		l.apps[app] = &appLogs{tenants: map[string]*list.Element{}}
	}
	l.apps[app].add(name.Tenant, e)
}

// Forget empties this gateway's logs of some of an app's tenants, and takes their commands out of the app's.
func (l *Logs) Forget(app keyspace.Name, tenants []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if logs := l.apps[app]; logs != nil && len(tenants) > 0 {
		logs.forget(tenants)
	}
}

// Ask carries out a request on every gateway. Unless it fails, another goroutine then calls done.
func (l *Logs) Ask(name keyspace.Name, r Request, done func(Result)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	app := name.AppName()
	waiting, running := l.waiting[app]
	if len(waiting) >= maxWaiting {
		return errBusy
	}
	l.waiting[app] = append(waiting, func() {
		result, rest := l.gather(name, r)
		done(result)
		retry.Sleep(l.life, rest)
	})
	if !running {
		l.tasks.Go(func() {
			for request := l.next(app); request != nil; request = l.next(app) {
				request()
			}
		})
	}
	return nil
}

// next returns nil when the app has no more requests.
func (l *Logs) next(app keyspace.Name) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := l.waiting[app]
	if len(waiting) == 0 {
		delete(l.waiting, app)
		return nil
	}
	l.waiting[app] = waiting[1:]
	return waiting[0]
}

func (l *Logs) gather(name keyspace.Name, r Request) (all Result, rest time.Duration) {
	for _, theirs := range l.topic.Ask(l.life, l.backend(name.AppName()), question{r, name.String()}) {
		all.add(theirs)
		rest += restPerAnswer
	}
	for _, e := range all.Entries {
		rest += time.Duration(e.size()) * restPerByte
	}
	all.add(l.local(name, r))
	slices.SortFunc(all.Entries, func(a, b Entry) int { return cmp.Compare(b.ID, a.ID) })
	all.Entries = all.Entries[:min(len(all.Entries), r.Count, MaxLen)]
	return all, rest
}

func (r *Result) add(other Result) {
	r.Entries = append(r.Entries, other.Entries...)
	r.Len = min(r.Len+other.Len, MaxLen)
}

func (l *Logs) answer(backend string, q question) Result {
	name, err := keyspace.Parse(q.Namespace)
	if err != nil || backend != l.backend(name.AppName()) {
		return Result{}
	}
	result, size := l.local(name, q.Request), 0
	for i, e := range result.Entries {
		size += e.size()
		if size > maxAnswerBytes {
			result.Entries = result.Entries[:i]
			break
		}
	}
	return result
}

func (l *Logs) local(name keyspace.Name, r Request) Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	app := l.apps[name.AppName()]
	if app == nil {
		return Result{}
	}
	if r.Reset {
		app.reset(name.Tenant)
	}
	entries := app.of(name.Tenant).entries
	result := Result{Len: len(entries)}
	for i := len(entries) - 1; i >= 0 && len(result.Entries) < r.Count; i-- {
		result.Entries = append(result.Entries, *entries[i])
	}
	return result
}
