package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/timeshare"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A measurement is one command that is being timed.
type measurement struct {
	upstream.Stopwatch

	thread   *ioThread
	command  *timedCommand
	kind     kind
	quick    *quickKind
	anyKey   *quickKind // may be nil
	counters *counter.Set
	tally    *counter.Tally // may be nil
	turn     *timeshare.Turn
	trial    bool
	doubt    doubt
	unsent   bool // the gateway has answered it after all
}

func (m *measurement) note(took time.Duration) {
	if m.unsent {
		return
	}
	times, quick := &m.thread.times, m.quick
	measured := took >= 0
	took = m.doubt.settle(took)
	if measured {
		m.command.add(took)
	}
	times.charge(m.counters.Current(), took)
	m.tally.AddTime(took)
	if m.anyKey != nil {
		m.anyKey.count(took)
	}
	if m.trial {
		times.noteSlow(m.kind.firstRuns(), took, m.thread.now)
	}
	switch {
	case times.noteSlow(m.kind, took, m.thread.now):
	case quick.known:
		quick.mean += (took - quick.mean) / 8
	default:
		quick.mean = took
	}
	quick.known = true
	m.end(took)
}

// end lets those go on that wait for the command.
func (m *measurement) end(took time.Duration) {
	if m.turn != nil {
		m.turn.Done(took)
	}
	if m.trial {
		m.trial, m.quick.trialUntil = false, 0
		m.thread.times.trial.resumeAll()
	}
}

// retire is for a command that needs no more replies. If its time is still to come, that ends it.
func (m *measurement) retire() {
	if m != nil && !m.Running() {
		m.end(0)
	}
}

// A doubt is what a measurement is checked against.
type doubt struct {
	expected time.Duration
	// others, if set, gives the time of the slow commands that may have run while the request arrived.
	others func() time.Duration
}

// newDoubt is for a request of so many bytes that is about to be sent, with a turn or with nil.
func newDoubt(node *upstream.Node, size int, expected time.Duration, turn *timeshare.Turn) doubt {
	d := doubt{expected: expected}
	if turn != nil {
		d.expected = turn.Estimate()
	}
	if size >= splitFrom {
		d.others = node.Time().Watch(turn)
	}
	return d
}

// settle returns what was expected, in the place of a measurement that has failed or that others' commands can explain.
func (d doubt) settle(took time.Duration) time.Duration {
	if took < 0 || (d.others != nil && took > d.expected && took < d.expected+2*d.others()) {
		return d.expected
	}
	return took
}

// chargeStep charges the current command for work that the gateway has had the backend do for it.
func (p *keyPass) chargeStep(took time.Duration) {
	if s := p.s; !s.isOperator {
		p.command.add(took)
		s.thread.times.charge(s.out.counters.Current(), took)
	}
}

// timeStep charges the current command for the request of so many bytes that send makes, or for expected if that cannot be measured.
func (p *keyPass) timeStep(node *upstream.Node, size int, expected time.Duration, send func()) {
	s := p.s
	if s.isOperator {
		send()
		return
	}
	times, counters, d := &s.thread.times, s.out.counters, newDoubt(node, size, expected, nil)
	lap := func(took time.Duration) {
		took = d.settle(took)
		times.charge(counters.Current(), took)
		p.command.add(took)
	}
	s.backend.current.Time(&upstream.Stopwatch{Lap: lap}, s.ns, send)
}

// keysTime returns about how long a server takes to look up so many keys.
func keysTime(server *upstream.ServerInfo, keys int) time.Duration {
	return time.Duration(keys) * server.Mean(command.Builtin().Named("pttl"))
}
