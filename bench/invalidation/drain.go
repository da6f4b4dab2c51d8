package invalidation

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
)

const drainTarget = 1.0 / 8

// Drain sets the rate at which one worker works off a backlog against that of pipelined DELs.
func Drain(r *rig.Rig) {
	b := startBackend(r)
	ways := [...]func(*rig.Rig, backend) time.Duration{pipelineDeletes, drainStream}
	var rates [len(ways)][]float64
	for round := range r.Rounds {
		for _, i := range rig.Turns(round, len(ways)) {
			b.reset(r.Backlog)
			r.Run(fmt.Sprint("round ", round+1), func(r *rig.Rig) { rates[i] = append(rates[i], float64(r.Backlog)/ways[i](r, b).Seconds()) })
		}
	}
	each := stat.Ratios(rates[1], rates[0])
	r.Table.Heading("Deleting %d keys\tKeys/s\nPipelined DELs\t%.0f\nOne worker, from a stream's backlog\t%.0f", r.Backlog, stat.Median(rates[0]), stat.Median(rates[1]))
	r.Table.Row("The worker drains at %.3f of the rate of pipelined DELs (rounds: %.3f to %.3f); the target is at least %.3f: %s",
		stat.Median(each), slices.Min(each), slices.Max(each), drainTarget, stat.Verdict(stat.Median(each) >= drainTarget))
}

// pipelineDeletes sends a DEL for each key as fast as Redis takes them: they are
// encoded beforehand, and none waits for a reply.
func pipelineDeletes(r *rig.Rig, b backend) time.Duration {
	var request []byte
	for n := range r.Backlog {
		request = resp.AppendCommand(request, "DEL", keyOf(n))
	}
	want := bytes.Repeat([]byte(":1\r\n"), r.Backlog)
	replies := make([]byte, len(want))
	conn := r.Connect(b.at)
	start := time.Now()
	go func() { _, _ = conn.Write(request) }() // If it fails, so does the read.
	_, err := io.ReadFull(conn, replies)
	took := time.Since(start)
	r.Must(err)
	if !bytes.Equal(replies, want) {
		r.Fatal("a DEL did not find its key")
	}
	return took
}

// drainStream times a worker from the start of its process until only the stream is left.
func drainStream(r *rig.Rig, b backend) time.Duration {
	b.Load(r.Backlog, addEvent)
	start := time.Now()
	b.startWorker(r, streamSource)
	r.Await("the backlog to drain", func() bool { return b.Do("DBSIZE").Int() == 1 })
	return time.Since(start)
}
