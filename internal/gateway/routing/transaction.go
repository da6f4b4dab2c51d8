package routing

import (
	"bytes"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
)

// A Transaction is where the commands from MULTI to EXEC go, which must be one slot.
// It starts empty, or with the route and the tenant of the watched keys.
type Transaction struct {
	upstream.Route

	Tenant []byte // whose server that is
}

// Together reports whether two routes can be one transaction's.
func Together(a, b upstream.Route) bool {
	return a.Pools == b.Pools && (a.Slot == b.Slot || (a.Traits|b.Traits)&upstream.Keyless != 0)
}

// CrossSlot returns the refusal for commands that are not Together.
func (t *Table) CrossSlot() string {
	if t.Home.Spread() {
		return errCrossSlot
	}
	return errMixed
}

// Join adds a command of a tenant, or of nil, to a transaction, and reports whether it fits.
func (t *Table) Join(tx *Transaction, r *rewrite.Request, to Target, tenant []byte) bool {
	next := to.Route
	if r.CountKeys() == 0 && next.Traits&upstream.Script != 0 && (to.At.Spread() || tenant == nil) {
		next.Traits |= upstream.Keyless // It runs wherever the others do.
	}
	keyless := next.Traits & upstream.Keyless
	if tenant != nil && (keyless == 0 || tx.Tenant == nil) {
		tx.Tenant = bytes.Clone(tenant)
	}
	anywhere := keyless != 0 && r.Spec.Class != command.Channel && to.At == t.Home
	switch {
	case tx.Pools == nil && anywhere:
	case tx.Pools == nil:
		tx.Pools, tx.Slot = next.Pools, next.Slot
		tx.Traits |= keyless
	case !anywhere && !Together(tx.Route, next):
		return false
	case keyless == 0:
		tx.Slot = next.Slot
		tx.Traits &^= upstream.Keyless
	}
	tx.Traits |= next.Traits & upstream.Script
	return true
}

// Finish completes the route once all commands have joined.
func (t *Table) Finish(tx *Transaction) {
	if tx.Pools == nil {
		tx.Route = t.Home.Route(tx.Traits)
	}
	tx.Traits |= upstream.Transaction | upstream.Fragile
}

// Follow has a command run where its transaction does, and returns its tenant. A script
// that names none is held to the transaction's. A message keeps its channel's slot: it takes
// the memory of the node that has the subscribers, whichever it is sent to.
func (t *Table) Follow(tx *Transaction, r *rewrite.Request, to *Target, tenant []byte) []byte {
	if r.Spec.Class == command.Channel {
		return tenant
	}
	to.Slot = tx.Slot
	at := t.For(tx.Tenant)
	free := to.Traits&upstream.Script != 0 && tenant == nil && r.CountKeys() == 0
	if !free || at.Pools != tx.Pools || at.SlotOf(tx.Tenant) != tx.Slot {
		return tenant
	}
	to.At = at
	return tx.Tenant
}
