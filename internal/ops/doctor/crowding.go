package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// Below these, nothing crowds anything.
const (
	crowdingBytes = 1 << 20
	crowdingKeys  = 1000
)

// An owner is an app or a tenant, or outside the scheme a first segment.
type owner struct {
	contents

	name   string
	inside bool
}

// owners returns the apps and what stands in for them, the largest first.
func (a *audit) owners() []*owner {
	byName := map[string]*owner{}
	for _, p := range a.census.prefixes {
		name := p.Namespace
		if first, _, closed := strings.Cut(p.Pattern, ":"); name == "" && closed {
			name = first + ":*" + inDatabase(p.DB)
		} else if name == "" {
			name = p.Pattern + inDatabase(p.DB)
		}
		if p.Class == Records {
			continue
		}
		if byName[name] == nil {
			byName[name] = &owner{name: name, inside: p.Namespace != ""}
		}
		byName[name].take(p)
	}
	return slices.SortedFunc(maps.Values(byName), largestFirst)
}

func largestFirst(x, y *owner) int {
	return cmp.Or(cmp.Compare(y.weight(), x.weight()), strings.Compare(x.name, y.name))
}

// crowds reports whether the first of some owners has more than half of a total,
// and four times what the others have on average.
func crowds(owners []*owner, total Tally) bool {
	if len(owners) < 2 {
		return false
	}
	top := owners[0]
	rest := total.weight() - top.weight()
	large := top.Bytes >= crowdingBytes || (top.Bytes == 0 && top.Keys >= crowdingKeys)
	return large && top.weight() > rest && top.weight() >= 4*rest/int64(len(owners)-1)
}

func (a *audit) noisyNamespaces() (findings []Finding) {
	apps := a.owners()
	var total Tally
	for _, o := range apps {
		total.add(o.Tally)
	}
	if crowds(apps, total) {
		if app := a.apps[apps[0].name]; app == nil || app.Limits.Memory == 0 {
			findings = a.noisyApp(apps, total)
		}
	}
	tenants, totals := a.tenants()
	for _, o := range apps {
		if all := tenants[o.name]; len(findings) < listed && crowds(all, totals[o.name]) {
			tenant := strings.TrimPrefix(all[0].name, o.name+".")
			if app := a.apps[o.name]; app == nil || app.Tenants == nil || app.AllLimits().Of(tenant).Memory == 0 {
				findings = append(findings, a.noisyTenant(o.name, tenant, all, totals[o.name])...)
			}
		}
	}
	return findings
}

// tenants returns each app's largest tenants in order, and the total of them all.
func (a *audit) tenants() (map[string][]*owner, map[string]Tally) {
	tenants, totals := map[string][]*owner{}, map[string]Tally{}
	for login, tally := range a.census.tenants {
		parts := strings.SplitN(login, ".", 3)
		app := parts[0] + "." + parts[1]
		tenants[app] = append(tenants[app], &owner{name: login, inside: true, contents: contents{Tally: *tally}})
	}
	for _, all := range tenants {
		slices.SortFunc(all, largestFirst)
	}
	for _, p := range a.census.prefixes {
		if _, mark, _ := p.parts(); mark == "t" {
			total := totals[p.Namespace]
			total.add(p.Tally)
			totals[p.Namespace] = total
		}
	}
	return tenants, totals
}

// crowding starts the finding. It is only information while there is room for all.
func (a *audit) crowding(owners []*owner, total Tally, of string) (d draft, room int64) {
	top := owners[0]
	d = draft{id: "noisy-namespace", severity: Info, title: top.name + " crowds the rest"}
	d.fact("%s has %s, which is %s of %s. The next is %s, with %s.", top.name, top.describe(), units.Percent(top.weight(), total.weight()), of, owners[1].name, owners[1].describe())
	for _, n := range a.nodes {
		used, most := n.info.Int("used_memory"), n.maxmemory()
		if most <= 0 || 4*used >= most {
			d.raise(Warning)
		}
		if lost := n.info.Int("evicted_keys") + n.refusedForMemory(); most > 0 && 10*used >= 8*most && lost > 0 {
			d.raise(Critical)
			d.fact("%sMemory is %s full. Redis has evicted %s and refused %s, without regard to whose they were.", a.on(n),
				units.Percent(min(used, most), most), units.Count(n.info.Int("evicted_keys"), "key"), units.Count(n.refusedForMemory(), "write"))
		}
		if most <= 0 {
			most = n.suggestedMemory()
		}
		room += most
	}
	if d.severity != Critical {
		d.fact("When memory fills, the others lose their keys or their writes to it.")
	}
	return d, room
}

// limits returns those for an owner, in the words of sublet.yaml. They never evict
// what has no TTL.
func (o *owner) limits(bytes int64) string {
	eviction := settings.Volatile
	if o.lacksTTLs() {
		eviction = settings.NoEviction
	}
	bytes = max(bytes, (o.Bytes-o.ExpiringBytes)/4*5) // Under less, it could not write at all.
	return fmt.Sprintf("{memory: %s, eviction: %s}", confSize(bytes), eviction)
}

func (a *audit) noisyApp(apps []*owner, total Tally) []Finding {
	d, room := a.crowding(apps, total, "all the data")
	login := apps[0].name
	if !apps[0].inside {
		login = a.vacant("legacy").String()
	}
	d.say("Redis has no limit for a prefix. Give it a server of its own, or put it behind the gateway and add to apps in sublet.yaml:")
	d.show("%s: {limits: %s}", login, apps[0].limits(room/2))
	return d.finding()
}

func (a *audit) noisyTenant(app, tenant string, tenants []*owner, total Tally) []Finding {
	d, room := a.crowding(tenants, total, "what the app's tenants have")
	d.say("Redis has no limit for a prefix. Put the app behind the gateway, and add to apps in sublet.yaml:")
	d.show("%s: {tenants: {overrides: {%q: {limits: %s}}}}", app, tenant, tenants[0].limits(room/4))
	return d.finding()
}
