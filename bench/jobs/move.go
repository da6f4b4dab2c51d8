package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

const (
	stallTarget = 250 * time.Millisecond
	// afterMove is how long the writers go on, since the gateways' first commands on the target count too.
	afterMove = time.Second
)

// move takes the app to another Redis under writes through two gateways.
// It fails if a command did, or if a key is missing afterwards.
func move(s *site) {
	target := s.StartServer(cmp.Or(s.TargetRedis, s.Redis))
	gateways := []rig.Endpoint{s.serve(s.backend, target), s.serve(s.backend, target)}
	writers := make([]*writer, s.Writers)
	for i := range writers {
		writers[i] = &writer{conn: s.Dial(gateways[i%len(gateways)]), counter: "t:c0:rounds:" + strconv.Itoa(i), keys: s.keys}
	}
	writing, enough := context.WithCancel(s.Context())
	defer enough()
	var running sync.WaitGroup
	for _, w := range writers {
		running.Go(func() { w.run(writing) })
	}
	var report struct {
		PauseMS float64 `json:"pause_ms"`
	}
	s.timeSublet(&report, "move", app, "--to", "big", "--yes")
	time.Sleep(afterMove)
	enough()
	running.Wait()

	var writes int
	var stall time.Duration
	var failure error
	for _, w := range writers {
		writes += 2 * w.rounds
		stall = max(stall, w.stall)
		failure = errors.Join(failure, w.failure)
	}
	s.Must(failure)
	s.expect("on the target", s.appKeysOn(target), s.keys+len(writers))
	s.result.note = fmt.Sprintf("no command failed, of %.0f a second. The pause took %.0f ms, and the longest wait of any client %d ms; the target is under %d: %s",
		float64(writes)/(s.result.took+afterMove).Seconds(), report.PauseMS, stall.Milliseconds(), stallTarget.Milliseconds(), stat.Verdict(stall < stallTarget))
}
