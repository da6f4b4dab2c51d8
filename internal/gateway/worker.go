package gateway

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
)

const (
	tick = 100 * time.Millisecond
	// sweepTicks is how many ticks it takes to look at every session once.
	sweepTicks = 5
	// warningsPerSecond keeps misbehaving clients from flooding the log.
	warningsPerSecond = 20
	// maxScratch is the most scratch space that outlives the command that needed it.
	maxScratch = 256 << 10
)

// A ioThread is one loop, with its sessions and its links to the backends.
type ioThread struct {
	g     *Gateway
	loop  *eventloop.Loop
	table *command.Table
	view  *view
	// now counts ticks, so that a pause of the process times nobody out.
	now time.Duration

	sessions   []*session
	namespaces map[keyspace.Name]*namespace
	operated   map[keyspace.Name]*namespace // those of operators
	sites      map[*backend]*site
	retired    []*site
	paused     []*session
	barriers   map[keyspace.Name]*bool // see rests
	hubs       map[hubKey]*hub
	feeds      map[feedKey]*feed
	reads      int // names that its readers keep

	library        map[*cacheentry.Script]*lua.Script
	seed           maphash.Seed
	deltas         map[uint64]*delta // by the hash of a shielded key
	waits          map[string]*waitQueue
	unfilled       unfilled
	needy          []*session        // their writes wait for a grant
	busy           map[trackKey]*int // see track
	replyRooms     map[*admission.Controller]*replyRooms
	lastLane       *namespace
	contendedUntil time.Duration

	// Space that every command reuses.
	args    [][]byte
	request rewrite.Request
	owner   []byte // the tenant whose keys an app login's request names
	out     []byte
	name    []byte
	inputs  [][]byte

	warnings   int
	draining   bool
	drainStart time.Duration
	drained    chan struct{} // gets a value when a drain has no session left
}

func newIOThread(g *Gateway) (*ioThread, error) {
	l, err := eventloop.Start(g.options.Driver, g.options.Loops)
	return &ioThread{
		g: g, loop: l, table: command.Builtin(), view: g.view.Load(),
		namespaces: map[keyspace.Name]*namespace{},
		operated:   map[keyspace.Name]*namespace{},
		barriers:   map[keyspace.Name]*bool{},
		hubs:       map[hubKey]*hub{},
		replyRooms: map[*admission.Controller]*replyRooms{},
		feeds:      map[feedKey]*feed{},
		busy:       map[trackKey]*int{},
		library:    map[*cacheentry.Script]*lua.Script{},
		seed:       maphash.MakeSeed(), deltas: map[uint64]*delta{}, waits: map[string]*waitQueue{},
		unfilled: unfilled{}, drained: make(chan struct{}, 1),
	}, err
}

func (w *ioThread) add(s *session) {
	s.index, w.sessions = len(w.sessions), append(w.sessions, s)
}

func (w *ioThread) remove(s *session) {
	last := len(w.sessions) - 1
	moved := w.sessions[last]
	w.sessions[s.index], moved.index = moved, s.index
	w.sessions[last], w.sessions = nil, w.sessions[:last]
	w.noteDrained()
}

// each visits every session. The visit may close the one that it is given.
func (w *ioThread) each(visit func(*session)) {
	for _, s := range slices.Backward(w.sessions) {
		visit(s)
	}
}

func (w *ioThread) tick() {
	w.now += tick
	if w.now%time.Second == 0 {
		w.warnings = 0
		w.unfilled.forgetEarned(w.now)
	}
	w.pingFeeds()
	w.retryWrites() // Some may have waited too long.
	w.auditLua()
	for _, t := range w.sites {
		t.Tick(tick)
	}
	w.retired = slices.DeleteFunc(w.retired, func(t *site) bool {
		t.Tick(tick)
		return t.Empty()
	})
	for i := int(w.now/tick) % sweepTicks; i < len(w.sessions); i += sweepTicks {
		w.sessions[i].sweep()
	}
}

// apply moves the worker to a new view.
func (w *ioThread) apply(next *view) {
	old, reloaded := w.sites, next.reloads != w.view.reloads
	w.view, w.sites = next, map[*backend]*site{}
	for b, state := range next.states {
		t := old[b]
		delete(old, b)
		if t == nil {
			t = &site{PoolSet: upstream.NewPoolSet(b.Backend, w.loop), scripts: &b.scripts}
		}
		t.reshaped, t.books, t.only = t.Update(state.shape, state.generation), state.books, nil
		if !t.cluster() {
			t.only = b.front
		}
		w.sites[b] = t
	}
	w.pruneReplyRooms()
	for _, t := range old {
		t.Retire()
		w.retired = append(w.retired, t)
	}
	if reloaded {
		w.each((*session).reviewLogin)
	}
	moved := map[*namespace]bool{}
	for _, operator := range []bool{false, true} {
		for _, ns := range w.namespacesOf(operator) {
			moved[ns] = ns.bind()
		}
	}
	w.each(func(s *session) { s.reviewState(moved[s.ns], reloaded) })
	for _, s := range w.paused {
		s.parked = false
		s.wake()
	}
	w.paused = nil
	clear(w.barriers)
	w.retryWrites()
}

func (w *ioThread) drain() {
	w.draining, w.drainStart = true, w.now
	w.each((*session).wake)
	w.noteDrained()
}

func (w *ioThread) noteDrained() {
	if w.draining && len(w.sessions) == 0 && len(w.drained) == 0 {
		w.drained <- struct{}{}
	}
}

func (w *ioThread) close() {
	w.draining = true
	w.each((*session).close)
	for _, t := range w.sites {
		t.Close()
	}
	for _, t := range w.retired {
		t.Close()
	}
}

// keep takes back the scratch space that was appended to w.out, and returns it.
// The bytes are valid until the next use of w.out.
func (w *ioThread) keep(out []byte) []byte {
	if cap(out) <= maxScratch {
		w.out = out[:0]
	}
	return out
}

func (w *ioThread) warn(message string, attrs ...any) {
	w.warnings++
	if w.warnings <= warningsPerSecond {
		w.g.options.Logger.Warn(message, attrs...)
	}
}
