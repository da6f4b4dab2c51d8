package invalidation

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
)

const (
	interval  = time.Millisecond // 1,000 events a second
	warmUp    = 100              // events that are not measured
	lagTarget = 20
)

// timings holds a figure for each round.
type timings struct{ p50, p99, rate []float64 }

// Lag measures the time from an event's publication to its key's deletion, by each source.
func Lag(r *rig.Rig) {
	b := startBackend(r)
	routes := []route{directRoute(b), streamRoute(b), postgresRoute(r), natsRoute(r), kafkaRoute(r)}
	b.Do("CONFIG", "SET", "notify-keyspace-events", "Eg")
	all := make([]timings, len(routes))
	for round := range r.Rounds {
		for _, i := range rig.Turns(round, len(routes)) {
			r.Run(routes[i].name, func(r *rig.Rig) { lagTurn(r, b, routes[i], &all[i]) })
		}
	}
	r.Table.Heading("From publication to deletion\tp50\tp99\tp99 / DEL's\tEvents/s")
	for i, t := range all {
		r.Table.Row("%s\t%.2f ms\t%.2f ms\t%.1f\t%.0f", routes[i].name, stat.Median(t.p50), stat.Median(t.p99), stat.Median(stat.Ratios(t.p99, all[0].p99)), stat.Median(t.rate))
	}
	each := stat.Ratios(all[1].p99, all[0].p99)
	r.Table.Row("Streams' p99 is %.1f times a direct DEL's (rounds: %.1f to %.1f); the target is at most %d: %s",
		stat.Median(each), slices.Min(each), slices.Max(each), lagTarget, stat.Verdict(stat.Median(each) <= lagTarget))
}

// lagTurn times each event from just before it is sent until Redis announces the
// deletion. A direct DEL is timed until its reply.
func lagTurn(r *rig.Rig, b backend, via route, into *timings) {
	events := warmUp + int(r.Time/interval)
	b.reset(events)
	deleted := watchDeletions(r.Dial(b.at), events)
	if via.source != "" {
		StartWorker(r, b.at, via.source)
	}
	sent, answered := make([]time.Time, events), make([]time.Time, events)
	send := func(from, to int) {
		for start, n := time.Now(), from; n < to; n++ {
			time.Sleep(time.Until(start.Add(time.Duration(n-from) * interval)))
			sent[n] = time.Now()
			via.send(n)
			answered[n] = time.Now()
		}
	}
	send(0, warmUp)
	r.Await("the worker to start", func() bool { return b.Do("EXISTS", keyOf(warmUp-1)).Int() == 0 })
	send(warmUp, events)
	var done []time.Time
	select {
	case done = <-deleted:
	case <-time.After(proctest.Patience):
		r.Fatal("some keys were never deleted")
	}
	if via.source == "" {
		done = answered
	}
	var lags []float64
	for n := warmUp; n < events; n++ {
		lags = append(lags, 1000*done[n].Sub(sent[n]).Seconds())
	}
	into.p50 = append(into.p50, stat.Quantile(lags, .5))
	into.p99 = append(into.p99, stat.Quantile(lags, .99))
	into.rate = append(into.rate, float64(len(lags)-1)/sent[events-1].Sub(sent[warmUp]).Seconds())
	if via.settled != nil {
		r.Await("the last acknowledgements", via.settled)
	}
}

// watchDeletions subscribes. Once the key of every event has gone, the channel tells when each did.
func watchDeletions(c *rig.Conn, events int) <-chan []time.Time {
	c.Do("SUBSCRIBE", "__keyevent@0__:del")
	deleted := make(chan []time.Time, 1)
	go func() {
		times := make([]time.Time, events)
		for left := events; left > 0; {
			message, err := c.Await()
			c.Rig.Must(err)
			_, id, _ := strings.Cut(resp.Decode(message).Elems[2].Text, ":invoice:")
			if n, err := strconv.Atoi(id); err == nil {
				times[n] = time.Now()
				left--
			}
		}
		deleted <- times
	}()
	return deleted
}
