package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

//go:embed bullmq.cjs
var bullmqProgram string

// A scriptLoad is a client that runs one script many times.
type scriptLoad struct {
	title string
	runs  int
	// witness is a command that each run of the script makes at least once.
	witness string
	// The target is one of these: the most microseconds that the wrapper may add, or the most it may multiply by.
	maxAdded, maxRatio float64

	// prepare starts from an empty backend, and returns what is to be measured.
	prepare func(ctx context.Context, at endpoint) (run func() error, err error)
}

func scriptLoads(o options) []scriptLoad {
	oneCallRuns := 10 * o.jobs
	return []scriptLoad{
		{
			title: "One GET", runs: oneCallRuns, witness: "get", maxAdded: 2,
			prepare: func(ctx context.Context, at endpoint) (func() error, error) {
				return prepareOneCall(ctx, o.benchmark, at, oneCallRuns)
			},
		},
		{
			title: "BullMQ add", runs: o.jobs, witness: "lpush", maxRatio: 1.5,
			prepare: func(ctx context.Context, at endpoint) (func() error, error) {
				return func() error { return runBullMQ(ctx, o, at, "add") }, nil
			},
		},
		{
			title: "BullMQ finish", runs: o.jobs, witness: "lrem", maxRatio: 1.5,
			prepare: func(ctx context.Context, at endpoint) (func() error, error) {
				return func() error { return runBullMQ(ctx, o, at, "finish") }, runBullMQ(ctx, o, at, "add")
			},
		},
	}
}

func prepareOneCall(ctx context.Context, benchmark string, at endpoint, runs int) (func() error, error) {
	s := scenario{clients: 50, valueSize: 64, keys: 10_000}
	if err := at.fill(ctx, s); err != nil {
		return nil, err
	}
	c, err := at.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	digest, err := c.do("SCRIPT", "LOAD", "return redis.call('GET', KEYS[1])")
	if err != nil {
		return nil, err
	}
	args := strings.Fields(fmt.Sprintf("-q -h 127.0.0.1 -p %s -n %d -c %d -r %d", portOf(at.addr), runs, s.clients, s.keys))
	if at.user != "" {
		args = append(args, "--user", at.user, "-a", at.password)
	}
	args = append(args, "EVALSHA", digest.Text, "1", "key:__rand_int__")
	return func() error { return runQuietly(exec.CommandContext(ctx, benchmark, args...)) }, nil
}

func runBullMQ(ctx context.Context, o options, at endpoint, step string) error {
	url := "redis://" + at.addr
	if at.user != "" {
		url = "redis://" + at.user + ":" + at.password + "@" + at.addr
	}
	cmd := exec.CommandContext(ctx, "node", "-", step, strconv.Itoa(o.jobs))
	cmd.Stdin = strings.NewReader(bullmqProgram)
	cmd.Env = append(os.Environ(), "NODE_PATH="+o.nodeModules, "REDIS_URL="+url)
	if err := runQuietly(cmd); err != nil {
		return fmt.Errorf("%w\nmake bench installs Node.js and BullMQ", err)
	}
	return nil
}

func runQuietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Path, err, out)
	}
	return nil
}
