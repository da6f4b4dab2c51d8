package stats

import (
	"strconv"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

func TestLabelsGoToTheListedTheTroubledAndTheBusiest(t *testing.T) {
	t.Parallel()
	b := newBench()
	app := b.app.Known("").Name
	b.Configure(map[keyspace.Name]settings.AppLimits{app: {Tenanted: true, Overrides: map[string]settings.Limits{"listed": {}}}})
	var total uint64
	send := func(tenant string, n uint64) {
		b.app.Hold(tenant).Commands.Add(n)
		total += n
	}
	last := map[string]uint64{}
	scrape := func(want ...string) {
		t.Helper()
		b.rest(2 * time.Second)
		now, sum := map[string]uint64{}, uint64(0)
		for _, r := range b.Export(app).Labelled {
			now[r.Tenant] = r.Totals[counter.Commands]
			sum += now[r.Tenant]
			if now[r.Tenant] < last[r.Tenant] || now[r.Tenant] > total {
				t.Fatalf("%q went from %d to %d", r.Tenant, last[r.Tenant], now[r.Tenant])
			}
		}
		if sum != total || len(now) > MaxLabels+3 {
			t.Fatalf("%d series add up to %d, want %d", len(now), sum, total)
		}
		for _, tenant := range want {
			if _, labelled := now[tenant]; !labelled {
				t.Fatalf("%s has no label", tenant)
			}
		}
		last = now
	}
	crowd := func() {
		for i := range MaxLabels + 10 {
			send("early"+strconv.Itoa(i), 3)
		}
	}
	crowd()
	scrape("early0")
	for range 3 {
		crowd()
		send("listed", 0)
		send("busy", 1000)
		send("alike", 3)
		b.app.Hold("hurt").Failures.Add(1)
		scrape("listed", "busy", "hurt")
	}
	if _, labelled := last["alike"]; labelled || b.apps[app].labels.generation != 3 {
		t.Errorf("%d labels passed on, want 3", b.apps[app].labels.generation)
	}
}

func TestEachTenantHasAP99OfLag(t *testing.T) {
	t.Parallel()
	b := newBench()
	for i := range 100 {
		b.app.Tenant([]byte("quick")).NoteInvalidation(5 * time.Millisecond)
		b.app.Tenant([]byte("late")).NoteInvalidation(time.Duration(i/97) * time.Minute)
	}
	b.rest(2 * time.Second)
	all := b.Snapshots([]string{"prod.billing.quick", "prod.billing.late"})
	near(t, "a short p99", LagP99(&all["prod.billing.quick"].Lags), 0.005, 0.42)
	near(t, "a long p99", LagP99(&all["prod.billing.late"].Lags), 60, 0.42)
}
