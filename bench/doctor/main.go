//go:build unix

// Command doctor times `sublet doctor` against one bare SCAN pass over the same keys,
// on a Redis of its own.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

type options struct {
	sublet, server string
	keys, rounds   int
}

// A dataset makes the command that writes its ith key.
type dataset struct {
	name  string
	write func(i int) []string
}

func datasets() []dataset {
	const value = "0123456789012345678901234567890123456789012345678901234567890123"
	return []dataset{
		{"3 apps, 10,000 tenants, half with a TTL", func(i int) []string {
			switch id := strconv.Itoa(i); i % 4 {
			case 0:
				return []string{"SET", "prod:auth:session:" + id, value, "EX", "86400"}
			case 1:
				return []string{"SET", "prod:billing:t:c" + strconv.Itoa(i/4%10_000) + ":invoice:" + id, value, "EX", "86400"}
			case 2:
				return []string{"HSET", "prod:shop:cart:" + id, "items", value}
			default:
				return []string{"SET", "user:" + id, value}
			}
		}},
		{"A prefix for every key, 1% with a TTL", func(i int) []string {
			word := []byte("aaaaaa")
			for at, n := 0, i; n > 0; at, n = at+1, n/26 {
				word[at] += byte(n % 26)
			}
			command := []string{"SET", "user:" + string(word) + ":cart:1", value, "EX", "86400"}
			if i%100 != 0 {
				return command[:3]
			}
			return command
		}},
	}
}

func main() {
	var o options
	flag.StringVar(&o.sublet, "sublet", "bin/sublet", "the sublet `program`")
	flag.StringVar(&o.server, "server", "", "the Redis or Valkey `program` (default: the one on PATH)")
	flag.IntVar(&o.keys, "keys", 1_000_000, "how many keys")
	flag.IntVar(&o.rounds, "rounds", 3, "how many rounds, of which the median counts")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench/doctor:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if o.keys < 1 || o.rounds < 1 {
		return flag.ErrHelp
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nsublet doctor, %d keys\tBare SCAN\tDoctor\tRatio\tServer's CPU\tPeak RSS\n", o.keys)
	for _, data := range datasets() {
		rounds, err := measure(ctx, o, data)
		if err != nil {
			return err
		}
		slices.SortFunc(rounds, func(a, b round) int { return int(1000 * (a.ratio() - b.ratio())) })
		r := rounds[len(rounds)/2]
		fmt.Fprintf(table, "%s\t%.2f s\t%.2f s\t%.1f\t%.0f%%\t%.0f MiB\n", data.name, r.scan.Seconds(), r.doctor.Seconds(), r.ratio(), 100*r.busy/r.doctor.Seconds(), r.mebibytes)
	}
	return table.Flush()
}

type round struct {
	scan, doctor time.Duration
	busy         float64 // seconds of the server's CPU during the audit
	mebibytes    float64
}

func (r round) ratio() float64 { return float64(r.doctor) / float64(r.scan) }

func measure(ctx context.Context, o options, data dataset) ([]round, error) {
	s, err := startServer(ctx, o.server)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	if err := s.fill(o.keys, data.write); err != nil {
		return nil, err
	}
	rounds := make([]round, o.rounds)
	for i := range rounds {
		if rounds[i].scan, err = bareScan(s.console); err != nil {
			return nil, err
		}
		if err := audit(ctx, o, s, &rounds[i]); err != nil {
			return nil, err
		}
	}
	return rounds, nil
}

// bareScan does nothing with the names, not even take them apart.
func bareScan(c *client.Conn) (time.Duration, error) {
	began := time.Now()
	for cursor := "0"; ; {
		err := c.Pipeline(resp.AppendCommand(nil, "SCAN", cursor, "COUNT", "1000"), 1, func(frame []byte) {
			_, page := resp.Elements(frame)
			next, _, _ := resp.CutBulk(page)
			cursor = string(next)
		})
		if err != nil || cursor == "0" || cursor == "" {
			return time.Since(began), err
		}
	}
}

func audit(ctx context.Context, o options, s *server, r *round) error {
	before, err := s.cpuSeconds()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, o.sublet, "doctor", "--redis", "redis://"+s.address, "--json", "--fail-on", "never")
	began := time.Now()
	out, err := cmd.Output()
	r.doctor = time.Since(began)
	if err != nil {
		return fmt.Errorf("sublet doctor: %w", err)
	}
	var report struct{ Backends []struct{ Keys int } }
	if json.Unmarshal(out, &report) != nil || len(report.Backends) != 1 || report.Backends[0].Keys < o.keys {
		return fmt.Errorf("sublet doctor did not see every key: %.300s", out)
	}
	r.mebibytes = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	if runtime.GOOS == "darwin" {
		r.mebibytes /= 1024
	}
	after, err := s.cpuSeconds()
	r.busy = after - before
	return err
}
