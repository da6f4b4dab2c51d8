package gateway

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sublet/sublet/internal/gateway/timeshare"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// This file measures the backend's time, and has slow commands wait for their share of it. A command
// whose work cannot grow with the data is charged the server's own mean for it. The others are
// timed on the server: all while they are few or slow, and otherwise a sample.

const (
	// A kind of command is timed timedEachTick times in a tick, and then once in timedOneIn.
	timedEachTick, timedOneIn = 20, 32
	// An owner's commands of one name are told apart by their keys until floodFrom in a row have been quick within a tick.
	// They are then one kind, but for keys known to be slow: a flood over many keys would otherwise all be timed.
	floodFrom = 100
	// A command is timed from this many arguments, whatever it is.
	manyArguments = 128
	// The server may take several reads for a command of splitFrom bytes, and run others' in between.
	splitFrom = 8 << 10
	maxKinds  = 20_000
	// trialPatience is how long the others of a kind wait for the first, which may be stuck on its way. Then one more goes.
	trialPatience = 3 * tick
	// forgetKindsAfter is how long an estimate is kept that no command has needed.
	forgetKindsAfter = 10 * time.Minute
)

// A kind is one command on one key, or one script, of one app or of one of its tenants, on one server.
type kind struct {
	node    *upstream.Node
	owner   timeshare.Owner
	command uint64
}

// firstRuns returns the kind for the owner's commands of kinds that are not known yet.
// A program that writes its values into the text of its scripts sends no others.
func (k kind) firstRuns() kind { return kind{k.node, k.owner, math.MaxUint64} }

// onAnyKey returns the kind for all the owner's commands of one name.
func (k kind) onAnyKey(spec *command.Spec) kind {
	return kind{k.node, k.owner, math.MaxUint64 - 1 - uint64(spec.ID)}
}

// A quickKind is what an app's commands of one kind take, where they are not slow.
type quickKind struct {
	mean       time.Duration
	known      bool
	trialUntil time.Duration // the first is in flight, and the others wait for it
	tick       time.Duration
	timedNow   int
	inARow     int // quick measurements in this tick, since the last slow one
}

// A slowKind is what one owner's take.
type slowKind struct{ estimate, used time.Duration }

// threadTimes are a thread's estimates.
type threadTimes struct {
	quick map[kind]*quickKind
	slow  map[kind]*slowKind
	trial waitList
	carry time.Duration // what has been charged to nobody, as it is under a microsecond
}

func newThreadTimes() threadTimes {
	return threadTimes{quick: map[kind]*quickKind{}, slow: map[kind]*slowKind{}, trial: waitList{why: waitTime}}
}

func (t *threadTimes) forget(now time.Duration) {
	maps.DeleteFunc(t.quick, func(_ kind, k *quickKind) bool { return now-k.tick > forgetKindsAfter })
	maps.DeleteFunc(t.slow, func(_ kind, k *slowKind) bool { return now-k.used > forgetKindsAfter })
}

func (t *threadTimes) charge(counters *counter.Set, took time.Duration) {
	t.carry += took
	if t.carry >= time.Microsecond {
		counters.BackendTime.Add(uint64(t.carry / time.Microsecond))
		t.carry %= time.Microsecond
	}
}

// quickOf returns what is known of a kind, which may be nothing yet.
func (t *threadTimes) quickOf(k kind, now time.Duration) *quickKind {
	quick := t.quick[k]
	if quick == nil {
		makeRoom(t.quick)
		quick = &quickKind{tick: now}
		t.quick[k] = quick
	}
	return quick
}

// noteSlow takes in a measurement, and reports false if neither that nor its kind was slow.
// An estimate rises at once, so that a slow command is not sent twenty times before it is known.
func (t *threadTimes) noteSlow(k kind, took, now time.Duration) bool {
	slow := t.slow[k]
	switch {
	case slow != nil:
		slow.estimate = max(took, (slow.estimate+took)/2)
		if slow.estimate < timeshare.SlowFrom {
			delete(t.slow, k)
		}
	case took >= timeshare.SlowFrom:
		makeRoom(t.slow)
		t.slow[k] = &slowKind{estimate: took, used: now}
	default:
		return false
	}
	return true
}

// makeRoom keeps a map of kinds within maxKinds.
func makeRoom[V any](kinds map[kind]V) {
	for k := range kinds {
		if len(kinds) < maxKinds {
			return
		}
		delete(kinds, k)
	}
}

// mayBeSlow reports whether the command's work can grow with the data. The library's scripts cannot.
func (c *call) mayBeSlow() bool {
	if !c.spec.Is(command.Costly) && len(c.args) < manyArguments {
		return false
	}
	return c.libraryScript == nil && (!c.parsed || !c.request.Blocks)
}

// commandKind tells the command apart from others whose times need not be like its own.
func (c *call) commandKind() uint64 {
	switch {
	case c.handler.exec:
		return c.s.tx.kind + uint64(c.spec.ID)
	case c.spec.Syntax == command.Runs && len(c.args) > 1:
		return maphash.Bytes(c.s.thread.gateway.seed, c.args[1])
	}
	return uint64(c.spec.ID)
}

func (c *call) timeOwner() timeshare.Owner {
	owner := c.s.ns.timeOwner
	if tenant := c.owner(); len(tenant) > 0 {
		owner.Tenant = maphash.Bytes(c.s.thread.gateway.seed, tenant)
	}
	return owner
}

// awaitTime reports whether the command may go now, as far as the backend's time goes.
func (c *call) awaitTime() bool {
	s, times := c.s, &c.s.thread.times
	if s.isOperator || !c.mayBeSlow() {
		return true
	}
	c.kind = kind{c.shard.node, c.timeOwner(), c.commandKind()}
	if c.joinsFlood() {
		c.quick = c.anyKey
		return true
	}
	ofApp := kind{c.shard.node, timeshare.Owner{App: c.kind.owner.App}, c.kind.command}
	c.quick = times.quickOf(ofApp, s.thread.now)
	if turn := s.attempt.ownTurn(); turn != nil {
		return turn.Come()
	}
	slow := times.slow[c.kind]
	if slow == nil && s.thread.now < c.quick.trialUntil {
		times.trial.add(s)
		return false
	}
	if !c.quick.known {
		slow = cmp.Or(slow, times.slow[c.kind.firstRuns()])
	}
	if slow == nil {
		return true
	}
	slow.used = s.thread.now
	node := c.shard.node
	turn := node.Time().Ask(c.kind.owner, slow.estimate, node.RoundTrip(), func() { s.thread.loop.Post(func() { s.resume(waitTime) }) })
	s.thisAttempt().turn = turn
	return turn.Come()
}

// joinsFlood reports whether the command is taken to be as quick as the many of its name that its owner sends, whatever its key.
func (c *call) joinsFlood() bool {
	t := c.s.thread
	c.anyKey = nil
	if c.spec.Group == "scripting" {
		return false
	}
	c.anyKey = t.times.quickOf(c.kind.onAnyKey(c.spec), t.now)
	c.anyKey.advance(t.now)
	return c.anyKey.inARow >= floodFrom && c.s.attempt.ownTurn() == nil && t.times.slow[c.kind] == nil
}

func (a *attempt) ownTurn() *timeshare.Turn {
	if a == nil {
		return nil
	}
	return a.turn
}

// passTurn gives up a turn that the command cannot use now, or at all.
func (a *attempt) passTurn() {
	if a.ownTurn() != nil {
		a.turn.Done(0)
		a.turn = nil
	}
}

// sendTimed is send, and charges the command's time.
func (c *call) sendTimed() outcome {
	s := c.s
	if !c.forwarded || s.isOperator || s.ns == nil {
		return c.send()
	}
	counters, turn, quick := c.counters, s.attempt.ownTurn(), c.quick
	if c.handler.exec {
		counters = s.tx.counters(counters)
	}
	if turn == nil {
		c.noteQuick()
	}
	switch {
	case quick == nil:
		mean := c.shard.node.Info().Mean(c.spec)
		s.thread.times.charge(counters, mean)
		c.timedTally().AddTime(mean)
		return c.send()
	case turn == nil && !quick.due(s.thread.now):
		s.thread.times.charge(counters, quick.mean)
		c.timedTally().AddTime(quick.mean)
		return c.send()
	}
	m := &measurement{thread: s.thread, kind: c.kind, quick: quick, anyKey: c.anyKey, counters: counters, turn: turn, trial: !quick.known}
	m.command = c.newTimedCommand()
	m.tally = c.timedTally()
	m.Lap, m.doubt = m.note, newDoubt(c.shard.node, c.size, quick.mean, turn)
	if m.trial {
		quick.trialUntil = s.thread.now + trialPatience
	}
	if turn != nil {
		s.attempt.turn = nil
	}
	result, owed := done, s.out.pending.Len()
	s.backend.current.Time(&m.Stopwatch, s.ns, func() { result = c.send() })
	if s.state != closed && s.out.pending.Len() > owed {
		s.out.pending.Back().measurement = m
	} else {
		m.unsent = true
		m.end(0)
	}
	return result
}

// noteQuick tells the slow commands of others that there is somebody to give way to.
func (c *call) noteQuick() {
	if shared := c.shard.node.Time(); shared.Engaged() {
		shared.NoteQuick(c.timeOwner())
	}
}

// due reports whether a command of the kind is to be timed.
func (k *quickKind) due(now time.Duration) bool {
	k.advance(now)
	k.timedNow++
	return !k.known || k.timedNow <= timedEachTick || rand.IntN(timedOneIn) == 0
}

// advance begins the counts of a new tick.
func (k *quickKind) advance(now time.Duration) {
	if k.tick != now {
		k.tick, k.timedNow, k.inARow = now, 0, 0
	}
}

// count takes in a measurement of any key's.
func (k *quickKind) count(took time.Duration) {
	k.inARow++
	if took >= timeshare.SlowFrom {
		k.inARow = 0
	}
}
