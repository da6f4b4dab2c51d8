// Package scheduler decides whose command leaves for a backend next. A backend runs commands
// in the order in which they come, so a quiet client waits behind whatever its neighbours
// have in flight. Those who must wait do so here, where they delay nobody else.
//
// It belongs to one I/O thread, and knows nothing of what the commands are.
package scheduler

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// These bound what is in flight, in units of one small command or one KiB.
const (
	// loneLoad is for a namespace that has had the thread to itself for contendedFor.
	loneLoad     = 2048
	contendedFor = 30 * time.Second
	// Otherwise an app's busy namespaces divide sharedLoad, which a neighbour's every command waits
	// behind. Batches so small cost a fifth of the throughput. So while the neighbours are other apps that send little,
	// and lose little by the wait, they divide sparseLoad.
	sharedLoad, sparseLoad = 96, 256
	// Neighbours send little while the thread changes between namespaces under sparseChanges times in a sparsePeriod.
	sparseChanges, sparsePeriod = 50, 100 * time.Millisecond
	crowdedFor                  = time.Second // after that is no longer so
	// A distant backend needs more in flight to be kept busy: one more for each so much of the round trip.
	sharedPer, sparsePer = 4 * time.Microsecond, time.Microsecond
	// Only the part between these counts. The first is what a backend on the same machine takes to answer a probe.
	nearest, farthest = 200 * time.Microsecond, 10 * time.Millisecond
	leastLoad         = 2
	// ScriptLoad is what a script weighs beyond its size.
	ScriptLoad = 8
)

// A Client waits for turns. It must be comparable.
type Client interface {
	// TakeTurn has it ask again at once, ahead of those that wait.
	TakeTurn()
}

// A Loop runs a task once the current event has been handled.
type Loop interface{ Defer(eventloop.Task) }

// A Scheduler holds the queues of one I/O thread.
type Scheduler struct {
	loop           Loop
	now            time.Duration
	last           *Queue // to be asked for a turn
	contendedUntil time.Duration
	changes        int // between namespaces, since countedFrom
	countedFrom    time.Duration
	crowdedUntil   time.Duration
	busy           map[appShard]*int
}

type appShard struct {
	app   keyspace.Name
	shard int
}

// New returns a scheduler that calls its clients from a loop.
func New(loop Loop) *Scheduler { return &Scheduler{loop: loop, busy: map[appShard]*int{}} }

// SetTime tells it the thread's time.
func (s *Scheduler) SetTime(now time.Duration) { s.now = now }

// noteChange notes that a command is of another namespace than the last.
func (s *Scheduler) noteChange(sameApp bool) {
	s.contendedUntil = s.now + contendedFor
	if s.now-s.countedFrom >= sparsePeriod {
		s.changes, s.countedFrom = 0, s.now
	}
	s.changes++
	if sameApp || s.changes >= sparseChanges {
		s.crowdedUntil = s.now + crowdedFor
	}
}

// A Queue is one namespace's share of the way to its backends.
type Queue struct {
	scheduler *Scheduler
	name      keyspace.Name
	roundTrip func() time.Duration

	shards    []*ShardLoad
	replyLoad int // what its recent replies weighed
}

// NewQueue returns a queue for a namespace whose backend is roundTrip away.
func (s *Scheduler) NewQueue(name keyspace.Name, roundTrip func() time.Duration) *Queue {
	return &Queue{scheduler: s, name: name, roundTrip: roundTrip}
}

// A ShardLoad is what a queue has in flight to one server, and the clients that take turns to send more.
// Each server has its own, as each runs its own commands: one that hangs holds up none for another.
type ShardLoad struct {
	queue *Queue
	load  int
	busy  *int // how many of its app's queues have a load on that server

	waiters ring.Queue[Client]
	called  Client
	woken   bool
}

// Admit reports whether a client may send a command now. If not, it is given a turn later.
func (l *ShardLoad) Admit(c Client) bool {
	if q, s := l.queue, l.queue.scheduler; s.last != q {
		if s.last != nil && s.last.name != q.name {
			s.noteChange(s.last.name.AppName() == q.name.AppName())
		}
		s.last = q
	}
	if (l.waiters.Len() == 0 || l.called == c) && l.hasRoom() {
		return true
	}
	*l.waiters.Push() = c
	l.callNext()
	return false
}

func (l *ShardLoad) hasRoom() bool {
	switch s := l.queue.scheduler; {
	case l.load < leastLoad:
		return true
	case s.now >= s.contendedUntil:
		return l.fits(l.load, loneLoad, sparsePer)
	case s.now >= s.crowdedUntil:
		return l.fits(l.weight(), sparseLoad, sparsePer)
	default:
		return l.fits(l.weight(), sharedLoad, sharedPer)
	}
}

func (l *ShardLoad) fits(load, bound int, per time.Duration) bool {
	if load < bound {
		return true
	}
	distance := min(l.queue.roundTrip(), farthest) - nearest
	return load < bound+int(distance/per)
}

func (l *ShardLoad) callNext() {
	if !l.woken && l.hasRoom() {
		l.woken = true
		l.queue.scheduler.loop.Defer(l)
	}
}

// Run is for the loop.
func (l *ShardLoad) Run() {
	for l.waiters.Len() > 0 && l.hasRoom() {
		l.called = *l.waiters.Front()
		l.waiters.Pop()
		l.called.TakeTurn()
	}
	l.called, l.woken = nil, false
}

// Shard returns the load on a backend's server of that index.
func (q *Queue) Shard(index int) *ShardLoad {
	if index < len(q.shards) && q.shards[index] != nil {
		return q.shards[index]
	}
	key, busy := appShard{q.name.AppName(), index}, q.scheduler.busy
	if busy[key] == nil {
		busy[key] = new(int)
	}
	for index >= len(q.shards) {
		q.shards = append(q.shards, nil)
	}
	q.shards[index] = &ShardLoad{queue: q, busy: busy[key]}
	return q.shards[index]
}

func (l *ShardLoad) weight() int { return l.load * *l.busy }

// AppIdle reports whether nothing of the queue's app is in flight to the server.
func (l *ShardLoad) AppIdle() bool { return *l.busy == 0 }

// Weigh returns the load of a command of so many bytes, with a reply like the last ones.
func (l *ShardLoad) Weigh(bytes int) int { return 1 + bytes>>10 + l.queue.replyLoad }

// NoteReply notes the size of a reply.
func (l *ShardLoad) NoteReply(bytes int) { l.queue.replyLoad = (l.queue.replyLoad + bytes>>10) / 2 }

// Add changes what is in flight.
func (l *ShardLoad) Add(load int) {
	if l.load == 0 && load > 0 {
		*l.busy++
	}
	l.load += load
	if l.load == 0 && load < 0 {
		*l.busy--
	}
	if load < 0 && l.waiters.Len() > 0 {
		l.callNext()
	}
}
