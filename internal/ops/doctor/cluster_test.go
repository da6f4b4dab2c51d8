package doctor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestEveryPrimaryOfAClusterIsAudited(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, redistest.Default(t), true, strings.Fields(sound)...)
	var primaries []*patient
	for _, node := range cluster.Nodes[:3] {
		primaries = append(primaries, patientAt(t, node.Addr))
	}
	set := func(key string) {
		for _, p := range primaries { // Only its owner takes it.
			p.Do("SET", key, "v", "EX", "1000")
		}
	}
	for _, key := range []string{"prod:{billing}:k", "prod:{billing}@3:k", "sublet:quota:1:leader"} {
		set(key)
	}
	for i := range 30 {
		set(fmt.Sprintf("prod:billing:t:{c%d}:invoice:1", i))
		set(fmt.Sprintf("prod:billing@3:t:{c%d}:k", i))
	}
	p := patientAt(t, cluster.Nodes[4].Addr) // a replica
	report := p.audit()
	equal(t, fmt.Sprint(report.Cluster, len(report.Nodes), report.Keys, report.Notes, ids(report)), "true 3 63 []dangerous-commands")
	equal(t, prefixes(report)["prod:{billing}@3:*"].Namespace, "prod.billing")
	p.cures(p.finds("dangerous-commands", doctor.Critical, cluster.Nodes[0].Addr, cluster.Nodes[1].Addr, cluster.Nodes[2].Addr))

	primaries[1].Want("CONFIG SET maxmemory 0", "+OK")
	primaries[2].Want("CONFIG SET maxmemory-policy noeviction", "+OK")
	set("user:1")
	set("prod:{billing}:invoice:1")
	for _, primary := range primaries { // Under a gateway, noeviction would be right.
		primary.Do("DEL", "sublet:quota:1:leader")
	}
	p.cures(p.finds("no-maxmemory", doctor.Critical, cluster.Nodes[1].Addr))
	p.cures(p.finds("eviction-policy", doctor.Critical, cluster.Nodes[2].Addr))
	p.finds("keys-outside-scheme", doctor.Warning, "user:*: 1 key")
	p.finds("untenanted-keys", doctor.Warning, "prod:{billing}:invoice:* has 1 key")

	cluster.Nodes[5].Kill()
	p.endpoint.Address, p.endpoint.Others = cluster.Nodes[5].Addr, []string{cluster.Addr()}
	equal(t, len(p.audit().Nodes), 3)
	cluster.Nodes[2].Kill()
	if _, err := doctor.Run(t.Context(), p.endpoint, p.options); err == nil || !strings.Contains(err.Error(), cluster.Nodes[2].Addr) {
		t.Errorf("with a primary down, got %v", err)
	}
}

func TestFixesNameThePrimaryAndNotItsSentinel(t *testing.T) {
	t.Parallel()
	sentinels := redistest.StartSentinels(t, redistest.Default(t), "60000")
	p := patientAt(t, sentinels.Addrs()[0])
	p.endpoint.Sentinel = &client.Sentinel{Service: redistest.Service}
	equal(t, p.audit().Nodes[0].Address, sentinels.Primary().Addr)
	finding := p.finds("no-maxmemory", doctor.Critical)
	contains(t, finding.Fix, "on replicas too")
	p.cures(finding)
}
