package forwarding

import (
	"encoding/csv"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A sample is one measurement of one route.
type sample struct {
	perSecond float64
	// figure is what routes are compared by: perSecond, or the median round trip in microseconds.
	figure float64
}

// measure sends requests by one route. It fails unless Redis itself ran every one of them with success, so neither
// an error reply nor a miss can pass for throughput, whatever the load generator makes of them.
func measure(r *rig.Rig, via route, w workload, requests int) (s sample) {
	r.Run(via.name, func(r *rig.Rig) {
		backend := r.Dial(via.backend)
		backend.Do("CONFIG", "RESETSTAT")
		if w.timesLatency() {
			s = measureLatency(r.DialBlocking(via.Endpoint), w, requests)
		} else {
			s = measureThroughput(r, via.Endpoint, w, requests)
		}
		info := backend.Info()
		served := info["cmdstat_"+w.command+".calls"] - info["cmdstat_"+w.command+".failed_calls"]
		if w.command == "get" { // Not by the misses, since the gateway's look-ups of its own records add to those.
			served = min(served, info["keyspace_hits"])
		}
		if int(served) < requests {
			r.Fatalf("only %.0f of %d requests reached Redis, succeeded and found their key", served, requests)
		}
	})
	return s
}

func measureThroughput(r *rig.Rig, at rig.Endpoint, w workload, requests int) sample {
	out := proctest.Output(r, r.LoadGenerator(at, "--csv -t %s -n %d -c %d -P %d -d %d -r %d", w.command, requests, w.clients, w.pipeline, w.valueSize, w.keys))
	rows, err := csv.NewReader(strings.NewReader(out)).ReadAll()
	if err != nil || len(rows) != 2 || len(rows[0]) < 2 || rows[0][1] != "rps" {
		r.Fatalf("%s printed %q, and not one row of results", r.Benchmark, out)
	}
	perSecond, err := strconv.ParseFloat(rows[1][1], 64)
	r.Must(err)
	return sample{perSecond: perSecond, figure: perSecond}
}

// measureLatency times each round trip itself. The buckets of redis-benchmark's histogram are 8 µs wide, which is
// more than the difference to be measured.
func measureLatency(c *rig.Conn, w workload, requests int) sample {
	frames := make([][]byte, w.keys)
	for i := range frames {
		args := []string{strings.ToUpper(w.command), keyName(i)}
		if w.command == "set" {
			args = append(args, strings.Repeat("x", w.valueSize))
		}
		frames[i] = resp.AppendCommand(nil, args...)
	}

	micros, start := make([]float64, requests), time.Now()
	for i := range micros {
		request := frames[rand.IntN(len(frames))]
		sent := time.Now()
		c.Rig.Must(c.Pipeline(request, 1, c.Accept))
		micros[i] = microseconds(time.Since(sent))
	}
	return sample{perSecond: float64(requests) / time.Since(start).Seconds(), figure: stat.Median(micros)}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
