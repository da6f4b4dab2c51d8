package counter

import (
	"iter"
	"sync/atomic"
	"time"
)

// This file has the figures that only INFO shows.

const (
	// MaxTallies is how many the tenants of one app have together. Past that, a tenant gets no new one.
	MaxTallies = 500_000
	// maxErrorCodes bounds one login's, since a script can invent them.
	maxErrorCodes = 32
)

// info is that part of a Set.
type info struct {
	Blocked atomic.Int32  // clients that wait in a blocking command
	Pace    atomic.Uint32 // commands a second; an app's includes its tenants'
	Errors  atomic.Uint64 // replies to the login's clients
	Expired atomic.Uint64 // keys; an app's include its tenants'

	peak             atomic.Int64
	commands, errors tallies
}

// A Tally counts one login's uses of a command, or its errors with one code.
type Tally struct {
	ID   int // the command's, or -1
	Name string
	// Count includes Rejected, which the gateway would not run, and Failed, whose reply was an error.
	Count, Rejected, Failed atomic.Uint64
	Nanoseconds             atomic.Uint64

	priced atomic.Uint64 // see Price
	next   *Tally
}

// AddTime adds the time of one call, unless t is nil.
func (t *Tally) AddTime(took time.Duration) {
	if t != nil {
		t.Nanoseconds.Add(uint64(max(took, 0)))
	}
}

// Price adds the time of the calls that have run since the last Price, at so many nanoseconds each.
func (t *Tally) Price(calls, each uint64) {
	if before := t.priced.Load(); calls > before && t.priced.CompareAndSwap(before, calls) {
		t.Nanoseconds.Add((calls - before) * each)
	}
}

// tallies is a list that only grows, and needs no lock.
type tallies struct{ head atomic.Pointer[Tally] }

func (l *tallies) all(yield func(*Tally) bool) {
	for t := l.head.Load(); t != nil && yield(t); {
		t = t.next
	}
}

func (l *tallies) len() (n int) {
	for range l.all {
		n++
	}
	return n
}

// tally returns nil if there is none of that name, and no room for it.
func (s *Set) tally(l *tallies, id int, name string, mayAdd bool) *Tally {
	for {
		head := l.head.Load()
		for t := head; t != nil; t = t.next {
			if t.Name == name {
				return t
			}
		}
		tenant := s.Name.Tenant != ""
		if !mayAdd || (tenant && s.app.tallies.Load() >= MaxTallies) {
			return nil
		}
		t := &Tally{ID: id, Name: name, next: head}
		if !l.head.CompareAndSwap(head, t) {
			continue
		}
		if tenant {
			s.app.tallies.Add(1)
		}
		return t
	}
}

// Command returns the tally of a command. Past MaxTallies, that may be one which nobody reads.
func (s *Set) Command(id int, name string) *Tally {
	if t := s.tally(&s.commands, id, name, true); t != nil {
		return t
	}
	return &s.app.untallied
}

// CountError counts an error reply, and also its code unless that is empty.
func (s *Set) CountError(code string) {
	s.Errors.Add(1)
	if t := s.tally(&s.errors, -1, code, code != "" && s.errors.len() < maxErrorCodes); t != nil {
		t.Count.Add(1)
	}
}

// CountExpired counts a key that has expired.
func (s *Set) CountExpired() {
	s.Expired.Add(1)
	if s.Name.Tenant != "" {
		s.app.own.Expired.Add(1)
	}
}

// CommandTallies returns the tally of each command that has one.
func (s *Set) CommandTallies() iter.Seq[*Tally] { return s.commands.all }

// ErrorTallies returns the tally of each error code that has one.
func (s *Set) ErrorTallies() iter.Seq[*Tally] { return s.errors.all }

// PeakMemory takes in what the namespace holds now, with its tenants, and returns the most that it has held.
func (s *Set) PeakMemory(now int64) int64 {
	for {
		peak := s.peak.Load()
		if now <= peak || s.peak.CompareAndSwap(peak, now) {
			return max(now, peak)
		}
	}
}

// SetTenantsTotals takes the sum over the app's tenants, which is too much work for whoever answers INFO.
func (a *App) SetTenantsTotals(sum Totals) { a.tenantsTotals.Store(&sum) }

// Whole returns the namespace's totals. An app's include its tenants', as of the last SetTenantsTotals.
func (t Table) Whole(s *Set) Totals {
	totals := t.Read(s)
	if s.app != nil && s.Name.Tenant == "" {
		if tenants := s.app.tenantsTotals.Load(); tenants != nil {
			totals.Add(tenants)
		}
	}
	return totals
}
