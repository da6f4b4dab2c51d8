package forwarding

import (
	"crypto/sha1"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A load writes a row's keys by a route, and returns what sends its requests there.
type load func(r *rig.Rig, w row, via route) sender

// A sender makes a row's requests. An error reply ends the rig.
type sender struct {
	// send makes so many, which is a multiple of the row's clients times its pipeline, and returns the rate for a second.
	send func(requests int) float64
	// stock, if there is one, comes before each send and is not measured.
	stock func(requests int)
}

// repeated is the load of one command, from redis-benchmark.
func repeated(command string) load {
	return func(r *rig.Rig, w row, via route) sender {
		w.fill(r.Dial(via.Endpoint))
		return benchmark(r, w, via, w.spell(command, w.pattern()))
	}
}

// loadingScript is repeated for the EVALSHA of a script. It first sends an EVAL, since twemproxy has no SCRIPT LOAD.
func loadingScript(script string) load {
	return func(r *rig.Rig, w row, via route) sender {
		r.Dial(via.Endpoint).Do("EVAL", script, "1", w.keyName(0))
		return repeated(fmt.Sprintf("EVALSHA %x 1 KEY", sha1.Sum([]byte(script))))(r, w, via)
	}
}

func blockingPops(r *rig.Rig, w row, via route) sender {
	const batch = 100
	c := r.Dial(via.Endpoint)
	push := append([]string{"RPUSH", "jobs"}, slices.Repeat([]string{w.value()}, batch)...)
	s := benchmark(r, w, via, []string{"BLPOP", "jobs", "1"})
	s.stock = func(requests int) {
		c.Load(requests/batch+1, func(int) []string { return push })
	}
	return s
}

// benchmark sends a command by redis-benchmark, which fails on an error reply.
func benchmark(r *rig.Rig, w row, via route, command []string) sender {
	keepAlive := 1
	if w.reconnects {
		keepAlive = 0
	}
	return sender{send: func(requests int) float64 {
		cmd := r.LoadGenerator(via.Endpoint, "--csv -n %d -c %d -P %d -r %d -k %d", requests, w.clients, w.pipeline, max(1, w.keys), keepAlive)
		cmd.Args = append(cmd.Args, command...)
		out := proctest.Output(r, cmd)
		// Warnings may come first.
		_, results, _ := strings.Cut(out, `"test","rps"`)
		_, results, _ = strings.Cut(results, "\n")
		cells, err := csv.NewReader(strings.NewReader(results)).Read()
		if err != nil || len(cells) < 2 {
			r.Fatalf("%s printed %q, and not a row of results", r.Benchmark, out)
		}
		perSecond, err := strconv.ParseFloat(cells[1], 64)
		r.Must(err)
		return perSecond
	}}
}
