package subletprom_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/subletprom"
)

func TestEveryKindIsCountedUnderTheCap(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	observe, err := subletprom.New(registry, subletprom.Options{MaxTenants: 1})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range []sublet.Event{
		{Kind: sublet.Hit}, {Kind: sublet.Hit}, {Kind: sublet.LocalHit}, {Kind: sublet.Miss},
		{Kind: sublet.Load, Duration: time.Second / 4}, {Kind: sublet.Load, Duration: time.Second, Err: errors.New("down")},
		{Kind: sublet.EarlyRefresh}, {Kind: sublet.Fallback}, {Kind: sublet.Fallback}, {Kind: sublet.ServedStale},
		{Kind: sublet.VerifiedFresh}, {Kind: sublet.VerifiedStale}, {Kind: sublet.VerifiedStale},
		{Kind: sublet.Recovery, Duration: time.Second / 2},
	} {
		e.App, e.Tenant, e.Cache = "prod.billing", "acme", "invoice"
		observe(e)
	}
	for _, tenant := range []string{"globex", "initech", "", "acme"} {
		observe(sublet.Event{Kind: sublet.Hit, App: "prod.billing", Tenant: tenant, Cache: "invoice"})
	}

	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range m.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if labels["app"] != "prod.billing" || labels["cache"] != "invoice" {
				t.Errorf("%s has the labels %v", family.GetName(), labels)
			}
			got[fmt.Sprintf("%s/%s/%s", family.GetName(), labels["tenant"], labels["result"])] = m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	want := map[string]float64{
		"sublet_cache_lookups_total/acme/hit":         3,
		"sublet_cache_lookups_total/(other)/hit":      2,
		"sublet_cache_lookups_total//hit":             1,
		"sublet_cache_lookups_total/acme/local_hit":   1,
		"sublet_cache_lookups_total/acme/miss":        1,
		"sublet_cache_loads_total/acme/ok":            1,
		"sublet_cache_loads_total/acme/error":         1,
		"sublet_cache_load_seconds/acme/":             1.25,
		"sublet_cache_early_refreshes_total/acme/":    1,
		"sublet_cache_fallbacks_total/acme/":          2,
		"sublet_cache_served_stale_total/acme/":       1,
		"sublet_cache_verifications_total/acme/fresh": 1,
		"sublet_cache_verifications_total/acme/stale": 2,
		"sublet_stampede_recovery_seconds/acme/":      0.5,
	}
	if !maps.Equal(got, want) {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
}

func TestABadRegistererIsAnError(t *testing.T) {
	if _, err := subletprom.New(nil, subletprom.Options{}); err == nil {
		t.Error("New took a nil registerer")
	}
	registry := prometheus.NewRegistry()
	if _, err := subletprom.New(registry, subletprom.Options{}); err != nil {
		t.Fatal(err)
	}
	if _, err := subletprom.New(registry, subletprom.Options{}); !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
		t.Errorf("a second New: %v; want AlreadyRegisteredError", err)
	}
}
