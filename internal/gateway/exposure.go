package gateway

import (
	"maps"
	"slices"
	"strings"
)

// Exposures says, for each backend on which memory protection does not hold, why and what to do.
func (g *Gateway) Exposures() map[string]string {
	exposures := map[string]string{}
	for name, b := range g.snapshot.Load().backends {
		if why := b.exposure(); why != "" {
			exposures[name] = why
		}
	}
	return exposures
}

// exposure gives each of a Cluster's reasons once, after the nodes that have it.
func (b *backend) exposure() string {
	b.mu.Lock()
	shards := maps.Clone(b.shards)
	b.mu.Unlock()
	if len(shards) == 0 {
		return b.front.Exposure()
	}
	nodes := map[string][]string{}
	for node, limits := range shards {
		if why := limits.Exposure(); why != "" {
			nodes[why] = append(nodes[why], node.Address)
		}
	}
	var reasons []string
	for why, addresses := range nodes {
		slices.Sort(addresses)
		reasons = append(reasons, "on "+strings.Join(addresses, ", ")+", "+why)
	}
	slices.Sort(reasons)
	return strings.Join(reasons, "; ")
}
