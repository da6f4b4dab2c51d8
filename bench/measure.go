package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A sample is one measurement of one route.
type sample struct {
	perSecond float64
	// figure is what routes are compared by: perSecond, or the median round trip in microseconds.
	figure float64
}

// measure sends requests by one route. It fails unless Redis itself ran every one of them with success, so neither
// an error reply nor a miss can pass for throughput, whatever the load generator makes of them.
func (r *rig) measure(ctx context.Context, via route, w workload, requests int) (sample, error) {
	backend, err := r.servers[direct].dial(ctx)
	if err != nil {
		return sample{}, err
	}
	defer backend.close()
	if _, err := backend.do("CONFIG", "RESETSTAT"); err != nil {
		return sample{}, err
	}

	var s sample
	if at := r.servers[via].endpoint; w.timesLatency() {
		s, err = measureLatency(ctx, at, w, requests)
	} else {
		s, err = measureThroughput(ctx, r.benchmark, at, w, requests)
	}
	if err == nil {
		err = checkServed(backend, w.command, requests)
	}
	if err != nil {
		return sample{}, fmt.Errorf("%s: %w", via, err)
	}
	return s, nil
}

func checkServed(backend *client, command string, requests int) error {
	info, err := backend.stats()
	if err != nil {
		return err
	}
	row := "cmdstat_" + command + ":"
	served := int(info.sum(row+"calls=") - info.sum(row+".*failed_calls="))
	if command == "get" { // Not by the misses, since the gateway's look-ups of its own records add to those.
		served = min(served, int(info.sum("keyspace_hits:")))
	}
	if served < requests {
		return fmt.Errorf("only %d of %d requests reached Redis, succeeded and found their key", served, requests)
	}
	return nil
}

func measureThroughput(ctx context.Context, program string, at endpoint, w workload, requests int) (sample, error) {
	args := strings.Fields(fmt.Sprintf("--csv -h 127.0.0.1 -p %s -t %s -n %d -c %d -P %d -d %d -r %d",
		portOf(at.addr), w.command, requests, w.clients, w.pipeline, w.valueSize, w.keys))
	if at.user != "" {
		args = append(args, "--user", at.user, "-a", at.password)
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return sample{}, fmt.Errorf("%s: %w\n%s", program, err, &complaints)
	}
	rows, err := csv.NewReader(bytes.NewReader(out)).ReadAll()
	if err != nil || len(rows) != 2 || len(rows[0]) < 2 || rows[0][1] != "rps" {
		return sample{}, fmt.Errorf("%s printed %q, and not one row of results", program, out)
	}
	perSecond, err := strconv.ParseFloat(rows[1][1], 64)
	return sample{perSecond: perSecond, figure: perSecond}, err
}

// measureLatency times each round trip itself. The buckets of redis-benchmark's histogram are 8 µs wide, which is
// more than the difference to be measured.
func measureLatency(ctx context.Context, at endpoint, w workload, requests int) (sample, error) {
	c, err := at.dial(ctx)
	if err != nil {
		return sample{}, err
	}
	defer c.close()
	if err := c.block(); err != nil {
		return sample{}, err
	}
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
		if _, err := c.exchange(request); err != nil {
			return sample{}, err
		}
		micros[i] = microseconds(time.Since(sent))
	}
	return sample{perSecond: float64(requests) / time.Since(start).Seconds(), figure: stat.Median(micros)}, nil
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
