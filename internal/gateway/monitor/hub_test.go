package monitor

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/test/harness/proctest"
)

func newTestHub(t *testing.T) (*Hub, keyspace.Name) {
	h := NewHub(t.Context(), nil, func(keyspace.Name) string { return "main" })
	t.Cleanup(h.Wait)
	return h, keyspace.Name{Env: "prod", App: "billing"}
}

func TestTheLastMonitorLeavesNothing(t *testing.T) {
	t.Parallel()
	h, app := newTestHub(t)
	started := make(chan struct{})
	m, err := h.Start(app, func() { close(started) }, func([]byte) {})
	proctest.Must(t, err)
	<-started
	if h.Tap(app) == nil || h.Tap(keyspace.Name{Env: "prod", App: "shop"}) != nil {
		t.Error("only the monitor's app must be tapped")
	}
	m.Stop()
	h.Wait()
	if !h.Idle() {
		t.Error("a tap is left")
	}
}

func TestOnlyTheAppsBackendCarriesItsLines(t *testing.T) {
	t.Parallel()
	h, app := newTestHub(t)
	h.answer("other", question{Gateway: "peer", App: app.String(), Monitors: map[int64]string{1: ""}})
	if !h.Idle() {
		t.Error("a question through another backend has opened a tap")
	}
}

func TestAFloodLeavesAnswersSmallAndOthersTheirTurn(t *testing.T) {
	t.Parallel()
	h, app := newTestHub(t)
	q := question{Gateway: "peer", App: app.String(), Monitors: map[int64]string{1: "noisy", 2: "quiet"}}
	h.answer("main", q)
	tap, args := h.Tap(app), func() [][]byte { return [][]byte{[]byte(strings.Repeat("x", 1000))} }
	for range 10_000 {
		tap.Show("noisy", Source{}, args)
	}
	tap.Show("quiet", Source{}, args)
	if tap.bytes > maxQueued+4096 {
		t.Errorf("the tap holds %d bytes", tap.bytes)
	}
	batches := h.answer("main", q).Batches
	if len(batches[1].Lines) > remoteBytes/1000 || len(batches[2].Lines) != 1 {
		t.Errorf("the answer has %d lines of the flood, and %d of the other tenant", len(batches[1].Lines), len(batches[2].Lines))
	}
	q.Monitors = nil
	h.answer("main", q)
	if !h.Idle() {
		t.Error("a tap is left")
	}
}
