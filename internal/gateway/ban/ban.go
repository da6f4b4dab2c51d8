// Package ban remembers whose scripts have blocked a backend, and for how long they are
// refused. It does no I/O, and is told the time.
package ban

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

const (
	// firstBan is how long a namespace's scripts are refused after one overruns.
	// It doubles, up to lastBan, for as long as the namespace is on probation.
	firstBan  = 30 * time.Second
	lastBan   = 16 * time.Minute
	probation = time.Hour
	// maxTenantBans is how often an app login's scripts may overrun in its tenants' names before it is banned itself.
	maxTenantBans = 3
)

// An Owner is who answers for a script.
type Owner struct {
	Login keyspace.Name
	// Name is the login, or the tenant whose keys an app login declared.
	Name keyspace.Name
	// ReadOnly marks the read-only users of that login, for whose scripts nobody else answers.
	ReadOnly bool
}

// A Ban is one that has just begun.
type Ban struct {
	Name   keyspace.Name
	Length time.Duration
}

// A List holds the namespaces that are on probation. The zero value is ready, and it is safe for concurrent use.
type List struct {
	some atomic.Bool // spares the lock while there are none

	mu      sync.Mutex
	records map[keyspace.Name]*record
}

type record struct {
	length  time.Duration // 0 for a mere suspect
	since   time.Time     // when its script was last seen to overrun
	tenants int           // how many times it was its tenants that were banned
	running bool          // and it could not be killed
}

// Empty reports whether nobody is on probation. It is quick.
func (l *List) Empty() bool { return !l.some.Load() }

func (l *List) find(name keyspace.Name, now time.Time) (record, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.records[name]
	if r == nil || now.Sub(r.since) > probation {
		delete(l.records, name)
		l.some.Store(len(l.records) > 0)
		return record{}, false
	}
	return *r, true
}

// add returns a namespace's record, which it makes if there is none. It needs the lock.
func (l *List) add(name keyspace.Name, now time.Time) (r *record, added bool) {
	if l.records == nil {
		l.records = map[keyspace.Name]*record{}
	}
	maps.DeleteFunc(l.records, func(_ keyspace.Name, r *record) bool { return now.Sub(r.since) > probation })
	added = l.records[name] == nil
	if added {
		l.records[name] = &record{since: now}
	}
	l.some.Store(true)
	return l.records[name], added
}

// Ban notes that an owner's script has overrun, and returns the bans that begin with that. Reports of one overrun count once.
func (l *List) Ban(owner Owner, killed bool, now time.Time) (begun []Ban) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ban := func(name keyspace.Name) {
		r, _ := l.add(name, now)
		if r.length == 0 || now.Sub(r.since) > r.length {
			r.length = min(max(2*r.length, firstBan), lastBan)
			begun = append(begun, Ban{name, r.length})
		}
		r.since, r.running = now, !killed
	}
	ban(owner.Name)
	if begun == nil || owner.Login == owner.Name {
		return begun
	}
	login, _ := l.add(owner.Login, now)
	login.tenants++
	if login.tenants >= maxTenantBans {
		ban(owner.Login)
	}
	return begun
}

// Suspect puts a namespace on probation with no ban, and reports whether it was not before.
func (l *List) Suspect(name keyspace.Name, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, added := l.add(name, now)
	return added
}

// OnProbation reports whether a namespace has been banned or suspected lately.
func (l *List) OnProbation(name keyspace.Name, now time.Time) bool {
	_, found := l.find(name, now)
	return found
}

// Left returns how much longer a namespace is banned, or 0.
func (l *List) Left(name keyspace.Name, now time.Time) time.Duration {
	r, found := l.find(name, now)
	if !found {
		return 0
	}
	return max(r.length-now.Sub(r.since), 0)
}

// Unkillable reports whether a script of the namespace's is still running, since it has written.
func (l *List) Unkillable(name keyspace.Name, now time.Time) bool {
	r, _ := l.find(name, now)
	return r.running && now.Sub(r.since) < time.Second
}
