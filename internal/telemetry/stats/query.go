package stats

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// ParseLogin is keyspace.Parse, but also reads the login that counter.Other has in a list.
func ParseLogin(login string) (keyspace.Name, error) {
	base, other := strings.CutSuffix(login, "."+counter.Other)
	name, err := keyspace.Parse(base)
	if err == nil && other {
		name.Tenant = counter.Other
	}
	return name, err
}

func (agg *Aggregator) lookup(login string) *namespaceState {
	name, err := ParseLogin(login)
	a := agg.apps[name.AppName()]
	switch {
	case err != nil || a == nil:
		return nil
	case name.Tenant == "":
		return &a.whole
	}
	return agg.namespaces[a.counters.Known(name.Tenant)]
}

// Snapshots returns those of each login that this process has seen.
func (agg *Aggregator) Snapshots(logins []string) map[string]*Snapshot {
	agg.lockCaughtUp()
	defer agg.mu.Unlock()
	all := make(map[string]*Snapshot, len(logins))
	for _, login := range logins {
		if ns := agg.lookup(login); ns != nil {
			all[login] = new(Snapshot)
			ns.read(all[login])
		}
	}
	return all
}

// Uncounted reports whether a login may have keys that this process has no snapshot
// for: its app has never been counted, or it is past counter.MaxTenants.
func (agg *Aggregator) Uncounted(login string) bool {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	name, _ := keyspace.Parse(login)
	a := agg.apps[name.AppName()]
	if a == nil {
		return false
	}
	counted, accounts := a.counters.Counted()
	crowded := a.counters.Tenants() >= counter.MaxTenants || a.counters.Known(counter.Other).Keys.Load() > 0
	return (accounts && counted.IsZero()) || (crowded && agg.lookup(login) == nil)
}

// A Detail is a namespace's last few minutes.
type Detail struct {
	History History `json:"history"`
	Since   int64   `json:"since"` // the second from which History is whole

	Keys     []Frequent `json:"keys,omitempty"`
	Commands []Frequent `json:"commands,omitempty"`
	Refusals []Frequent `json:"refusals,omitempty"`
	Failures []Frequent `json:"failures,omitempty"`

	Rules []counter.RuleKeys `json:"rules,omitempty"`
}

// Detail returns nil for a login that this process has not seen. A tenant that has
// no detail gets one, from now on.
func (agg *Aggregator) Detail(login string) *Detail {
	agg.lockCaughtUp()
	defer agg.mu.Unlock()
	ns := agg.lookup(login)
	if ns == nil {
		return nil
	}
	if ns.detail == nil {
		agg.assignDetails([]candidate{{ns, float32(math.Inf(1))}})
	}
	d := ns.detail
	d.asked = agg.second
	counters := cmp.Or(ns.counters, ns.app.counters.Known(""))
	return &Detail{
		History: slices.Clone(d.history), Since: d.since, Rules: counters.ByRule(),
		Keys: d.keys.frequent(d.seconds), Commands: d.commands.frequent(d.seconds),
		Refusals: d.refusals.frequent(d.seconds), Failures: d.failures.frequent(d.seconds),
	}
}

// History returns the sum of some apps' histories.
func (agg *Aggregator) History(apps []string) (sum History) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	for _, login := range apps {
		if ns := agg.lookup(login); ns != nil && ns.detail != nil {
			sum = sum.Add(ns.detail.history)
		}
	}
	return sum
}

// MissingCommands returns the commands that clients have sent in the last hour, and their backends lack.
func (agg *Aggregator) MissingCommands() (all []MissingCommand) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	for _, a := range agg.apps {
		for _, missing := range a.missing {
			all = append(all, *missing)
		}
	}
	return all
}

// Second returns the second that is under way, up to which histories are whole.
func (agg *Aggregator) Second() int64 {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	return agg.second
}
