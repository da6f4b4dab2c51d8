package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers/placement"
)

// An OldCopy is a copy of the namespace on a backend where it does not live.
type OldCopy struct {
	Backend string `json:"backend"`
	Contents
	// Only means that the namespace has no keys where it lives.
	Only bool `json:"only_copy"`
	// Spared are tenants that have had a backend of their own, and that the config now has with the app.
	Spared []string `json:"spared,omitempty"`

	on       *backend
	renaming renaming
	records  map[keyspace.Name]placement.Record
}

// FindOldCopy measures the copy on a backend, or for "" the one that the last move left.
// It fails unless the records agree that the namespace lives elsewhere.
func (n *Namespace) FindOldCopy(ctx context.Context, backend string) (r *OldCopy, err error) {
	if last := n.Last(); backend == "" {
		backend = last.From
		if last.State == placement.Stayed {
			backend = last.To
		}
		if last.From == last.To {
			return nil, fmt.Errorf("no record says which backend %s has left: name it with --from", n.name)
		}
	}
	r = &OldCopy{Backend: backend, records: n.view.Moves}
	if r.on, err = n.backend(backend); err != nil {
		return nil, err
	}
	if err := n.hasLeft(r.on); err != nil {
		return nil, err
	}
	r.renaming = n.asOn(r.on)
	if n.name.Tenant == "" {
		r.Spared = n.leftOut(r.on)
		maps.DeleteFunc(r.renaming.apart, func(tenant string, _ bool) bool { return n.copiedInVain(tenant, r.on) })
	}
	for _, tenant := range r.Spared {
		r.renaming.apart[tenant] = true
	}
	r.Contents, err = n.measure(ctx, r.on, r.renaming, nil, func(*keyInfo) {})
	if err != nil || r.Keys == 0 {
		return r, err
	}
	elsewhere, err := n.isOn(ctx, n.backends[n.Home()])
	r.Only = !elsewhere
	return r, err
}

// copiedInVain reports whether the app's last move took a tenant along to a backend, was rolled back, and the tenant is still at its source.
func (n *Namespace) copiedInVain(tenant string, b *backend) bool {
	last := n.Last()
	home, err := n.backend(n.homeOf(n.tenant(tenant)))
	return last.State == placement.Stayed && last.To == b.name && !slices.Contains(strings.Fields(last.Staying), tenant) &&
		n.view.Moves[n.tenant(tenant)].Number == 0 && err == nil && home.name == last.From
}

// leftOut returns the tenants that seem to be with the app, though only the config says so:
// a move did not take them along, or a gateway has served them from a backend since.
func (n *Namespace) leftOut(b *backend) []string {
	app := n.name.AppName()
	tenants := strings.Fields(n.view.Moves[app].Staying + " " + b.records.Moves[app].Staying)
	for name, number := range b.records.Placed {
		if name.AppName() == app && number >= b.records.Moves[app].Number {
			tenants = append(tenants, name.Tenant)
		}
	}
	slices.Sort(tenants)
	return slices.DeleteFunc(slices.Compact(tenants), func(tenant string) bool {
		return n.view.Moves[n.tenant(tenant)].Number > 0 || n.settings.Directory.Configured(n.tenant(tenant)) != ""
	})
}

func (n *Namespace) hasLeft(b *backend) error {
	if err := n.undisturbed(); err != nil {
		return err
	}
	if last := n.Last(); last.Number > 0 && !last.Settled() {
		return unsettled(n.name, last)
	}
	home, err := n.backend(n.Home())
	switch {
	case err != nil:
		return err
	case home == b || home.is(b.ids):
		return fmt.Errorf("%s lives on %s", n.name, b.name)
	}
	decider := n.name
	if n.Own() == "" && n.view.Moves[n.name.AppName()].Number > 0 {
		decider = n.name.AppName()
	}
	witnessed := slices.ContainsFunc(n.family(), func(name keyspace.Name) bool {
		return n.related(name) && b.records.Moves[name].Settled()
	})
	// A config may be stale or ahead of a move, so a record must name the home.
	r := n.view.Moves[decider]
	if !witnessed || r.Backend() != home.name || home.records.Moves[decider] != r || slices.Contains(n.leftOut(b), n.name.Tenant) {
		return fmt.Errorf("the records on %[2]s and %[3]s do not both say that %[1]s has left %[2]s. "+
			"If its data is on %[3]s, say so with `sublet move %[1]s --to %[3]s --settle`", n.name, b.name, home.name)
	}
	return nil
}

var errRecordsChanged = errors.New("a move in the app has begun since")

// keepFromMovers makes a backend's client fail once a move that is later than the known
// ones has begun there. Such a move leaves its record, and then cuts this process off.
func (n *Namespace) keepFromMovers(b *backend, known map[keyspace.Name]placement.Record) error {
	b.Close()
	b.Connected = func() error {
		records, err := placement.Read(placement.Through(b.Client))
		if err != nil {
			return err
		}
		for name, record := range records.Moves {
			if name.AppName() == n.name.AppName() && record.Number > known[name].Number {
				return errRecordsChanged
			}
		}
		return nil
	}
	return b.Refresh()
}

func (b *backend) batch() *batch {
	return (&endpoint{label: "backend " + b.name, sender: b.Client}).batch()
}

const maxSweeps = 8

// sweep is a scan for a visit that counts its deletes. A scan misses keys whose slot migrates
// meanwhile, so on a Cluster it goes round until nothing more is deleted.
func sweep(b *backend, pattern string, deleted func() int, visit func(names []string) error) error {
	for range maxSweeps {
		before := deleted()
		if err := b.Scan(pattern, fullStep, visit); err != nil || deleted() == before || !b.Servers().Cluster {
			return err
		}
	}
	return errors.New("keys keep appearing: stop whatever writes there round the gateway, or let a resharding end")
}

// Delete removes an old copy, and returns how many keys that was.
func (n *Namespace) Delete(ctx context.Context, r *OldCopy) (keys int, err error) {
	defer func() { r.on.Connected = nil }()
	if err := n.keepFromMovers(r.on, r.records); err != nil {
		return 0, err
	}
	b, records := r.on.batch(), 0
	err = sweep(r.on, r.renaming.pattern(), func() int { return keys + records }, func(names []string) error {
		for _, p := range r.renaming.pairs(names) {
			if _, isKey := r.renaming.key(p.from); isKey {
				b.unlink(&keys, p.from)
			} else {
				b.unlink(&records, p.from)
			}
		}
		n.Report(Progress{Deleting, keys})
		return cmp.Or(b.run(), context.Cause(ctx))
	})
	if err != nil {
		return keys, err
	}
	libraries := n.librariesOn(r.renaming.keySet, r.on)
	libraries.inUse = libraries.inUse || len(n.leftOut(r.on)) > 0
	return keys, libraries.sync(nil)
}
