package accounting

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// A division is how the backend's memory is shared in one round.
type division struct {
	share.Server

	residents int
	// passing is memory that has only just been taken, and by no key.
	passing int64
	// excess is what eviction has yet to free, or measuring to find.
	excess int64
}

// partial reports whether some app's keys are not all in the ledger.
func (l *leader) partial() bool {
	for _, a := range l.apps {
		if a.coverage != tracked {
			return true
		}
	}
	return false
}

// survey works out what the apps have to share.
func (l *leader) survey() {
	const lease = 1
	held, unmeasured := share.Held{Keys: int64(l.ledger.count) + lease, Expiring: l.ledger.expiring + lease}, int64(0)
	for _, a := range l.apps {
		held.Bytes += a.claim.Size
	}
	for acct := range l.behind {
		unmeasured += int64(len(acct.dirty))
	}
	if l.outside.since.IsZero() {
		l.outside.since = l.at
	}
	steady, rest := l.info, max(l.info.Used-held.Bytes, 0)
	steady.Used = held.Bytes + l.outside.bytes.observe(l.at, rest)
	steady.Keys = held.Keys + l.outside.keys.observe(l.at, l.info.Keys-held.Keys)
	steady.Expiring = held.Expiring + l.outside.expiring.observe(l.at, l.info.Expiring-held.Expiring-unmeasured)

	steady.LastingSize = l.outside.lastingSize

	d := division{Server: steady.Beside(held), passing: held.Bytes + rest - steady.Used}
	if l.partial() {
		d.Partial, d.Outside.Fixed, l.outside.kept = true, 0, 0
	} else {
		if l.outside.kept == 0 {
			l.outside.kept = held.Bytes
		}
		d.Kept = min(l.outside.kept, held.Bytes)
		l.outside.kept = max(d.Top(), 1)
	}
	d.residents = l.division.residents
	l.division = d
}

// With manyAccounts, ceilings are kept levelRest times as long as it took to work them out, unless much changes.
const (
	manyAccounts = 2000
	levelRest    = 50
)

// ceilingsHold reports whether the last round's ceilings will do. With many tenants, new ones take a while.
func (l *leader) ceilingsHold() bool {
	return l.at.Before(l.divideAt) && !slices.ContainsFunc(l.changed, func(acct *account) bool { return acct.want.Need > 0 })
}

// reviewCeilings has the next round work them out again if what is left after eviction has changed.
func (l *leader) reviewCeilings() {
	moved := false
	for _, a := range l.apps {
		if l.divided {
			a.dividedAt = a.held.Size
		}
		moved = moved || max(a.held.Size-a.dividedAt, a.dividedAt-a.held.Size) > a.dividedAt/256
	}
	if moved {
		l.divideAt = time.Time{}
	}
}

// divide sets what each app may hold: of the backend, and of its pool.
func (l *leader) divide() {
	apps, claims := make([]*app, 0, len(l.apps)), make([]share.App, 0, len(l.apps))
	wanting := map[*app][]*account{}
	for _, acct := range l.changed {
		if acct.want.Need > 0 {
			wanting[acct.app] = append(wanting[acct.app], acct)
		}
	}
	for _, a := range l.apps {
		a.inPool = share.NoCeilings()
		a.allotment = share.Allotment{Ceilings: share.NoCeilings(), Fixed: share.NoCeilings(), FixedTotal: share.Unbounded}
		if a.pool > 0 && a.coverage != counted {
			claim := a.claims(wanting[a], func(acct *account) int64 { return acct.want.Least })
			l.addElsewhere(a, &claim)
			a.inPool = claim.Within(a.pool)
		}
		apps = append(apps, a)
		claims = append(claims, a.claims(wanting[a], l.division.wantOfBackend))
	}
	l.division.residents = share.Residents(claims)
	if !l.sharing() {
		return
	}
	server := l.division.Server
	for _, acct := range l.changed {
		if l.division.borrows(acct) {
			lent := l.division.beyondSpare(acct) * 6 / 5 // The marks are a part of what is left.
			server.Kept = l.held()
			server.Overhead += lent
			server.Buffers += lent
		}
	}
	for i, allotment := range server.Divide(claims) {
		if apps[i].coverage != counted {
			apps[i].allotment = allotment
		}
	}
}

// wantOfBackend returns how much of its own share an account's wants need.
func (d *division) wantOfBackend(acct *account) int64 {
	if d.borrows(acct) {
		return 0
	}
	return d.beyondSpare(acct)
}

// beyondSpare returns the room that must be made for an account's wants. Their buffers may use most of that above the soft mark.
func (d *division) beyondSpare(acct *account) int64 {
	spare := (d.Size() - d.Marks().Soft) * 5 / 8
	return acct.want.Need - min(acct.want.Buffer, spare)
}

// borrows reports whether an account wants only a buffer, and its app is within its equal
// share. The room then comes from those who hold more than theirs, and from nobody else.
func (d *division) borrows(acct *account) bool {
	return acct.want.Need > 0 && acct.want.Need == acct.want.Buffer && acct.app.claim.Size <= d.EqualShare(d.residents)
}

// claims returns what an app holds, with what some of its accounts want.
func (a *app) claims(wanting []*account, wantOf func(*account) int64) share.App {
	claimOf := func(acct *account) share.Claim {
		want := share.Claim{Size: wantOf(acct)}
		if acct.wantIsFixed() {
			want.Fixed = want.Size
		}
		return acct.claim.Add(want)
	}
	claims := share.App{Tenants: a.claim, Limit: a.configs[0].Limits.Memory, Absent: a.absent()}
	for _, acct := range wanting {
		claims.Tenants = claims.Tenants.Add(claimOf(acct)).Without(acct.claim)
	}
	if own := a.accounts[""]; own != nil {
		claims.Own = claimOf(own)
		claims.Tenants = claims.Tenants.Without(claims.Own)
	}
	if !a.configs[0].Tenanted {
		return claims
	}
	var each []share.Claim
	claims.Each = func() []share.Claim {
		if each == nil {
			each = make([]share.Claim, 0, len(a.list)+1)
			for _, acct := range a.list {
				if acct.name.Tenant != "" {
					each = append(each, claimOf(acct))
				}
			}
		}
		return each
	}
	return claims
}

// wantIsFixed reports whether what the account waits to write is likely never to be evicted.
func (a *account) wantIsFixed() bool {
	return a.limits.Eviction == settings.NoEviction || (a.stuck() && a.bytes > 0)
}

func (a *account) ceilingOf(c share.Ceilings) int64 {
	if a.name.Tenant == "" {
		return c.Own
	}
	return c.Tenant
}

// backendCeiling returns the most that the account may hold of the backend. Once its
// fixed bytes reach their own bound it gives up all others, as Redis would.
func (a *account) backendCeiling() int64 {
	ceiling := a.ceilingOf(a.app.allotment.Ceilings)
	if bound := a.ceilingOf(a.app.allotment.Fixed); a.claim.Fixed >= bound {
		return min(ceiling, bound)
	}
	return ceiling
}

// short reports whether any of the app's accounts can be over a ceiling.
func (a *app) short() bool {
	fixed := a.allotment.Fixed
	return a.inPool.Min(a.allotment.Ceilings) != share.NoCeilings() || fixed.Tenant != share.Unbounded || fixed.Own <= a.claim.Fixed
}

// refuseWants turns down the commands that would not fit their account's share even
// after eviction, so that nothing is evicted for them.
func (l *leader) refuseWants() (refused bool) {
	for _, acct := range l.changed {
		if acct.want.Need == 0 {
			continue
		}
		stays, wanted, fixed := acct.claim.Fixed, l.division.wantOfBackend(acct), int64(0)
		if acct.want.Need == acct.want.Buffer { // It reads a value of that size.
			stays = max(stays, min(acct.want.largest, acct.claim.Size))
		} else if acct.wantIsFixed() {
			fixed = acct.want.Need - acct.want.Buffer
		}
		overPool := acct.want.Least > 0 && acct.claim.Fixed+acct.want.Least > acct.ceilingOf(acct.app.inPool)
		overShare := wanted > 0 && stays+wanted > acct.ceilingOf(acct.app.allotment.Ceilings)
		overFloors := fixed > 0 && acct.claim.Fixed+fixed > acct.ceilingOf(acct.app.allotment.Fixed)
		if overPool || overShare || overFloors {
			acct.want = want{tooBig: acct.want.largest}
			refused = true
		}
	}
	return refused
}

// withholdWants keeps waiting the commands for which room is still being made. Once no more
// will be, one that is within its share goes to the backend, as it would without a gateway.
func (l *leader) withholdWants() {
	d := &l.division
	outstanding := l.passes.outstanding(l.at)
	room := d.MaxMemory - d.Size()/32 - l.info.Used - outstanding
	known := l.at.Sub(l.outside.since) > leastWindow && !l.build.holdsBack(l.info)
	coming := d.excess+d.passing > d.Size()/64 || outstanding > 0 || !known
	for _, acct := range l.changed {
		if acct.want.Need == 0 {
			continue
		}
		a := acct.app
		fitsBackend := !l.sharing() || (acct.want.Need <= room && !l.build.heavy(acct)) || !coming
		fitsPool := a.pool == 0 || acct.want.Least == 0 || a.claim.Size+a.elsewhere+acct.want.Least <= share.PoolMarks(a.pool).Hard || !l.unfinished
		if l.division.borrows(acct) && acct.want.Need > room && !coming && !d.Crowded(d.residents, l.info.Used) {
			acct.want = want{tooBig: acct.want.largest}
			continue
		}
		if !fitsBackend || !fitsPool {
			acct.want = want{}
			continue
		}
		room -= acct.want.Need
		coming = true
	}
}
