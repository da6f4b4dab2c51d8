package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// check refuses a load by which a server would evict or refuse, or serve would. It
// measures the apps only if the figures of INFO do not settle that.
func (l *load) check(ctx context.Context) error {
	if err := l.checkDatabases(); err != nil {
		return err
	}
	var fed, crowded []*serverLoad
	for _, address := range l.addresses() {
		p := l.parts[address]
		if len(p.coming) == 0 {
			continue
		}
		for owner, h := range p.coming { // More may be here than the source's figures said would come.
			p.coming[owner] = usage{share.Claim{Size: max(h.Size, 0), Fixed: max(h.Fixed, 0)}, max(h.keys, 0), max(h.expiring, 0)}
		}
		if err := cmp.Or(p.read(), l.checkServer(p)); err != nil {
			return err
		}
		fed = append(fed, p)
		if p.MaxMemory > 0 && p.peak > l.safeFill(p) {
			crowded = append(crowded, p)
		}
	}
	pattern, limits := "*", l.n.policy.Limits()
	switch {
	case len(crowded) > 0:
	case len(fed) > 0 && limits.BoundsMemory():
		pattern = l.n.policy.Space(l.n.name.AppName(), l.Servers().Cluster).Everything()
	default:
		return nil
	}
	if err := l.measure(ctx, pattern); err != nil {
		return fmt.Errorf("measure what the apps hold: %w", err)
	}
	err := l.checkLimits()
	for _, p := range crowded {
		err = cmp.Or(err, l.checkShares(p))
	}
	return err
}

// growth returns what the server's keys grow by.
func (p *serverLoad) growth() int64 {
	const bucket = 8 // A database's tables shrink only once they are nearly empty.
	return p.coming.total().Size - p.leaving.total().Size + bucket*(p.shifted.keys+p.shifted.expiring)
}

// newTables returns the size of the tables that the server makes for the keys.
func (l *load) newTables(p *serverLoad) int64 {
	added := p.coming.total()
	if l.arrival == renamed {
		added = p.shifted
	}
	return p.tables(added.keys, added.expiring)
}

// need returns the most that the server may be asked for while the keys come.
func (l *load) need(p *serverLoad) int64 {
	if l.arrival == renamed {
		return p.growth() + l.newTables(p) + l.guard.unspent
	}
	all := p.coming.total()
	if all.Size == 0 {
		return 0
	}
	return all.Size + l.newTables(p) + p.resizeBytes + inFlight*min(p.largest, largeKey) + 2*p.reserve()
}

// checkServer keeps a server clear of its own maxmemory.
func (l *load) checkServer(p *serverLoad) error {
	need := l.need(p)
	p.peak = p.Used + max(need, p.reserve())
	most := cmp.Or(p.MaxMemory, p.fields.Int("total_system_memory"))
	free := max(most-p.Used, 0)
	switch {
	case most == 0 || need <= free:
		return nil
	case l.arrival != renamed:
		enough := p.peak
		for share.ServerMarks(enough).Soft < p.peak {
			enough += enough / 64
		}
		return noRoom("%s has no room: the keys need about %s on %s, which has %s free of %s. Raise its maxmemory to about %s",
			p.label, units.Bytes(need), p.address, units.Bytes(free), units.Bytes(most), units.Bytes(enough))
	case p.evicts():
		return noRoom("%s would evict: the keys' new names and tables need up to %s on %s, which has %s free. "+
			"Raise its maxmemory by that much", p.label, units.Bytes(need), p.address, units.Bytes(free))
	}
	return nil
}

// safeFill returns how far a server may be filled without regard to who holds what:
// to the soft mark, but for the other apps' floors and the margin of an app's tenants.
func (l *load) safeFill(p *serverLoad) int64 {
	apps := int64(len(l.apps))
	idle := share.Server{MaxMemory: p.MaxMemory}
	return share.PoolMarks(idle.Marks().Soft - (apps-1)*idle.Floor(int(apps))).Soft
}

// after returns what the namespaces hold once the keys have come.
func (p *serverLoad) after() usageByOwner {
	after := maps.Clone(p.held)
	after.addAll(p.coming)
	for owner, h := range p.leaving {
		after[owner] = after[owner].minus(h)
	}
	delete(after, keyspace.Name{})
	return after
}

// claims returns one app's part of some holdings.
func (l *load) claims(name keyspace.Name, held usageByOwner) share.App {
	limits := l.n.settings.Directory.Policy(name).Limits()
	app := share.App{Own: held[name].Claim, Limit: limits.Limits.Memory, Absent: !l.apps[name]}
	var tenants []share.Claim
	for owner, h := range held {
		if owner.Tenant != "" && owner.AppName() == name {
			tenants = append(tenants, h.Claim)
			app.Tenants = app.Tenants.Add(h.Claim)
		}
	}
	if limits.Tenanted {
		app.Each = func() []share.Claim { return tenants }
	}
	return app
}

func ceilingOf(owner keyspace.Name, c share.Ceilings) int64 {
	if owner.Tenant == "" {
		return c.Own
	}
	return c.Tenant
}

func sortedNames[T any](byName map[keyspace.Name]T) []keyspace.Name {
	return slices.SortedFunc(maps.Keys(byName), func(a, b keyspace.Name) int { return strings.Compare(a.String(), b.String()) })
}

// checkLimits holds the namespaces that get keys, and their app, to their limits. Those span a Cluster.
func (l *load) checkLimits() error {
	after, coming := usageByOwner{}, usageByOwner{}
	for _, p := range l.parts {
		after.addAll(p.after())
		coming.addAll(p.coming)
	}
	delete(coming, keyspace.Name{})
	// What is in use at its limit is a little above it at times, and must be able to move.
	allowed := func(limit int64, travels bool) int64 {
		if l.arrival == moved && travels {
			return limit + limit/8
		}
		return limit
	}
	limits, app := l.n.policy.Limits(), l.n.name.AppName()
	for _, owner := range sortedNames(coming) {
		if most := limits.Of(owner.Tenant).Memory; most > 0 && after[owner].Size > allowed(most, true) {
			return pastLimit("%s would hold %s, which is past its memory limit of %s: raise that first",
				owner, units.Bytes(after[owner].Size), units.Bytes(most))
		}
	}
	if limits.Pool() == 0 {
		return nil
	}
	claims, pool := l.claims(app, after), allowed(limits.Pool(), l.n.name == app)
	ceilings := claims.Within(pool)
	for owner, h := range after {
		if owner.AppName() == app && (h.Size > ceilingOf(owner, ceilings) || claims.Total().Size > pool) {
			return pastLimit("%s would hold %s with its tenants, which is too near or past its memory limit of %s, since they give way at %s: raise that first",
				app, units.Bytes(claims.Total().Size), units.Bytes(limits.Pool()), units.Bytes(share.PoolMarks(limits.Pool()).Soft))
		}
	}
	return nil
}

// An excess is how far serve would find a namespace over what it may hold.
type excess struct {
	// evicted bytes go. For refused ones it gets no more writes.
	evicted, refused int64
}

// excesses divides a server as serve does.
func (l *load) excesses(info share.Info, held usageByOwner) map[keyspace.Name]excess {
	all, names := held.total(), sortedNames(l.apps)
	server := info.Beside(share.Held{Bytes: all.Size, Keys: all.keys, Expiring: all.expiring})
	apps := make([]share.App, len(names))
	for i, name := range names {
		apps[i] = l.claims(name, held)
	}
	allotments, over := server.Divide(apps), map[keyspace.Name]excess{}
	for owner, h := range held {
		i := slices.Index(names, owner.AppName())
		allotment := allotments[i]
		ceiling := ceilingOf(owner, allotment.Ceilings)
		e := excess{evicted: max(h.Size-max(ceiling, h.Fixed), 0)}
		if h.Fixed > 0 && l.hosts(owner) {
			e.refused = max(h.Fixed-min(ceiling, ceilingOf(owner, allotment.Fixed)), apps[i].Total().Fixed-allotment.FixedTotal, 0)
		}
		over[owner] = e
	}
	return over
}

// checkShares refuses what would put a namespace over its share of a server. A neighbour that is over it anyway may get no worse.
func (l *load) checkShares(p *serverLoad) error {
	coming, leaving, info := p.coming.total(), p.leaving.total(), p.Info
	// A new table replaces one of half its size, and the new keys' figures have their own part of it.
	info.Used += p.growth() + max(l.newTables(p)/2-share.KeyOverhead*coming.keys, 0)
	info.Keys += coming.keys - leaving.keys
	info.Expiring += coming.expiring - leaving.expiring
	held := p.after()
	before, after := l.excesses(p.Info, p.held), l.excesses(info, held)
	for _, owner := range sortedNames(after) {
		was, is := before[owner], after[owner]
		if _, fed := p.coming[owner]; fed {
			was = excess{}
		}
		var outcome string
		switch {
		case is.evicted > was.evicted:
			outcome = "evict " + units.Bytes(is.evicted) + " of them"
		case is.refused > was.refused && l.arrival != renamed: // Renaming is the one way in for keys that fill their server.
			outcome = "refuse its writes until " + units.Bytes(is.refused) + " are gone"
		default:
			continue
		}
		return noRoom("%s has no room within its shares: %s would be filled to %s of %s, where the keys of %s take %s, and `sublet serve` would %s. "+
			"Raise its maxmemory to about %s", p.label, p.address, units.Bytes(info.Used), units.Bytes(info.MaxMemory), owner,
			units.Bytes(held[owner].Size), outcome, units.Bytes(l.enough(info, held)))
	}
	return nil
}

// enough returns a maxmemory at which no namespace is over its share.
func (l *load) enough(info share.Info, held usageByOwner) int64 {
	for range 200 {
		info.MaxMemory += info.MaxMemory/32 + 1
		over := slices.Collect(maps.Values(l.excesses(info, held)))
		if !slices.ContainsFunc(over, func(e excess) bool { return e != excess{} }) {
			break
		}
	}
	return info.MaxMemory
}
