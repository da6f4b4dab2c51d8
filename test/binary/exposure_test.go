//go:build unix

package binary_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/test/harness/redistest"
)

func awaitMetric(p *process, line string) {
	p.t.Helper()
	redistest.Eventually(p.t, line, func() bool { return strings.Contains(p.getAs(bearer, "/metrics"), line) })
}

func TestAnExposedBackendShowsEverywhere(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	exposed, _ := backend(t, "--maxmemory", "64mb")
	sound, _ := backend(t, "--maxmemory", "64mb")
	redistest.Dial(t, exposed.Addr).Want("ACL SETUSER default -memory", "+OK")
	s.configure(anyPort, anyAdmin, "backends: {main: 'redis://"+exposed.Addr+"', other: 'redis://"+sound.Addr+"'}",
		"apps: {prod.auth: {password: s3cret}, prod.web: {password: s3cret, backend: other}}")
	a, b := s.serve(), s.serve()
	for _, p := range []*process{a, b} {
		awaitMetric(p, `sublet_backend_protected{backend="main"} 0`)
		awaitMetric(p, `sublet_backend_protected{backend="other"} 1`)
	}

	backends := api[report.Overview](a, "overview").Backends
	equal(t, *backends[0].Protected, false)
	contains(t, backends[0].Exposure, "MEMORY USAGE")
	equal(t, *backends[1].Protected, true)
	equal(t, backends[1].Exposure, "")

	top := s.output("top")
	contains(t, top, "Backend main is not protected: "+backends[0].Exposure)
	lacks(t, top, "Backend other")
	contains(t, s.output("usage", "prod.auth", "--no-scan"), "Backend main is not protected")
	lacks(t, s.output("usage", "prod.web", "--no-scan"), "not protected")
}

func TestAClustersExposureNamesTheNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	cluster := redistest.StartCluster(t, redistest.Default(t), false, "--maxmemory", "64mb")
	nodes := cluster.Primaries()
	redistest.Dial(t, nodes[1].Addr).Want("ACL SETUSER default -memory", "+OK")
	s.configure(anyPort, anyAdmin, "backends: {main: 'redis://"+cluster.Addr()+"'}", "apps: {prod.auth: {password: s3cret}}")
	p := s.serve()
	awaitMetric(p, `sublet_backend_protected{backend="main"} 0`)
	why := api[report.Overview](p, "overview").Backends[0].Exposure
	contains(t, why, "on "+nodes[1].Addr+", ")
	lacks(t, why, nodes[0].Addr)
}
