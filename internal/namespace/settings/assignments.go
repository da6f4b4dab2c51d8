package settings

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// An Assignment is what the API or the CLI has set for one tenant. It wins over the tenant's Override.
type Assignment struct {
	Plan      string
	Suspended bool
	Limits    *Limits // nil for none
}

// assignmentParts is how many maps hold an app's assignments. A change copies one of them.
const assignmentParts = 1024

// Assignments are those of one app's tenants. Unlike all other settings they change in place, and
// outlast a reload. A lookup takes no lock. A nil pointer has none.
type Assignments struct {
	seed      maphash.Seed
	parts     [assignmentParts]atomic.Pointer[map[string]Assignment]
	suspended atomic.Int64
	fault     atomic.Pointer[Fault]

	mu    sync.Mutex
	plans map[string]int // how many tenants have each
	kinds []Limits       // see Limits.kind; none is ever taken out
}

// A Fault says why it is not known which tenants are suspended.
type Fault struct {
	Reason string
	// Lost means that waiting for the backend may not mend it.
	Lost bool
	// Except are the backends whose copy has been read. The tenants that live there are served.
	Except []string
}

// NewAssignments returns an empty set.
func NewAssignments() *Assignments {
	return &Assignments{seed: maphash.MakeSeed(), plans: map[string]int{}}
}

// Of returns a tenant's assignment, which is zero if it has none.
func (a *Assignments) Of(tenant string) Assignment {
	if a == nil {
		return Assignment{}
	}
	return a.part(maphash.String(a.seed, tenant) % assignmentParts)[tenant]
}

func (a *Assignments) part(index uint64) map[string]Assignment {
	if part := a.parts[index].Load(); part != nil {
		return *part
	}
	return nil
}

// Suspensions returns how many tenants are suspended.
func (a *Assignments) Suspensions() int {
	if a == nil {
		return 0
	}
	return int(a.suspended.Load())
}

// Suspends reports whether a tenant is suspended.
func (a *Assignments) Suspends(tenant []byte) bool {
	return a.Suspensions() > 0 && a.part(maphash.Bytes(a.seed, tenant) % assignmentParts)[string(tenant)].Suspended
}

// Suspended lists the suspended tenants.
func (a *Assignments) Suspended() (tenants []string) {
	if a.Suspensions() == 0 {
		return nil
	}
	for index := range uint64(assignmentParts) {
		for tenant, assigned := range a.part(index) {
			if assigned.Suspended {
				tenants = append(tenants, tenant)
			}
		}
	}
	return tenants
}

// Fault returns why the app must not be served, or nil.
func (a *Assignments) Fault() *Fault {
	if a == nil {
		return nil
	}
	return a.fault.Load()
}

// SetFault sets what Fault returns.
func (a *Assignments) SetFault(fault *Fault) { a.fault.Store(fault) }

// Plans returns how many tenants have been given each plan.
func (a *Assignments) Plans() map[string]int {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.plans)
}

// kindsUnder returns one example of each kind of limits that tenants have been given, beyond some plans.
func (a *Assignments) kindsUnder(plans map[string]Limits) []Limits {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	kinds := slices.Clone(a.kinds)
	if len(a.plans) > 0 { // So that there is some kind whenever any tenant's limits depend on its assignment.
		kinds = append(kinds, Limits{})
	}
	for plan := range a.plans {
		if _, known := plans[plan]; !known {
			return append(kinds, missingPlan())
		}
	}
	return kinds
}

// A Reassignment is what a Put has changed.
type Reassignment struct {
	Limited   []string // the tenants whose plan or limits differ
	Suspended []string // those that were not before
	Resumed   bool     // any
	// Broad means that more than those tenants is affected: Policy.Limits or Fault may differ.
	Broad bool
}

// Put replaces the assignments of some tenants.
func (a *Assignments) Put(all map[string]Assignment) (change Reassignment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	copies, suspended := map[uint64]map[string]Assignment{}, int64(0)
	for tenant, next := range all {
		index := maphash.String(a.seed, tenant) % assignmentParts
		if copies[index] == nil {
			copies[index] = make(map[string]Assignment, len(a.part(index))+len(all)/assignmentParts)
			maps.Copy(copies[index], a.part(index))
		}
		before := copies[index][tenant]
		copies[index][tenant] = next
		if before.Plan != next.Plan || !reflect.DeepEqual(before.Limits, next.Limits) {
			change.Limited = append(change.Limited, tenant)
			change.Broad = a.count(before, next) || change.Broad
		}
		switch {
		case next.Suspended && !before.Suspended:
			change.Suspended = append(change.Suspended, tenant)
			suspended++
		case before.Suspended && !next.Suspended:
			change.Resumed = true
			suspended--
		}
	}
	for index, part := range copies {
		a.parts[index].Store(&part)
	}
	a.suspended.Add(suspended)
	return change
}

// count notes a tenant's new plan and limits, and reports whether either is the first of its kind.
func (a *Assignments) count(before, next Assignment) (first bool) {
	if next.Plan != "" {
		first = a.plans[next.Plan] == 0
		a.plans[next.Plan]++
	}
	if before.Plan != "" {
		a.plans[before.Plan]--
		if a.plans[before.Plan] == 0 {
			delete(a.plans, before.Plan)
		}
	}
	if next.Limits == nil {
		return first
	}
	kind := next.Limits.kind()
	if slices.ContainsFunc(a.kinds, func(known Limits) bool { return reflect.DeepEqual(known, kind) }) {
		return first
	}
	a.kinds = append(a.kinds, kind)
	return true
}
