package routing

import (
	"bytes"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

const (
	errCrossSlot = "CROSSSLOT Keys in request don't hash to the same slot"
	errMixed     = errCrossSlot + ": on a Cluster, or once a tenant has moved, one command or transaction cannot mix " +
		"a tenant's keys with shared keys or another tenant's"
)

// A Target is where a command goes.
type Target struct {
	upstream.Route

	At *Location
	// Split means that its keys lie in several slots, so that it must go in Parts.
	Split bool
}

// Options is what matters of a command beyond its arguments.
type Options struct {
	// Queued is for a command in a transaction, which cannot be split.
	Queued bool
	// Mixes lets a command that can be split name the keys of several tenants.
	Mixes bool
	// AnySlots is for a script that the caller refuses in its own words if its keys are spread.
	AnySlots bool
	// Script is the text of a script that declares no key.
	Script []byte
}

// Keyless returns the target of a command that names no key.
func (t *Table) Keyless() Target { return Target{Route: t.Home.Route(upstream.Keyless), At: t.Home} }

// RunsLua reports whether a command runs a script or a function.
func RunsLua(spec *command.Spec) bool { return spec.Group == "scripting" && spec.Parent == nil }

// Route returns where a request goes and the tenant that decides that, or else the refusal.
func (t *Table) Route(r *rewrite.Request, o Options) (to Target, tenant []byte, refusal string) {
	var mixed bool
	keys := r.CountKeys()
	if t.Tenanted {
		tenant, mixed = r.Tenant(t.Home.Spelling)
		if keys == 0 && RunsLua(r.Spec) {
			tenant = t.guessTenant(r.Args, o.Script)
		}
	}
	at := t.For(tenant)
	to = Target{Route: upstream.Route{Pools: at.Pools, Slot: at.SlotOf(tenant), Traits: traitsOf(r.Spec, keys)}, At: at}
	mixed = mixed && (at != t.Home || at.Layout == keyspace.PinnedTenants || o.Mixes)
	switch {
	case at.Spread() && keys > 0:
		to.Slot, to.Split = t.slotOfKeys(r, at)
	case tenant != nil && !mixed && !at.Spread() && (at.Cluster || t.away != nil):
		to.Traits |= upstream.Apart
	}
	switch {
	case at.Stopped != "":
		refusal = at.Stopped
	case mixed && o.Mixes && canSplit(r.Spec, o):
		to.Split = true
	case mixed:
		refusal = errMixed
	case to.Split && !canSplit(r.Spec, o):
		to.Split = false
		if !o.AnySlots && r.Spec.Class != command.Lease {
			refusal = errCrossSlot
		}
	case at.Spread() && o.Queued && r.Spec.Syntax == command.Scan:
		refusal = "ERR SCAN is not allowed inside a transaction: the namespace is spread over several servers"
	}
	return to, tenant, refusal
}

func canSplit(spec *command.Spec, o Options) bool {
	return !o.Queued && spec.Is(command.Splits)
}

func traitsOf(spec *command.Spec, keys int) (traits upstream.Traits) {
	switch {
	case spec.Class == command.Lease:
		return upstream.Script
	case RunsLua(spec):
		traits = upstream.Script
	case spec.Syntax == command.Sort:
		traits = upstream.Script | upstream.Fragile
	case keys == 0 && spec.Syntax != command.Scan && spec.Name != "keys" && spec.Name != "spublish":
		traits = upstream.Keyless
	case keys > 1:
		traits = upstream.Fragile
	}
	if spec.Is(command.ReadOnly) || spec.Class == command.Plain {
		traits |= upstream.Reads
	}
	return traits
}

// slotOfKeys returns the slot of the first key, and whether any lies in another.
func (t *Table) slotOfKeys(r *rewrite.Request, at *Location) (first int, several bool) {
	first = -1
	r.StoredKeys(at.Keys, &t.scratch, func(stored []byte) {
		if slot := hashslot.Of(stored); first < 0 {
			first = slot
		} else if slot != first {
			several = true
		}
	})
	return first, several
}

// guessTenant picks the tenant of an app login's script that declares no key, where
// that decides its server: the first that its arguments name, or else its text. If
// the guess is wrong, the script is refused the keys that it asks for.
func (t *Table) guessTenant(args [][]byte, text []byte) (tenant []byte) {
	for _, arg := range args[min(3, len(args)):] {
		tenant = t.TenantOf(arg)
		if tenant != nil {
			break
		}
	}
	for at := 0; tenant == nil && at >= 0; text = text[at+1:] {
		at = bytes.IndexAny(text, `'"`)
		tenant = t.TenantOf(text[at+1:])
	}
	if t.Home.Layout != keyspace.PinnedTenants && t.For(tenant) == t.Home {
		return nil
	}
	return tenant
}

// A Part is the keys of a split command that lie in one slot.
type Part struct {
	Target

	// Tenant is whose keys it has, if the command was split by tenant.
	Tenant []byte
	Args   [][]byte
	// Positions are those of its keys among the command's.
	Positions []int
}

// Parts splits a command in database db whose arguments are groups of step, each led by a key.
// With byTenant, tenants that share a slot get a part each.
func (t *Table) Parts(args [][]byte, step, db int, traits upstream.Traits, byTenant bool) (parts []*Part, refusal string) {
	type group struct {
		to     Target
		tenant string
	}
	found := map[group]*Part{}
	for i := 1; i+step <= len(args); i += step {
		tenant := t.TenantOf(args[i])
		at := t.For(tenant)
		if at.Stopped != "" {
			return nil, at.Stopped
		}
		to := Target{Route: upstream.Route{Pools: at.Pools, Slot: at.SlotOf(tenant), Traits: traits | upstream.Apart}, At: at}
		if at.Spread() {
			t.scratch = at.Keys.In(db).Append(t.scratch[:0], args[i])
			to.Slot = hashslot.Of(t.scratch)
		}
		if !byTenant {
			tenant = nil
		}
		p := found[group{to, string(tenant)}]
		if p == nil {
			p = &Part{Target: to, Tenant: tenant, Args: args[:1:1]}
			found[group{to, string(tenant)}] = p
			parts = append(parts, p)
		}
		p.Args = append(p.Args, args[i:i+step]...)
		p.Positions = append(p.Positions, i/step)
	}
	return parts, ""
}
