package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/glob"
)

// A usage is some keys, as serve counts them.
type usage struct {
	share.Claim

	keys, expiring int64
}

func (h usage) plus(other usage) usage {
	return usage{h.Add(other.Claim), h.keys + other.keys, h.expiring + other.expiring}
}

func (h usage) minus(other usage) usage {
	return h.plus(usage{share.Claim{Size: -other.Size, Fixed: -other.Fixed}, -other.keys, -other.expiring})
}

// A usageByOwner is by app or tenant. The zero name has the keys of no app.
type usageByOwner map[keyspace.Name]usage

func (h usageByOwner) add(owner keyspace.Name, more usage) { h[owner] = h[owner].plus(more) }

func (h usageByOwner) addAll(other usageByOwner) {
	for owner, more := range other {
		h.add(owner, more)
	}
}

func (h usageByOwner) total() (sum usage) {
	for _, held := range h {
		sum = sum.plus(held)
	}
	return sum
}

// An arrival is how keys get to a backend.
type arrival uint8

const (
	copied arrival = iota
	// renamed keys are on the server already.
	renamed
	// moved keys have been living within the same limits elsewhere.
	moved
)

// A load is the keys that a backend is about to get.
type load struct {
	*backend

	n       *Namespace
	arrival arrival
	guard   *memoryGuard
	parts   map[string]*serverLoad // by address
	// apps are those whose keys serve accounts for here, and whether each lives here.
	apps map[keyspace.Name]bool
	// arriving, if set, does not live here yet, but is judged as if it did.
	arriving  *keySet
	highestDB int
}

// A serverLoad is the load of one primary.
type serverLoad struct {
	*serverMemory

	// coming has every namespace that gets keys, or has got all of them already.
	coming usageByOwner
	// leaving are the keys that are renamed, under their old names. shifted are those from another database.
	leaving usageByOwner
	shifted usage
	// largest and spurt are the most of any one key.
	largest, resizeBytes int64
	// held is what the apps have now, once they have been measured.
	held usageByOwner
	peak int64
}

func (n *Namespace) newLoad(b *backend, how arrival, w *memoryGuard) (*load, error) {
	l := &load{backend: b, n: n, arrival: how, guard: w, parts: map[string]*serverLoad{}, apps: map[keyspace.Name]bool{}}
	if how == moved {
		l.arriving = n.keySet()
	}
	for _, name := range n.settings.Directory.Apps() {
		app := Namespace{name: name, policy: n.settings.Directory.Policy(name), view: n.view}
		for _, member := range app.family() {
			last := n.view.Moves[member]
			if l.hosts(member) || last.From == b.name || last.To == b.name || name == n.name.AppName() {
				l.apps[name] = l.hosts(name)
			}
		}
	}
	for _, primary := range b.Servers().Primaries {
		p := &serverLoad{serverMemory: newServerMemory("backend "+b.name, b.Client, primary.Address), coming: usageByOwner{}, leaving: usageByOwner{}, held: usageByOwner{}}
		if err := p.read(); err != nil {
			return nil, err
		}
		l.parts[primary.Address] = p
	}
	return l, nil
}

func (l *load) hosts(owner keyspace.Name) bool {
	return (l.arriving != nil && l.arriving.covers(owner)) || l.n.livesOn(owner, l.backend)
}

func (l *load) partOf(stored string) *serverLoad {
	if p := l.parts[l.Owner(stored)]; p != nil {
		return p
	}
	return l.parts[l.addresses()[0]] // The Cluster has changed since. The guard sees what follows.
}

func (l *load) addresses() []string {
	return slices.Sorted(maps.Keys(l.parts))
}

// ownerOf returns whose a stored key is, and its name there.
func (l *load) ownerOf(stored string) (owner keyspace.Name, key string) {
	owners := keyspace.Owners([]byte(stored), l.n.settings.Directory.Spelling)
	if len(owners) == 0 {
		return keyspace.Name{}, ""
	}
	if _, known := l.apps[owners[0]]; !known {
		return keyspace.Name{}, ""
	}
	policy := l.n.settings.Directory.Policy(owners[0])
	stem, _, rest, _ := keyspace.Split([]byte(stored))
	tenant, name, ok := policy.Layout(l.Servers().Cluster).Cut(policy.Spelling(), stem, rest, policy.Tenanted())
	if !ok {
		return keyspace.Name{}, ""
	}
	owner = owners[0]
	owner.Tenant = string(tenant)
	return owner, string(name)
}

// weigh returns whose a key is under a stored name, and what serve counts for it.
func (l *load) weigh(p *serverLoad, stored string, size int64, expires bool) (keyspace.Name, usage) {
	h := usage{Claim: share.Claim{Size: size + share.KeyOverhead}, keys: 1}
	if expires {
		h.expiring = 1
		h.Size += share.TTLOverhead(p.fields)
	}
	owner, key := l.ownerOf(stored)
	if owner == (keyspace.Name{}) {
		return owner, h
	}
	app := l.n.settings.Directory.Policy(owner).Limits()
	limits := app.Of(owner.Tenant)
	eviction := cmp.Or(limits.Eviction, settings.EvictionLike(p.Policy))
	kept := slices.ContainsFunc(limits.Keep, func(pattern string) bool { return glob.Match(pattern, key) })
	if kept || eviction == settings.NoEviction || (eviction == settings.Volatile && !expires) || !l.hosts(owner) {
		h.Fixed = h.Size
	}
	return owner, h
}

// lengthening returns the most that a key grows by with another name. Allocators round up.
func lengthening(name, stored string) int64 {
	unit := 16
	if len(stored) > 128 {
		unit = len(stored) / 4
	}
	return int64((max(len(stored)-len(name), 0) + unit - 1) / unit * unit)
}

// add takes a key that will have a stored name here.
func (l *load) add(it *keyInfo, stored string, size int64) {
	_, db, _, _ := keyspace.Split([]byte(stored))
	l.highestDB = max(l.highestDB, db)
	p := l.partOf(stored)
	p.coming.add(l.weigh(p, stored, size, it.deadline != 0))
	p.largest = max(p.largest, size)
	p.resizeBytes = max(p.resizeBytes, it.resizeBytes())
}

// have takes a key of the job that is here already, and for a move counts against what is added.
func (l *load) have(it *keyInfo, stored string) {
	p := l.partOf(stored)
	owner, h := l.weigh(p, stored, it.size, it.deadline != 0)
	if l.arrival != moved {
		h = usage{}
	}
	p.coming[owner] = p.coming[owner].minus(h)
}

// vacate takes a key that loses its old name, in a database of the server.
func (l *load) vacate(it *keyInfo, db int) {
	p := l.partOf(it.name)
	owner, h := l.weigh(p, it.name, it.size, it.deadline != 0)
	if db != 0 {
		owner = keyspace.Name{}
		p.shifted = p.shifted.plus(h)
	}
	p.leaving.add(owner, h)
}

// measure finds what the apps hold, of the keys that match a pattern.
func (l *load) measure(ctx context.Context, pattern string) error {
	s, err := backendEndpoint("backend "+l.name, l.Client, l.guard)
	if err != nil {
		return err
	}
	return scanOnce(l.Client, pattern, l.guard, func(names []string) error {
		var pairs []pair
		for _, name := range names {
			if owner, _ := l.ownerOf(name); owner != (keyspace.Name{}) {
				pairs = append(pairs, pair{from: name})
			}
		}
		items, err := s.inspect(pairs)
		for _, it := range slices.DeleteFunc(items, (*keyInfo).gone) {
			p := l.partOf(it.name)
			p.held.add(l.weigh(p, it.name, it.size, it.deadline != 0))
		}
		return cmp.Or(err, context.Cause(ctx))
	})
}
