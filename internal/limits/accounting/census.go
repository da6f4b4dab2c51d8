package accounting

import (
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// The census takes 1/censusRest of the backend's time, in bursts of at most
	// censusBurst, and starts a pass at most every censusEvery.
	censusRest  = 250
	censusBurst = 40 * time.Millisecond
	censusEvery = time.Second
	censusStep  = 256
)

// A census adds up the usage of the apps that the ledger does not track.
type census struct {
	cursor  []byte
	totals  map[keyspace.Name]usage
	started time.Time
	// large are the large keys of this pass, and lastLarge those of the one before.
	large, lastLarge []admission.LargeKey
	// paidTo is the time up to which the census has used its share of the backend.
	paidTo time.Time
}

type usage struct{ bytes, keys int64 }

// restart drops the pass that is under way.
func (c *census) restart() { *c = census{} }

func (l *leader) continueCensus() error {
	c, uncounted := &l.census, false
	for _, a := range l.apps {
		uncounted = uncounted || a.coverage == counted
	}
	if !uncounted || !l.able || (c.cursor == nil && time.Since(c.started) < censusEvery) {
		return nil
	}
	if earliest := time.Now().Add(-censusBurst * censusRest); c.paidTo.Before(earliest) {
		c.paidTo = earliest
	}
	for slice := time.Now(); c.paidTo.Before(time.Now()) && time.Since(slice) < buildSlice/4; {
		if c.cursor == nil {
			c.cursor, c.totals, c.started = []byte("0"), map[keyspace.Name]usage{}, time.Now()
		}
		start := time.Now()
		if err := l.countPage(); err != nil {
			return err
		}
		c.paidTo = c.paidTo.Add(l.backendTime(start, 2) * censusRest)
		if c.cursor == nil {
			l.endCensus()
			break
		}
	}
	return nil
}

// backendTime returns about how long some exchanges since start have kept the backend busy.
func (l *leader) backendTime(start time.Time, exchanges int) time.Duration {
	took := time.Since(start)
	return max(took-time.Duration(exchanges)*l.node.Info().RoundTrip, took/32)
}

func (l *leader) countPage() (err error) {
	type found struct {
		app   *app
		owner keyspace.Name
		id    admission.KeyID
	}
	c := &l.census
	var keys []found
	l.request = l.request[:0]
	c.cursor, err = l.scan(c.cursor, censusStep, "*", func(stored []byte) {
		if a, tenant, _, key := l.owner(stored); a != nil && a.coverage == counted {
			owner := keyspace.Name{Env: a.name.Env, App: a.name.App, Tenant: string(tenant)}
			keys = append(keys, found{a, owner, admission.IDOf(a.name, tenant, key)})
			l.request = resp.AppendCommand(l.request, "PTTL", string(stored))
			l.request = resp.AppendCommand(l.request, "MEMORY", "USAGE", string(stored), "SAMPLES", firstSamples)
		}
	})
	if err != nil || len(keys) == 0 {
		return err
	}
	numbers, err := l.ask(2 * len(keys))
	if err != nil {
		return err
	}
	for n, key := range keys {
		ttl, size := numbers[2*n], numbers[2*n+1]
		if size < 0 {
			continue
		}
		if ttl > 0 {
			size += l.ttlOverhead
		}
		sum := c.totals[key.owner]
		c.totals[key.owner] = usage{sum.bytes + size + share.KeyOverhead, sum.keys + 1}
		key.app.nextSizes.add(size, 1)
		if l.isLarge(size) {
			c.large = append(c.large, admission.LargeKey{ID: key.id, Size: size})
			l.larges.news = append(l.larges.news, c.large[len(c.large)-1])
		}
	}
	return nil
}

func (l *leader) endCensus() {
	c := &l.census
	for name := range c.totals {
		l.account(l.apps[name.Stems()[0]], []byte(name.Tenant))
	}
	for _, a := range l.apps {
		if a.coverage != counted {
			continue
		}
		a.sizes, a.nextSizes = a.nextSizes, sizeClasses{}
		for _, acct := range a.list {
			total := c.totals[acct.name]
			if total.bytes != acct.bytes || total.keys != acct.keys {
				acct.bytes, acct.keys = total.bytes, total.keys
				l.note(acct)
				l.unfinished = true
			}
		}
		a.countedAt, a.changed = c.started, true
		if !a.surveyed {
			a.surveyed, a.whole, l.unfinished = true, true, true
		}
	}
	c.totals, c.large, c.lastLarge = nil, nil, c.large
}
