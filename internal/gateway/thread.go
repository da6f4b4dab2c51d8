package gateway

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/monitor"
	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/gateway/readcache"
	"github.com/sublet/sublet/internal/gateway/scheduler"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/shrink"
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

// An ioThread is one event loop, with its sessions and its connections to the backends.
// Only that loop touches any of them.
type ioThread struct {
	gateway  *Gateway
	loop     *eventloop.Loop
	table    *command.Table
	snapshot *snapshot
	// now counts ticks, so that a pause of the process times nobody out.
	now time.Duration

	sessions   []*session
	namespaces map[keyspace.Name]*namespace
	operated   map[keyspace.Name]*namespace // those of operators
	sites      map[*backend]*site
	retired    []*site
	peaks      struct{ namespaces, unfilled shrink.Peak }

	scheduler  *scheduler.Scheduler
	times      threadTimes
	paused     waitList
	needMemory waitList
	barriers   map[keyspace.Name]*bool // see rests

	monitors map[*session]*monitor.Monitor

	hubs    *notify.Hubs
	feeds   map[feedKey]*feed
	reads   int // names that its readers keep
	shield  threadShield
	library map[*cacheentry.Script]*lua.Script
	seed    maphash.Seed
	unlink  []byte // the word

	cache      *readcache.Cache
	cacheHits  int
	plainHits  plainHits
	leaseWaits leaseWaits
	backlogs   backlogs
	flushes    openFlushes

	// Space that every command reuses.
	call, part    call
	args          [][]byte
	scratch       []byte
	inputs        [][]byte
	scriptCommand []byte
	scriptOwner   any // the last ban.Owner
	lent          lentQueues

	warnings   int
	draining   bool
	drainStart time.Duration
	drained    chan struct{} // gets a value when a drain has no session left
}

// A site is one thread's part of one backend.
type site struct {
	*upstream.PoolSet

	thread *ioThread
	limits []*admission.Controller // for each server's memory
	rooms  []replyRooms            // likewise
	// reshaped is set while the snapshot that changed its shape is being applied.
	reshaped bool

	scripts  *lua.Places
	observed *upstream.ServerInfo // what scripts was last told
}

func (at *site) limitsOf(server int) *admission.Controller {
	return at.limits[min(server, len(at.limits)-1)]
}

func (at *site) limitsOfSlot(slot int) *admission.Controller { return at.limitsOf(at.IndexOf(slot)) }

func (at *site) roomsOf(server int) replyRooms {
	for server >= len(at.rooms) {
		at.rooms = append(at.rooms, replyRooms{at.thread.scheduler.NewReplyRoom(), at.thread.scheduler.NewReplyRoom()})
	}
	return at.rooms[server]
}

func newIOThread(g *Gateway) (*ioThread, error) {
	loop, err := eventloop.Start(g.options.Driver, g.options.Loops)
	t := &ioThread{
		gateway: g, loop: loop, table: command.Builtin(), snapshot: g.snapshot.Load(),
		namespaces: map[keyspace.Name]*namespace{},
		operated:   map[keyspace.Name]*namespace{},
		scheduler:  scheduler.New(loop),
		cache:      readcache.New(loop, g.options.Loops, g.options.Logger, isFastReadKey),
		times:      newThreadTimes(),
		paused:     waitList{why: waitMove},
		needMemory: waitList{why: waitMemory},
		barriers:   map[keyspace.Name]*bool{},
		monitors:   map[*session]*monitor.Monitor{},
		feeds:      map[feedKey]*feed{},
		shield:     newThreadShield(),
		library:    map[*cacheentry.Script]*lua.Script{},
		plainHits:  plainHits{start: time.Now()},
		unlink:     []byte("UNLINK"),
		leaseWaits: leaseWaits{},
		seed:       maphash.MakeSeed(),
		drained:    make(chan struct{}, 1),
	}
	t.hubs = notify.NewHubs(openHub, t.spellingOf)
	return t, err
}

func (t *ioThread) add(s *session) {
	s.index = int32(len(t.sessions))
	t.sessions = append(t.sessions, s)
}

func (t *ioThread) remove(s *session) {
	last := len(t.sessions) - 1
	moved := t.sessions[last]
	t.sessions[s.index], moved.index = moved, s.index
	t.sessions[last] = nil
	t.sessions = t.sessions[:last]
	t.noteDrained()
}

// each visits every session. The visit may close the one that it is given.
func (t *ioThread) each(visit func(*session)) {
	for _, s := range slices.Backward(t.sessions) {
		visit(s)
	}
}

func (t *ioThread) tick() {
	if t.gateway.life.Err() != nil {
		return
	}
	t.now += tick
	t.scheduler.SetTime(t.now)
	if t.now%time.Second == 0 {
		t.warnings = 0
		t.shield.unfilled = shrink.Map(t.shield.unfilled, &t.peaks.unfilled)
		t.shield.unfilled.forgetEarned(t.now)
		t.leaseWaits.forgetOld(t.now)
		t.namespaces = shrink.Map(t.namespaces, &t.peaks.namespaces)
	}
	if t.now%time.Minute == 0 {
		t.times.forget(t.now)
		t.lent = nil // A burst may have left many.
	}
	t.needMemory.resumeAll() // Some may have waited too long.
	t.times.trial.resumeAll()
	t.pingFeeds()
	t.cache.Tick(tick)
	t.auditLua()
	for _, at := range t.sites {
		at.Tick(tick)
	}
	t.retired = slices.DeleteFunc(t.retired, func(at *site) bool {
		at.Tick(tick)
		return at.Empty()
	})
	for i := int(t.now/tick) % sweepTicks; i < len(t.sessions); i += sweepTicks {
		t.sessions[i].sweep()
	}
}

// Retry is for the admission controllers, when they have had a grant.
func (t *ioThread) Retry() { t.loop.Post(t.needMemory.resumeAll) }

// apply moves the thread to a new snapshot.
func (t *ioThread) apply(next *snapshot) {
	old, reloaded := t.sites, next.reloads != t.snapshot.reloads
	t.snapshot, t.sites = next, map[*backend]*site{}
	t.cache.Configure(next.readCache)
	for b, state := range next.states {
		at := old[b]
		delete(old, b)
		if at == nil {
			at = &site{PoolSet: upstream.NewPoolSet(b.Backend, t.loop), thread: t, scripts: &b.scripts}
		}
		at.reshaped = at.Update(state.shape, state.generation)
		at.limits = state.limits
		t.sites[b] = at
	}
	for _, at := range old {
		at.Retire()
		t.retired = append(t.retired, at)
	}
	if reloaded {
		t.each((*session).reviewLogin)
	}
	moved := map[*namespace]bool{}
	for _, isOperator := range []bool{false, true} {
		for _, ns := range t.namespacesOf(isOperator) {
			moved[ns] = ns.bind()
		}
	}
	t.each(func(s *session) { reviewState(s, moved[s.ns], reloaded) })
	clear(t.barriers)
	t.paused.resumeAll()
	t.needMemory.resumeAll()
}

func (t *ioThread) drain() {
	t.draining, t.drainStart = true, t.now
	t.each((*session).wake)
	t.noteDrained()
}

func (t *ioThread) noteDrained() {
	if t.draining && len(t.sessions) == 0 && len(t.drained) == 0 {
		t.drained <- struct{}{}
	}
}

func (t *ioThread) close() {
	t.draining = true
	t.each((*session).close)
	for _, at := range t.sites {
		at.Close()
	}
	for _, at := range t.retired {
		at.Close()
	}
}

// keep takes back the space that was appended to t.scratch, and returns it.
// The bytes are valid until the next use of t.scratch.
func (t *ioThread) keep(out []byte) []byte {
	if cap(out) <= maxScratch {
		t.scratch = out[:0]
	}
	return out
}

func (t *ioThread) warn(message string, attrs ...any) {
	t.warnings++
	if t.warnings <= warningsPerSecond {
		t.gateway.options.Logger.Warn(message, attrs...)
	}
}
