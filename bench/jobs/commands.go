package jobs

import (
	"fmt"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/bench/invalidation"
)

// drainTarget is a share of the rate of pipelined DELs.
const drainTarget = 0.25

func adopt(s *site) {
	home := s.StartRedis()
	s.serve(home)
	s.timeSublet(new(struct{}), "adopt", app, "--from", "redis://"+s.backend.Addr, "--prefix", prefix)
	s.expect("adopted", s.appKeysOn(home), s.keys)
}

func purge(s *site) {
	s.serve(s.backend)
	s.timeSublet(new(struct{}), "purge", app, "--yes")
	s.expect("left", s.appKeysOn(s.backend), 0)
}

func listKeys(s *site) {
	s.serve(s.backend)
	var report struct{ Count int }
	s.timeSublet(&report, "keys", app)
	s.expect("listed", report.Count, s.keys)
}

func usage(s *site) {
	s.serve(s.backend)
	var report struct{ Memory struct{ Keys int } }
	s.timeSublet(&report, "usage", app)
	s.expect("surveyed", report.Memory.Keys, s.keys)
}

func doctor(s *site) {
	var report struct{ Backends [1]struct{ Keys int } }
	s.timeSublet(&report, "doctor", "--redis", "redis://"+s.backend.Addr, "--fail-on", "never")
	s.expect("audited", report.Backends[0].Keys, s.keys)
}

// firstListing times the KEYS that has a gateway build the app's index.
func firstListing(s *site) {
	c := s.Dial(s.serve(s.backend))
	var listed int
	s.timed(func() float64 {
		listed = len(c.Do("KEYS", "t:c0:*").Elems)
		return 0
	})
	s.expect("listed", listed, len(s.direct.Do("KEYS", prefix+"t:c0:*").Elems))
}

// drain times a worker from the start of its process until the keys of all events have gone.
func drain(s *site) {
	s.direct.Load(s.keys, invalidation.AddEvent)
	s.timed(func() float64 {
		worker := invalidation.StartWorker(s.Rig, s.backend, invalidation.StreamSource)
		s.Await("the backlog to drain", func() bool { return s.direct.Do("EXISTS", s.data(s.keys - 1)[1]).Int() == 0 })
		// Two batches are applied at a time, and the last may end first.
		s.Await("the batch before the last", func() bool { return len(s.direct.Do("KEYS", "*:invoice:*").Elems) == 0 })
		return peakMiB(worker.Pid())
	})
	s.expect("left", len(s.direct.Do("KEYS", "*:invoice:*").Elems), 0)
	share := 1 / s.result.ratio()
	s.result.note = fmt.Sprintf("%.3f of the rate of pipelined DELs; the target is at least %.2f: %s", share, drainTarget, stat.Verdict(share >= drainTarget))
}
