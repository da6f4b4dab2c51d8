package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet/bench/internal/stat"
)

const (
	interval  = time.Millisecond // 1,000 events a second
	warmUp    = 100              // events that are not measured
	lagTarget = 20
)

// timings holds a figure for each round.
type timings struct{ p50, p99, rate []float64 }

func (r *rig) lag(ctx context.Context, table io.Writer) error {
	var routes []route
	for _, open := range []func(context.Context) (route, error){r.direct, r.stream, r.postgres, r.nats} {
		one, err := open(ctx)
		if err != nil {
			return err
		}
		routes = append(routes, one)
	}
	if err := r.client.ConfigSet(ctx, "notify-keyspace-events", "Eg").Err(); err != nil {
		return err
	}
	all := make([]timings, len(routes))
	for round := range r.rounds {
		for i := range routes {
			at := (i + round) % len(routes)
			if err := r.lagTurn(ctx, routes[at], &all[at]); err != nil {
				return fmt.Errorf("%s: %w", routes[at].name, err)
			}
		}
	}
	fmt.Fprintln(table, "From publication to deletion\tp50\tp99\tp99 / DEL's\tEvents/s")
	for i, t := range all {
		fmt.Fprintf(table, "%s\t%.2f ms\t%.2f ms\t%.1f\t%.0f\n", routes[i].name, stat.Median(t.p50), stat.Median(t.p99), stat.Median(stat.Ratios(t.p99, all[0].p99)), stat.Median(t.rate))
	}
	each := stat.Ratios(all[1].p99, all[0].p99)
	fmt.Fprintf(table, "Streams' p99 is %.1f times a direct DEL's (rounds: %.1f to %.1f); the target is at most %d: %s\n",
		stat.Median(each), slices.Min(each), slices.Max(each), lagTarget, stat.Verdict(stat.Median(each) <= lagTarget))
	return r.client.ConfigSet(ctx, "notify-keyspace-events", "").Err()
}

// lagTurn times each event from just before it is sent until Redis announces the
// deletion. A direct DEL is timed until its reply.
func (r *rig) lagTurn(ctx context.Context, via route, into *timings) error {
	events := warmUp + int(r.duration/interval)
	if err := r.reset(ctx, events); err != nil {
		return err
	}
	deleted, err := r.watchDeletions(ctx, events)
	if err != nil {
		return err
	}
	if via.source != "" {
		stop, err := r.startWorker(via.source)
		if err != nil {
			return err
		}
		defer stop()
	}
	sent, answered := make([]time.Time, events), make([]time.Time, events)
	send := func(from, to int) error {
		for start, n := time.Now(), from; n < to; n++ {
			time.Sleep(time.Until(start.Add(time.Duration(n-from) * interval)))
			sent[n] = time.Now()
			if err := via.send(ctx, n); err != nil {
				return err
			}
			answered[n] = time.Now()
		}
		return nil
	}
	if err := send(0, warmUp); err != nil {
		return err
	}
	if err := await(ctx, "the worker to start", func() (bool, error) {
		left, err := r.client.Exists(ctx, keyOf(warmUp-1)).Result()
		return left == 0, err
	}); err != nil {
		return err
	}
	if err := send(warmUp, events); err != nil {
		return err
	}
	done, err := deleted()
	if err != nil {
		return err
	}
	if via.source == "" {
		done = answered
	}
	var lags []float64
	for n := warmUp; n < events; n++ {
		lags = append(lags, 1000*done[n].Sub(sent[n]).Seconds())
	}
	into.p50, into.p99 = append(into.p50, stat.Quantile(lags, .5)), append(into.p99, stat.Quantile(lags, .99))
	into.rate = append(into.rate, float64(len(lags)-1)/sent[events-1].Sub(sent[warmUp]).Seconds())
	if via.settled == nil {
		return nil
	}
	return await(ctx, "the last acknowledgements", func() (bool, error) { return via.settled(ctx) })
}

// watchDeletions subscribes. The function that it returns waits until the key of
// every event has gone, and tells when each did.
func (r *rig) watchDeletions(ctx context.Context, events int) (func() ([]time.Time, error), error) {
	subscription := r.client.Subscribe(ctx, "__keyevent@0__:del")
	hangUp := func() { _ = subscription.Close() }
	r.onClose(hangUp)
	if _, err := subscription.Receive(ctx); err != nil {
		return nil, err
	}
	times, ended := make([]time.Time, events), make(chan error, 1)
	go func() { ended <- note(ctx, subscription, times) }()
	return func() ([]time.Time, error) {
		defer hangUp()
		select {
		case err := <-ended:
			return times, err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(patience):
			return nil, errors.New("some keys were never deleted")
		}
	}, nil
}

func note(ctx context.Context, subscription *redis.PubSub, times []time.Time) error {
	for left := len(times); left > 0; {
		message, err := subscription.ReceiveMessage(ctx)
		if err != nil {
			return err
		}
		_, id, _ := strings.Cut(message.Payload, ":invoice:")
		if n, err := strconv.Atoi(id); err == nil {
			times[n], left = time.Now(), left-1
		}
	}
	return nil
}
