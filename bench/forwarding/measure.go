package forwarding

import (
	"runtime"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
)

// A sample is one turn of one route. All but the rate are for one request.
type sample struct {
	perSecond       float64
	backendCommands float64
	// The CPU times are in microseconds.
	proxyCPU, backendCPU float64
}

// A contender is a route that is ready for a row's load.
type contender struct {
	route
	sender

	nodes []*rig.Conn
}

func newContender(r *rig.Rig, w row, via route) contender {
	c := contender{route: via, sender: w.load(r, w, via)}
	for _, node := range via.backend.nodes {
		c.nodes = append(c.nodes, r.Dial(node))
	}
	return c
}

// proxyCPU is the name under which counters gives the proxy's CPU time, in microseconds.
const proxyCPU = "proxy_cpu"

// counters returns the sums of the nodes' INFO.
func (c contender) counters(r *rig.Rig) rig.Info {
	sums := rig.Info{}
	for _, node := range c.nodes {
		for name, n := range node.Info() {
			sums[name] += n
		}
	}
	sums[proxyCPU] = float64(c.cpuTime(r)) / float64(time.Microsecond)
	return sums
}

// cpuTime returns how long the proxy has run, or 0 if there is none or the system does not say.
func (c contender) cpuTime(r *rig.Rig) time.Duration {
	if c.proxy == nil || runtime.GOOS != "linux" {
		return 0
	}
	return cpuTime(r, c.proxy)
}

// settle waits until the proxy is idle. Work that it has put off then counts
// as its own CPU time, and does not slow the route whose turn is next.
func (c contender) settle(r *rig.Rig) {
	const look = 5 * time.Millisecond
	r.Await(c.name+" to be idle", func() bool {
		before := c.cpuTime(r)
		time.Sleep(look)
		return c.cpuTime(r)-before < look/10
	})
}

// measure makes requests. It fails unless Redis's own counters show that the writes
// arrived and the reads found their keys, so neither a lost write nor a miss can pass for throughput.
func (c contender) measure(r *rig.Rig, w row, requests int) sample {
	// A gateway looks up its own records too, and some are absent.
	const strayMisses = 100

	if c.stock != nil {
		c.stock(requests)
	}
	before := c.counters(r)
	perSecond := c.send(requests)
	c.settle(r)
	after := c.counters(r)

	grown := func(name string) float64 { return after[name] - before[name] }
	n := float64(requests)
	if changes := grown("rdb_changes_since_last_save"); changes < w.writes*n {
		r.Fatalf("%s: %d requests made only %.0f changes in Redis", c.name, requests, changes)
	}
	if misses := grown("keyspace_misses"); misses > w.misses*n+strayMisses {
		r.Fatalf("%s: %d requests had %.0f misses in Redis", c.name, requests, misses)
	}
	return sample{
		perSecond:       perSecond,
		backendCommands: grown("total_commands_processed") / n,
		proxyCPU:        grown(proxyCPU) / n,
		backendCPU:      1e6 * (after.CPUSeconds() - before.CPUSeconds()) / n,
	}
}

// warmUp makes more and more requests for about a turn's time, and returns the last rate.
func (c contender) warmUp(r *rig.Rig, w row) (perSecond float64) {
	requests := w.requestsIn(time.Second, 200)
	for start := time.Now(); perSecond == 0 || time.Since(start) < r.Time*3/4; {
		perSecond = min(c.measure(r, w, requests).perSecond, 1000*float64(requests)) // redis-benchmark counts whole milliseconds.
		requests = w.requestsIn(r.Time/3, perSecond)
	}
	return perSecond
}

// requestsIn returns how many requests fill a time, since redis-benchmark runs only for a number of them.
func (w row) requestsIn(d time.Duration, perSecond float64) int {
	batch := w.clients * w.pipeline
	return batch * max(1, int(perSecond*d.Seconds())/batch)
}

// startSecondApp sends 100 commands a second until the rig ends. They are writes, which no cache can answer.
func startSecondApp(r *rig.Rig, via route) {
	at := via.Endpoint
	if at.User != "" {
		at.User = secondApp
	}
	c := r.Dial(at)
	key := data{keys: 20, key: "second:" + random}.fillOwn(c)[0]
	go func() {
		ticker := time.NewTicker(10 * time.Millisecond)
		defer ticker.Stop()
		for range ticker.C {
			_, err := c.Call("SET", key, "x")
			if r.Context().Err() != nil {
				return
			}
			r.Must(err)
		}
	}()
}
