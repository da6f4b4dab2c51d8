package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
)

const drainTarget = 1.0 / 8

func (r *rig) drain(ctx context.Context, table io.Writer) error {
	ways := [...]func(context.Context) (time.Duration, error){r.pipelineDeletes, r.drainStream}
	var rates [len(ways)][]float64
	for round := range r.rounds {
		for i := range ways {
			at := (i + round) % len(ways)
			if err := r.reset(ctx, r.backlog); err != nil {
				return err
			}
			took, err := ways[at](ctx)
			if err != nil {
				return err
			}
			rates[at] = append(rates[at], float64(r.backlog)/took.Seconds())
		}
	}
	each := stat.Ratios(rates[1], rates[0])
	fmt.Fprintf(table, "Deleting %d keys\tKeys/s\nPipelined DELs\t%.0f\nOne worker, from a stream's backlog\t%.0f\n", r.backlog, stat.Median(rates[0]), stat.Median(rates[1]))
	fmt.Fprintf(table, "The worker drains at %.3f of the rate of pipelined DELs (rounds: %.3f to %.3f); the target is at least %.3f: %s\n",
		stat.Median(each), slices.Min(each), slices.Max(each), drainTarget, stat.Verdict(stat.Median(each) >= drainTarget))
	return nil
}

// pipelineDeletes sends a DEL for each key as fast as Redis takes them: they are
// encoded beforehand, and none waits for a reply.
func (r *rig) pipelineDeletes(context.Context) (time.Duration, error) {
	var request []byte
	for n := range r.backlog {
		request = resp.AppendCommand(request, "DEL", keyOf(n))
	}
	want := bytes.Repeat([]byte(":1\r\n"), r.backlog)
	replies := make([]byte, len(want))
	conn, err := net.Dial("tcp", r.addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	start := time.Now()
	_ = conn.SetDeadline(start.Add(patience))
	go func() { _, _ = conn.Write(request) }() // If it fails, so does the read.
	_, err = io.ReadFull(conn, replies)
	took := time.Since(start)
	if err == nil && !bytes.Equal(replies, want) {
		err = errors.New("a DEL did not find its key")
	}
	return took, err
}

// drainStream times a worker from the start of its process until only the stream is left.
func (r *rig) drainStream(ctx context.Context) (time.Duration, error) {
	if err := r.load(ctx, r.backlog, func(p redis.Pipeliner, n int) { p.XAdd(ctx, entryOf(n)) }); err != nil {
		return 0, err
	}
	start := time.Now()
	stop, err := r.startWorker(streamSource)
	if err != nil {
		return 0, err
	}
	defer stop()
	err = await(ctx, "the backlog to drain", func() (bool, error) {
		keys, err := r.client.DBSize(ctx).Result()
		return keys == 1, err
	})
	return time.Since(start), err
}
