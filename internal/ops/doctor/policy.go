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

// fewKeys is too few to tell what a server is used for.
const fewKeys = 10

// contents are what a policy must fit.
type contents struct {
	Tally

	sampled  bool
	queues   int64
	examples []string
}

func (c *contents) take(p *Prefix) {
	c.add(p.Tally)
	c.sampled = c.sampled || p.Sampled
	c.queues += p.Queues
	if p.Queue != "" && len(c.examples) < 3 {
		c.examples = append(c.examples, p.Queue)
	}
}

// expiringShare is the part of the data that a volatile policy may evict.
func (t *Tally) expiringShare() float64 {
	if t.Bytes > 0 {
		return float64(t.ExpiringBytes) / float64(t.Bytes)
	}
	return float64(t.Expiring) / float64(max(t.Keys, 1))
}

func (c *contents) isCache() bool {
	return c.Keys >= fewKeys && 10*c.Expiring >= 8*c.Keys && c.expiringShare() >= 0.5
}

func (c *contents) lacksTTLs() bool { return c.Keys > 0 && c.expiringShare() < 0.1 }

func (c *contents) describeTTLs() string {
	text := fmt.Sprintf("%s of %s have a TTL", units.Number(c.Expiring), units.Count(c.Keys, "key"))
	if c.sampled {
		text = "By a sample, " + text
	}
	if c.Bytes > 0 && c.Expiring > 0 {
		text += fmt.Sprintf(", and they hold %s of the data", units.Percent(c.ExpiringBytes, c.Bytes))
	}
	return text + "."
}

// contents returns all the data, and the part of it whose eviction no gateway sees to.
func (a *audit) contents() (all, unmanaged contents) {
	prefixes := a.census.sorted()
	// Where a gateway is at work but its config is not at hand, its apps get the benefit of the doubt.
	trusted := len(a.apps) == 0 && a.hasRecords()
	for _, p := range prefixes {
		if p.Class != Records {
			all.take(p)
		}
		if p.Class == Outside || (p.Class == Inside && !trusted && !a.statesPolicy(p.Namespace)) {
			unmanaged.take(p)
		}
	}
	if len(a.census.prefixes) == 0 || a.blindToTTLs {
		all.Tally = Tally{}
		for _, n := range a.nodes {
			for _, listed := range n.databases {
				if listed.Expiring >= 0 {
					all.add(listed)
				}
			}
		}
		unmanaged.Tally = all.Tally
	}
	return all, unmanaged
}

func (a *audit) evictionPolicy() (findings []Finding) {
	all, unmanaged := a.contents()
	byPolicy := map[string][]*node{}
	for _, n := range a.nodes {
		byPolicy[n.policy()] = append(byPolicy[n.policy()], n)
	}
	for _, policy := range slices.Sorted(maps.Keys(byPolicy)) {
		d, nodes := draft{id: "eviction-policy", severity: Warning}, byPolicy[policy]
		a.describePolicy(&d, nodes)
		switch kind := settings.EvictionLike(policy); {
		case policy == "":
			a.note("The server does not give its maxmemory-policy, so that was not checked.")
			continue
		case kind == settings.AllKeys && all.queues > 0:
			a.queuesUnderAllKeys(&d, nodes, &all)
			if unmanaged.queues == 0 { // The gateway keeps Redis from evicting, for as long as it can.
				d.severity = Warning
			}
		case kind == settings.Volatile && (unmanaged.Keys >= fewKeys || unmanaged.Bytes >= crowdingBytes) && all.lacksTTLs():
			a.volatileWithoutTTLs(&d, nodes, &all)
		case kind == settings.NoEviction && (len(a.cachingApps()) > 0 || (unmanaged.isCache() && !all.lacksTTLs() && !a.Private)):
			a.cacheUnderNoEviction(&d, nodes, &unmanaged)
		default:
			continue
		}
		findings = append(findings, d.finding()...)
	}
	return findings
}

// describePolicy leaves a finding as a warning only while no policy is in force.
func (a *audit) describePolicy(d *draft, nodes []*node) {
	for _, n := range nodes {
		text := a.on(n) + "maxmemory-policy is " + n.policy()
		if most := n.maxmemory(); most > 0 {
			text += fmt.Sprintf(", and memory is %s full", units.Percent(min(n.info.Int("used_memory"), most), most))
		}
		if evicted := n.info.Int("evicted_keys"); evicted > 0 {
			text += "; Redis has evicted " + units.Count(evicted, "key")
		}
		if refused := n.refusedForMemory(); refused > 0 {
			text += "; it has refused " + units.Count(refused, "write")
		}
		d.fact("%s.", text)
		if n.maxmemory() != 0 {
			d.raise(Critical)
		}
	}
}

func (a *audit) queuesUnderAllKeys(d *draft, nodes []*node, all *contents) {
	d.title = "Queues can be evicted"
	d.fact("With no TTL, and shaped like a queue: %s, such as %s.", units.Count(all.queues, "key"), strings.Join(all.examples, ", "))
	d.fact("When memory fills, Redis drops whole queues to make room, and tells no one.")
	if all.lacksTTLs() {
		d.say("Hardly any key has a TTL, so none is safe to evict. Writes will fail when memory is full.")
		a.set(d, nodes, "maxmemory-policy", string(settings.NoEviction))
		return
	}
	d.say("Evict only the keys that have a TTL.")
	a.set(d, nodes, "maxmemory-policy", string(settings.Volatile))
}

func (a *audit) volatileWithoutTTLs(d *draft, nodes []*node, all *contents) {
	d.title = "The eviction policy has almost nothing to evict"
	d.fact("%s", all.describeTTLs())
	d.fact("A volatile policy evicts only keys with a TTL. When memory fills, those go at once, and then every app's writes fail.")
	if all.queues > 0 {
		d.say("There are queues here, such as %s, so let nothing be evicted. Or give the cached keys TTLs.", all.examples[0])
		a.set(d, nodes, "maxmemory-policy", string(settings.NoEviction))
		return
	}
	d.say("Only if every key here can be rebuilt. If not, give the cached keys TTLs, or choose noeviction.")
	a.set(d, nodes, "maxmemory-policy", string(settings.AllKeys))
}

func (a *audit) cacheUnderNoEviction(d *draft, nodes []*node, unmanaged *contents) {
	d.title = "A cache cannot evict"
	if apps := a.cachingApps(); len(apps) > 0 {
		d.severity = Warning // The gateway's fair shares keep the harm to the app itself.
		d.say("Let the gateway evict the keys that have a TTL; or state noeviction, if they must stay. Add to apps in sublet.yaml:")
		for _, app := range apps {
			d.fact("%s states no eviction. %s", app.name, app.describeTTLs())
			d.show("%s: {limits: {eviction: %s}}", app.name, settings.Volatile)
		}
		d.fact("When memory fills, its writes fail, though its own data could make room.")
		return
	}
	d.fact("%s", unmanaged.describeTTLs())
	d.fact("When memory fills, every app's writes fail, though this data could make room.")
	d.say("Evict the coldest keys that have a TTL. Sessions and locks that have one may then go early.")
	a.set(d, nodes, "maxmemory-policy", string(settings.Volatile))
}

// cachingApps returns the gateway's apps that hold a cache, and state no policy.
func (a *audit) cachingApps() (apps []*owner) {
	for _, o := range a.owners() {
		if a.apps[o.name] != nil && !a.statesPolicy(o.name) && o.isCache() {
			apps = append(apps, o)
		}
	}
	return apps
}

func (a *audit) statesPolicy(login string) bool {
	app := a.apps[login]
	return app != nil && cmp.Or(app.Limits.Eviction, app.AllLimits().Tenants.Eviction) != ""
}
