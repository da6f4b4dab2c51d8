package quota

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/resp"
)

const (
	// buildSlice is how long the leader fills its ledger between two rounds.
	buildSlice = 20 * time.Millisecond
	// The census takes 1/censusRest of the backend's time, in bursts of at most
	// censusBurst, and starts a pass at most every censusEvery.
	censusRest  = 250
	censusBurst = 40 * time.Millisecond
	censusEvery = time.Second
)

// scan takes one step, and gives each stored key to visit.
func (l *leader) scan(cursor []byte, count int, visit func(stored []byte)) (next []byte, err error) {
	request := resp.AppendCommand(nil, "SCAN", string(cursor), "COUNT", strconv.Itoa(count))
	var refusal error
	err = l.console.Pipeline(request, 1, func(frame []byte) {
		_, page := resp.Elements(frame)
		cursor, page, ok := resp.CutBulk(page)
		if !ok {
			refusal = errors.New("SCAN: " + resp.Decode(frame).Text)
		}
		if string(cursor) != "0" {
			next = slices.Clone(cursor)
		}
		for n, names := resp.Elements(page); n > 0; n-- {
			var stored []byte
			stored, names, _ = resp.CutBulk(names)
			visit(stored)
		}
	})
	return next, errors.Join(err, refusal)
}

// continueBuild enters more keys in the ledger. The feed is already on, so a key
// that changes meanwhile is not missed.
func (l *leader) continueBuild() (err error) {
	for start := time.Now(); l.build != nil && time.Since(start) < buildSlice; {
		var found []id
		l.build, err = l.scan(l.build, 2*batchSize, func(stored []byte) {
			if i := l.touch(stored, false); i != 0 {
				found = append(found, i)
			}
		})
		if err == nil {
			err = l.readStamps(found)
		}
		if err == nil {
			err = l.measure()
		}
		if err != nil {
			return err
		}
	}
	if l.build != nil {
		return nil
	}
	// On a Cluster the scan may have found old keys, which came with a slot.
	l.requeueApps(func(a *app) bool { return a.coverage == building || (a.coverage == tracked && l.node.Clustered()) })
	for _, a := range l.apps {
		if a.coverage == building {
			a.coverage, a.whole, a.building = tracked, true, nil
			for _, acct := range a.list {
				acct.growth = growth{}
				l.note(acct)
			}
		}
	}
	l.unfinished, l.foreign = true, foreign{}
	l.logger.Info("memory ledger built", "keys", l.ledger.count)
	return nil
}

// idleTimeCommand lacks its key.
const idleTimeCommand = "*3\r\n$6\r\nOBJECT\r\n$8\r\nIDLETIME\r\n"

// readStamps learns when keys that were there before the ledger were last used.
func (l *leader) readStamps(ids []id) error {
	if l.lfu() || !l.hasClock || len(ids) == 0 {
		for _, i := range ids {
			l.ledger.at(i).stamp = l.freshStamp()
		}
		return nil
	}
	l.request = l.request[:0]
	for _, i := range ids {
		l.request = l.appendKey(append(l.request, idleTimeCommand...), i)
	}
	idle, err := l.ask(len(ids))
	if err != nil {
		return err
	}
	for n, i := range ids {
		l.ledger.at(i).stamp = l.freshStamp() - uint32(max(idle[n], 0))
	}
	return nil
}

// A census adds up the usage of the apps that the ledger does not track.
type census struct {
	cursor  []byte
	totals  map[keyspace.Name]usage
	started time.Time
	// paidTo is the time up to which the census has used its share of the backend.
	paidTo time.Time
}

type usage struct{ bytes, keys int64 }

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
		if c.paidTo = c.paidTo.Add(time.Since(start) * censusRest); c.cursor == nil {
			l.endCensus()
			break
		}
	}
	return nil
}

func (l *leader) countPage() (err error) {
	c := &l.census
	var owners []keyspace.Name
	l.request = l.request[:0]
	c.cursor, err = l.scan(c.cursor, batchSize, func(stored []byte) {
		if a, tenant, _, _ := l.owner(stored); a != nil && a.coverage == counted {
			owners = append(owners, keyspace.Name{Env: a.name.Env, App: a.name.App, Tenant: string(tenant)})
			l.request = resp.AppendCommand(l.request, "MEMORY", "USAGE", string(stored), "SAMPLES", firstSamples)
			l.request = resp.AppendCommand(l.request, "PTTL", string(stored))
		}
	})
	if err != nil || len(owners) == 0 {
		return err
	}
	numbers, err := l.ask(2 * len(owners))
	for n := 0; err == nil && n < len(owners); n++ {
		sum, size := c.totals[owners[n]], numbers[2*n]
		if numbers[2*n+1] > 0 && size >= 0 {
			size += l.ttlOverhead
		}
		if size >= 0 {
			c.totals[owners[n]] = usage{sum.bytes + size + keyOverhead, sum.keys + 1}
		}
	}
	return err
}

func (l *leader) endCensus() {
	for name := range l.census.totals {
		l.account(l.apps[name.Stems()[0]], []byte(name.Tenant))
	}
	for _, a := range l.apps {
		if a.coverage != counted {
			continue
		}
		for _, acct := range a.list {
			if total := l.census.totals[acct.name]; total != (usage{acct.bytes, acct.keys}) {
				l.add(acct, total.bytes-acct.bytes, total.keys-acct.keys)
				l.unfinished = true
			}
		}
		if a.countedAt, a.changed = l.census.started, true; !a.surveyed {
			a.surveyed, a.whole, l.unfinished = true, true, true
		}
	}
	l.census.totals = nil
}
