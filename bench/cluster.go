package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

const (
	clusterScenario = "cluster"
	clusterTarget   = 1.25
)

// A clusterLoad is SETs of 64 B from 50 clients.
type clusterLoad struct {
	title, login, key string
	pipeline          int
}

func clusterLoads() []clusterLoad {
	const mixed = "t:__rand_int__:k" // 1,000 tenants
	return []clusterLoad{
		{"One app", "prod.shop", "k:__rand_int__", 1}, {"One app, pipeline 16", "prod.shop", "k:__rand_int__", 16},
		{"Tenants on all shards", "prod.billing", mixed, 1}, {"Tenants on all shards, pipeline 16", "prod.billing", mixed, 16},
	}
}

const clusterConfig = `listen: %s
backends: {main: "redis://%s"}
apps:
  prod.shop: {password: %[3]q}
  prod.billing: {password: %[3]q, tenants: {secret: %[3]q}}
`

// compareCluster measures the gateway's CPU for a request in front of one server and of three shards, by turns.
func compareCluster(ctx context.Context, o options, out io.Writer) error {
	dir, err := os.MkdirTemp("", "sublet-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	nodes, err := startNodes(ctx, o, dir)
	for _, node := range nodes {
		defer node.stop()
	}
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nThe gateway's CPU for a SET\tStandalone\tCluster\tRatio\tIts range\tTarget")
	for _, load := range clusterLoads() {
		var cpu [2][]float64
		var ratios []float64
		for round := range o.rounds {
			for turn := range 2 {
				side := (round + turn) % 2
				micros, err := load.measure(ctx, o, dir, [][]*server{nodes[:1], nodes[1:]}[side])
				if err != nil {
					return fmt.Errorf("%s: %w", load.title, err)
				}
				cpu[side] = append(cpu[side], micros)
			}
			ratios = append(ratios, cpu[1][round]/cpu[0][round])
		}
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f µs\t%.2fx\t%.2f-%.2f\tat most %.2fx: %s\n", load.title, stat.Median(cpu[0]), stat.Median(cpu[1]),
			stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), clusterTarget, stat.Verdict(stat.Median(ratios) <= clusterTarget))
	}
	return table.Flush()
}

// startNodes starts a standalone server, and then the three of a Cluster.
func startNodes(ctx context.Context, o options, dir string) (nodes []*server, err error) {
	for i := range 4 {
		addr, err := freeAddr(ctx)
		if err != nil {
			return nodes, err
		}
		bus, err := freeAddr(ctx)
		if err != nil {
			return nodes, err
		}
		args := []string{"--bind", "127.0.0.1", "--port", portOf(addr), "--save", "", "--dir", dir}
		if i > 0 {
			args = append(args, "--cluster-enabled", "yes", "--cluster-port", portOf(bus), "--cluster-config-file", portOf(addr)+".conf")
		}
		node, err := startServer(ctx, endpoint{addr: addr, bus: portOf(bus)}, o.redis, args...)
		if err != nil {
			return nodes, err
		}
		nodes = append(nodes, node)
	}
	for i, node := range nodes[1:] {
		_, err = node.run(ctx, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*16384/3), strconv.Itoa((i+1)*16384/3-1))
		for _, other := range nodes[1 : 1+i] {
			if err == nil {
				_, err = node.run(ctx, "CLUSTER", "MEET", "127.0.0.1", portOf(other.addr), other.bus)
			}
		}
		if err != nil {
			return nodes, err
		}
	}
	for _, node := range nodes[1:] {
		for state := ""; !strings.Contains(state, "cluster_state:ok") && err == nil; time.Sleep(20 * time.Millisecond) {
			state, err = node.run(ctx, "CLUSTER", "INFO")
		}
	}
	return nodes, err
}

func (s *server) run(ctx context.Context, command ...string) (string, error) {
	c, err := s.dial(ctx)
	if err != nil {
		return "", err
	}
	defer c.close()
	reply, err := c.do(command...)
	return reply.Text, err
}

// measure returns the microseconds for each request over the whole life of a new gateway.
func (l clusterLoad) measure(ctx context.Context, o options, dir string, nodes []*server) (float64, error) {
	addr, err := freeAddr(ctx)
	if err != nil {
		return 0, err
	}
	at, config := endpoint{addr: addr, user: "prod.shop", password: rand.Text()}, filepath.Join(dir, "sublet.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, clusterConfig, addr, nodes[0].addr, at.password), 0o600); err != nil {
		return 0, err
	}
	for _, node := range nodes {
		if _, err := node.run(ctx, "CONFIG", "RESETSTAT"); err != nil {
			return 0, err
		}
	}
	g, err := startServer(ctx, at, o.sublet, "serve", "--config", config)
	if err != nil {
		return 0, err
	}
	defer g.stop()
	requests := 800 * max(1, int(o.duration.Seconds()*float64(min(100*l.pipeline, 700))))
	args := strings.Fields(fmt.Sprintf("-q -h 127.0.0.1 -p %s --user %s -a %s -n %d -c 50 -P %d -r 1000 SET %s %s",
		portOf(addr), l.login, at.password, requests, l.pipeline, l.key, strings.Repeat("x", 64)))
	if output, err := exec.CommandContext(ctx, o.benchmark, args...).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", o.benchmark, err, output)
	}
	g.stop()
	served := 0.0
	for _, node := range nodes {
		c, err := node.dial(ctx)
		if err != nil {
			return 0, err
		}
		info, err := c.stats()
		c.close()
		if err != nil {
			return 0, err
		}
		served += info.sum("cmdstat_set:calls=")
	}
	if int(served) < requests {
		return 0, fmt.Errorf("only %.0f of %d requests reached Redis", served, requests)
	}
	return microseconds(g.cpuTime()) / float64(requests), nil
}
