package gateway

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// Commands and errors are tallied for the login that sent them, whoever's keys they name.
// So a pool that serves many tenants needs one tally for each command, and finds it at once.

// recentTallies spares most commands the search for theirs.
type recentTallies [16]*counter.Tally

func (ns *namespace) tally(spec *command.Spec) *counter.Tally {
	recent := &ns.tallies[uint(spec.ID)%uint(len(ns.tallies))]
	if *recent == nil || (*recent).ID != spec.ID {
		*recent = ns.counters.Command(spec.ID, spec.Name)
	}
	return *recent
}

// isTimed reports whether a command's calls add their own times to its tally. The others
// are given the backend's mean when INFO is asked, which costs them nothing.
func isTimed(spec *command.Spec) bool {
	return spec.Is(command.Costly) && (spec.Class != command.Scoped || spec.Group == "scripting")
}

// timedTally returns nil for a command that is not timed.
func (c *call) timedTally() *counter.Tally {
	if !isTimed(c.spec) {
		return nil
	}
	return c.s.ns.tally(c.spec)
}

// countError takes an error that a client is given, and the command that has failed by it, if that is known.
func (s *session) countError(spec *command.Spec, frame []byte) {
	const longestCode = 32
	if s.ns == nil {
		return
	}
	code, _, _ := bytes.Cut(bytes.TrimSpace(frame[1:]), []byte(" "))
	if len(code) > longestCode || bytes.ContainsFunc(code, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '_' }) {
		code = nil // A script's own text must not become a field of INFO.
	}
	s.ns.counters.CountError(string(code))
	if spec != nil {
		s.ns.tally(spec).Failed.Add(1)
	}
}

func byName(a, b *counter.Tally) int { return strings.Compare(a.Name, b.Name) }

func (r *report) commandStats(s *session, counters *counter.Set) {
	for _, t := range slices.SortedFunc(counters.CommandTallies(), byName) {
		spec, rejected := s.thread.table.All()[t.ID], t.Rejected.Load()
		calls := max(t.Count.Load(), rejected) - rejected
		if !isTimed(spec) {
			t.Price(calls, uint64(s.serverInfo().Mean(spec)))
		}
		micros := t.Nanoseconds.Load() / 1000
		r.field("cmdstat_"+t.Name, fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
			calls, micros, float64(micros)/float64(max(calls, 1)), rejected, t.Failed.Load()))
	}
}

func (r *report) errorStats(counters *counter.Set) {
	for _, t := range slices.SortedFunc(counters.ErrorTallies(), byName) {
		r.field("errorstat_"+t.Name, fmt.Sprint("count=", t.Count.Load()))
	}
}
