package gateway

// A disabled or suspended tenant is shut to its app's login. The rules refuse its names; this file
// covers what names no key, and what was under way when the tenant was disabled.

// isShut reports whether one of the namespace's keys is a disabled tenant's.
func (ns *namespace) isShut(key []byte) bool {
	return ns.rules.ShutsAny() && ns.rules.Shuts(ns.locations.TenantOf(key))
}

// hasMore reports whether after has a tenant that before lacks.
func hasMore(after, before map[string]bool) bool {
	for tenant := range after {
		if !before[tenant] {
			return true
		}
	}
	return false
}

// shutOutDisabled ends a session's hold on the keys of tenants that have just been disabled.
func (s *session) shutOutDisabled() {
	for i := range s.out.pending.Len() {
		if p := s.out.pending.At(i); p.blocks && p.counters != nil && s.ns.rules.Shuts([]byte(p.counters.Name.Tenant)) {
			s.drop("it is blocked on the keys of a tenant that has been disabled")
			return
		}
	}
	if s.tracking.reader == nil {
		return
	}
	// Its client may hold their values, and the reader knows names only by their hashes.
	if s.out.pending.Len() == 0 {
		s.tracking.invalidateAll()
	} else {
		s.out.pending.Back().strayed = true
	}
}
