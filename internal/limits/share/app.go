package share

// An App is one app's claims.
type App struct {
	// Own is the keys that belong to no tenant, and Tenants the sum of all others.
	Own, Tenants Claim
	// Each lists the tenants' claims. It is nil for an app without tenants, and is called only when memory is short.
	Each func() []Claim
	// Limit is the most that the app may hold, or 0.
	Limit int64
	// Absent means that the app lives on another server, and so has no floor here.
	Absent bool
}

// Total returns the app's whole claim.
func (a *App) Total() Claim { return a.Own.Add(a.Tenants) }

// Ceilings are the most that an app's own keys may take, and each of its tenants.
type Ceilings struct{ Own, Tenant int64 }

// NoCeilings returns those of an app that need not give way.
func NoCeilings() Ceilings { return Ceilings{Unbounded, Unbounded} }

// Min returns the lower of each.
func (c Ceilings) Min(other Ceilings) Ceilings {
	return Ceilings{min(c.Own, other.Own), min(c.Tenant, other.Tenant)}
}

// Within divides a limit.
func (a *App) Within(limit int64) Ceilings {
	m := PoolMarks(limit)
	return a.split(m.Soft, m)
}

// split divides an app's share. It may hold more than that, up to some marks, where its
// tenants cannot be evicted: one of those must not cost the others their part of the share.
func (a *App) split(share int64, m Marks) Ceilings {
	if a.Total().Size <= min(share, m.Soft) {
		return NoCeilings()
	}
	if a.Each == nil {
		return Ceilings{Own: share, Tenant: Unbounded}
	}
	own := a.ownCeiling(share, m)
	taken, tenants := a.Own.at(own), a.Each()
	tenant := level(tenants, m.squeeze()-taken)
	if a.Tenants.Fixed > 0 || a.Own.Fixed > 0 {
		tenant = max(tenant, sparingLevel(tenants, m.Firm-taken))
	}
	tenant = min(tenant, equalLevel(tenants, share-taken))
	// However much the app's own keys take, the tenants have the last of the room, or their writes would all vanish.
	return Ceilings{Own: own, Tenant: max(tenant, level(tenants, m.Firm-m.squeeze()))}
}

// ownCeiling ranks an app's own keys, such as sessions and queues, before any one tenant's.
// Those that cannot be evicted come first, and the rest are the equal of all tenants together.
func (a *App) ownCeiling(share int64, m Marks) int64 {
	fixed := a.Own.Fixed
	halves := []Claim{{Size: a.Own.Size - fixed}, a.Tenants}
	equal := fixed + min(equalLevel(halves, share-fixed), share-fixed)
	possible := fixed + min(level(halves, m.squeeze()-fixed), m.squeeze()-fixed-a.Tenants.Fixed)
	return min(equal, max(possible, sparingLevel([]Claim{a.Own, a.Tenants}, m.Firm)))
}

// entitled returns what the app still holds once its tenants are cut down to their parts of a share.
func (a *App) entitled(share int64) int64 {
	total := a.Total()
	if a.Each == nil || a.Tenants.Fixed == 0 || total.Fixed == total.Size {
		return total.Fixed
	}
	ceilings := a.split(share, Marks{Soft: total.Size, Firm: total.Size})
	held := a.Own.at(ceilings.Own)
	for _, tenant := range a.Each() {
		held += tenant.at(ceilings.Tenant)
	}
	return held
}

// fixedPart returns the app as it would be with nothing left to evict.
func (a *App) fixedPart() *App {
	fixed := func(c Claim) Claim { return Claim{c.Fixed, c.Fixed} }
	return &App{Own: fixed(a.Own), Tenants: fixed(a.Tenants), Each: func() []Claim {
		var claims []Claim
		for _, tenant := range a.Each() {
			claims = append(claims, fixed(tenant))
		}
		return claims
	}}
}
