package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

const (
	errCrossSlot = "CROSSSLOT Keys in request don't hash to the same slot"
	errMixed     = errCrossSlot + ": on a Cluster, or once a tenant has moved, one command or transaction cannot mix " +
		"a tenant's keys with shared keys or another tenant's"
)

// aiming is where the current command goes. It is left alone while the namespace has one server.
type aiming struct {
	away *place // unless that is the namespace's home
	aim  upstream.Route
	// scattered means that its keys lie in several slots, and it may be split.
	scattered bool
}

// place returns where the current command's keys live.
func (s *session) place() *place {
	if s.away != nil {
		return s.away
	}
	return s.ns.home
}

// scope returns the prefixes for the worker's request.
func (s *session) scope() *rewrite.Scope {
	if s.w.request.Spec.Class == command.Channel {
		return s.place().channels
	}
	return s.place().scope
}

// book returns the accounts for the memory that the current command takes.
func (s *session) book() *admission.Controller {
	if s.isOperator {
		return s.ns.book
	}
	return s.place().book(s.aim.Slot)
}

// aimHome is for a command that names no key.
func (s *session) aimHome() {
	s.aiming = aiming{aim: s.ns.home.aimAt(upstream.Keyless)}
}

// aimRequest finds where the worker's request goes, or returns the refusal.
func (s *session) aimRequest() string {
	r, ns := &s.w.request, s.ns
	var tenant []byte
	var mixed bool
	keys, spec := r.CountKeys(), r.Spec
	runs := spec.Is(command.NoScript) && spec.Group == "scripting" && spec.Parent == nil
	if ns.tenanted {
		tenant, mixed = r.Tenant()
		if runs && keys == 0 {
			tenant = s.guessTenant()
		}
	}
	at := ns.placeFor(tenant)
	s.aiming = (aiming{aim: upstream.Route{Pools: at.PoolSet, Slot: at.slotOf(tenant)}})
	if at != ns.home {
		s.away = at
		if !at.Info().Dialect.Knows(spec) || at.Info().Dialect.Foreign(spec) {
			return "ERR the backend of this tenant does not have " + spec.Title()
		}
	}
	if runs && tenant != nil {
		s.w.owner = tenant
	}
	s.aim.Traits = traitsOf(spec, keys, runs)
	mixed = mixed && (at != ns.home || at.space.Layout == keyspace.PinnedTenants || s.isOperator)
	if at.spread() && keys > 0 {
		s.scattered = !s.aimAtKeys(at)
	} else if tenant != nil && !mixed && !at.spread() && (at.cluster() || ns.away != nil) {
		s.aim.Traits |= upstream.Apart
	}
	if !mixed && !s.scattered && !at.spread() {
		return at.stopped
	}
	splits := s.tx == nil && slices.Contains([]string{"mget", "mset", "del", "unlink", "exists", "touch"}, spec.Name)
	switch {
	case at.stopped != "":
		return at.stopped
	case mixed && s.isOperator && splits:
		s.scattered = true
	case mixed:
		return errMixed
	case s.scattered && !splits && libraryScript(spec, r.Args) == nil:
		return errCrossSlot
	case at.spread() && s.tx != nil && spec.Syntax == command.Scan:
		return "ERR SCAN is not allowed inside a transaction: the namespace is spread over several servers"
	}
	return ""
}

func traitsOf(spec *command.Spec, keys int, runs bool) (traits upstream.Traits) {
	switch {
	case runs || spec.Syntax == command.Sort:
		traits = upstream.Script
		if !runs {
			traits |= upstream.Fragile
		}
	case keys == 0 && spec.Syntax != command.Scan && spec.Name != "spublish":
		traits = upstream.Keyless
	case keys > 1:
		traits = upstream.Fragile
	}
	if spec.Is(command.ReadOnly) || spec.Class == command.Plain {
		traits |= upstream.Reads
	}
	return traits
}

// aimAtKeys aims at the first key's own slot, and reports whether all are there.
func (s *session) aimAtKeys(at *place) bool {
	first, together := true, true
	s.w.request.StoredKeys(at.scope, &s.w.name, func(stored []byte) {
		if slot := hashslot.Of(stored); first {
			s.aim.Slot, first = slot, false
		} else if slot != s.aim.Slot {
			together = false
		}
	})
	return together
}

// guessTenant picks the tenant of an app login's script that declares no key, where
// that decides its server: the first that its arguments name, or else its text. If
// the guess is wrong, the script is refused the keys that it asks for.
func (s *session) guessTenant() (tenant []byte) {
	args, ns := s.w.request.Args, s.ns
	for _, arg := range args[min(3, len(args)):] {
		tenant = ns.tenantOf(arg)
		if tenant != nil {
			break
		}
	}
	text := args[1]
	if digest, ok := lua.ParseDigest(text); ok && tenant == nil {
		body, _ := s.w.g.scripts.Body(ns.name, digest)
		text = []byte(body)
	}
	for at := 0; tenant == nil && at >= 0; text = text[at+1:] {
		at = bytes.IndexAny(text, `'"`)
		tenant = ns.tenantOf(text[at+1:])
	}
	if ns.home.space.Layout != keyspace.PinnedTenants && ns.placeFor(tenant) == ns.home {
		return nil
	}
	return tenant
}

// together reports whether two aims can be one transaction's.
func together(a, b upstream.Route) bool {
	return a.Pools == b.Pools && (a.Slot == b.Slot || (a.Traits|b.Traits)&upstream.Keyless != 0)
}

// joinAim adds the current command to a transaction's aim, and reports whether it fits.
func (s *session) joinAim(aim *upstream.Route) bool {
	next := s.aim
	if s.w.request.CountKeys() == 0 && (s.place().spread() || (next.Traits&upstream.Script != 0 && s.w.owner == nil)) {
		next.Traits |= upstream.Keyless // Even a script: it runs wherever the others do.
	}
	if s.w.owner != nil && (next.Traits&upstream.Keyless == 0 || s.tx.tenant == nil) {
		s.tx.tenant = bytes.Clone(s.w.owner)
	}
	switch nameless := next.Traits&upstream.Keyless != 0 && s.w.request.Spec.Class != command.Channel && s.away == nil; {
	case aim.Pools == nil && nameless:
	case aim.Pools == nil:
		aim.Pools, aim.Slot, aim.Traits = next.Pools, next.Slot, aim.Traits|next.Traits&upstream.Keyless
	case !nameless && !together(*aim, next):
		return false
	case next.Traits&upstream.Keyless == 0:
		aim.Slot, aim.Traits = next.Slot, aim.Traits&^upstream.Keyless
	}
	aim.Traits |= next.Traits & upstream.Script
	return true
}

// followAim has the current command of a transaction run where that does. A script that
// names no tenant is then held to the transaction's.
func (s *session) followAim(aim upstream.Route) {
	s.aim.Slot = aim.Slot
	at := s.ns.placeFor(s.tx.tenant)
	if s.aim.Traits&upstream.Script != 0 && s.w.owner == nil && s.w.request.CountKeys() == 0 && at.PoolSet == aim.Pools && at.slotOf(s.tx.tenant) == aim.Slot {
		s.w.owner, s.away = s.tx.tenant, at
	}
}
