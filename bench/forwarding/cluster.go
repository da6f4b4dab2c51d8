package forwarding

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const clusterTarget = 1.25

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

const clusterConfig = `listen: 127.0.0.1:0
backends: {main: "redis://%s"}
apps:
  prod.shop: {password: %[2]q}
  prod.billing: {password: %[2]q, tenants: {secret: %[2]q}}
`

// Cluster measures the gateway's CPU for a request in front of one server and of three shards, by turns.
func Cluster(r *rig.Rig) {
	backends := [2][]rig.Endpoint{{r.StartRedis()}}
	// The harness makes nodes tick faster than Redis's default.
	for _, node := range redistest.StartCluster(r, redistest.Flavor{Path: r.Redis}, false, "--hz", "10").Nodes {
		backends[1] = append(backends[1], rig.Endpoint{Addr: node.Addr})
	}
	r.Table.Heading("The gateway's CPU for a SET\tStandalone\tCluster\tRatio\tIts range\tTarget")
	for _, load := range clusterLoads() {
		var cpu [2][]float64
		for round := range r.Rounds {
			for _, side := range rig.Turns(round, len(backends)) {
				r.Run(load.title, func(r *rig.Rig) { cpu[side] = append(cpu[side], load.measure(r, backends[side])) })
			}
		}
		ratios := stat.Ratios(cpu[1], cpu[0])
		r.Table.Row("%s\t%.2f µs\t%.2f µs\t%.2fx\t%.2f-%.2f\tat most %.2fx: %s", load.title, stat.Median(cpu[0]), stat.Median(cpu[1]),
			stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), clusterTarget, stat.Verdict(stat.Median(ratios) <= clusterTarget))
	}
}

// measure returns the microseconds for each request over the whole life of a new gateway.
func (l clusterLoad) measure(r *rig.Rig, nodes []rig.Endpoint) float64 {
	for _, node := range nodes {
		r.Dial(node).Do("CONFIG", "RESETSTAT")
	}
	password := rand.Text()
	g := r.StartSublet("serve", fmt.Sprintf(clusterConfig, nodes[0].Addr, password))
	requests := 800 * max(1, int(r.Time.Seconds()*float64(min(100*l.pipeline, 700))))
	proctest.Output(r, r.LoadGenerator(rig.Endpoint{Addr: g.Addr, User: l.login, Password: password},
		"-q -n %d -c 50 -P %d -r 1000 SET %s %s", requests, l.pipeline, l.key, strings.Repeat("x", 64)))
	cpu := lifetimeCPU(g.Process)
	served := 0.0
	for _, node := range nodes {
		served += r.Dial(node).Info()["cmdstat_set.calls"]
	}
	if int(served) < requests {
		r.Fatalf("only %.0f of %d requests reached Redis", served, requests)
	}
	return cpu / float64(requests)
}
