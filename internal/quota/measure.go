package quota

import (
	"errors"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/resp"
)

const (
	// batchSize is how many keys go to the backend at once, and so how long its
	// other clients wait behind the leader.
	batchSize = 256
	// keyOverhead is what MEMORY USAGE leaves out: a key's share of the hash tables.
	keyOverhead = 24
	// A key that looks smaller than largeSize has fewer elements than firstSamples,
	// so its figure is exact. A sample of a larger one can be wrong many times over.
	largeSize    = 16 << 10
	firstSamples = "1000"
	// Measuring a large collection exactly blocks the backend. That is done when a
	// quick sample has moved by 1/driftPart, when room is short, or after settleEvery,
	// and is followed by exactRest times as long without.
	quickSamples = "5"
	driftPart    = 20
	settleEvery  = time.Minute
	exactRest    = 3
	// auditSize is how many keys are measured again in each idle round, in case
	// they have changed without the feed saying so.
	auditSize = 64
)

// A large is what is known of a large key beyond its entry.
type large struct{ sample int64 } // the quick figure when it was last measured exactly

func (l *leader) takeFeed() {
	l.spare = l.inbox.takeChanged(l.spare)
	for names := l.spare; len(names) > 0; {
		var stored []byte
		var ok bool
		if stored, names, ok = resp.CutBulk(names); !ok {
			break
		}
		l.touch(stored, true)
	}
	if time.Since(l.lastAudit) < idleRound {
		return
	}
	l.lastAudit = time.Now()
	for range min(auditSize, int(l.ledger.top)) {
		if l.audited = l.audited%l.ledger.top + 1; l.ledger.at(l.audited).flags&live != 0 {
			l.enlist(l.audited)
		}
	}
}

func (l *leader) touchAll(keys [][]byte) {
	for _, stored := range keys {
		l.touch(stored, true)
	}
}

// touch has a key measured. used says that it has just been written.
func (l *leader) touch(stored []byte, used bool) id {
	a, tenant, db, key := l.owner(stored)
	if a == nil || a.coverage == counted {
		return 0
	}
	acct, before := l.account(a, tenant), l.ledger.count
	i := l.ledger.find(acct.index, db, key)
	if l.ledger.count > before {
		acct.entries++
		l.book.Reads.Take(acct.name, key) // The miss that led to this write was no use of it.
	} else if !used {
		return 0
	}
	if used {
		l.ledger.at(i).stamp = l.freshStamp()
		l.ledger.at(i).flags |= written
	}
	l.ledger.requeue(&acct.queue, i)
	l.enlist(i)
	return i
}

func (l *leader) freshStamp() uint32 {
	if l.lfu() {
		return 5 // The count that a new key starts with.
	}
	return uint32(l.clock / 1e6)
}

func (l *leader) enlist(i id) {
	if e := l.ledger.at(i); e.flags&dirty == 0 {
		e.flags |= dirty
		l.dirty = append(l.dirty, i)
	}
}

// appendKey appends an entry's stored name as an argument.
func (l *leader) appendKey(dst []byte, i id) []byte {
	e := l.ledger.at(i)
	acct, name := l.accounts[e.account], l.ledger.names.get(e.name)
	prefix := acct.prefix
	if e.db != 0 {
		prefix = acct.name.In(acct.app.configs[0].Layout).Prefix(int(e.db))
	}
	return append(prefix.Append(resp.AppendHeader(dst, '$', prefix.Len()+len(name)), name), '\r', '\n')
}

func (l *leader) appendUsage(dst []byte, i id, samples string) []byte {
	dst = l.appendKey(append(dst, "*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...), i)
	return resp.AppendBulk(append(dst, "$7\r\nSAMPLES\r\n"...), samples)
}

// ask sends l.request, and returns the number in each reply: -1 for a null.
func (l *leader) ask(replies int) ([]int64, error) {
	var refusal error
	l.numbers = l.numbers[:0]
	err := l.console.Pipeline(l.request, replies, func(frame []byte) {
		n := resp.Integer(frame)
		if resp.IsNull(frame) || (resp.IsError(frame) && redirected(string(frame[1:]))) { // It is gone, or not this node's.
			n = -1
		} else if resp.IsError(frame) {
			refusal = errors.New(resp.Decode(frame).Text)
		}
		l.numbers = append(l.numbers, n)
	})
	if l.request = l.request[:0]; cap(l.request) > 1<<20 {
		l.request = nil
	}
	return l.numbers, errors.Join(err, refusal)
}

// measure brings the dirty keys up to date.
func (l *leader) measure() error {
	all := l.dirty
	l.dirty = l.idle[:0]
	for batch := range slices.Chunk(all, batchSize) {
		l.request = l.request[:0]
		for _, i := range batch {
			samples := firstSamples
			if l.larges[i] != nil {
				samples = quickSamples
			}
			l.request = l.appendUsage(l.request, i, samples)
		}
		sizes, err := l.ask(len(batch))
		if err != nil {
			return err
		}
		if sizes, err = l.addTTLs(batch, sizes); err != nil {
			return err
		}
		for n, i := range batch {
			l.record(i, sizes[n])
		}
		if err := l.renewIfDue(); err != nil {
			return err
		}
	}
	if l.idle = all; cap(all) > 1<<18 {
		l.idle = nil
	}
	return nil
}

// addTTLs adds what MEMORY USAGE leaves out for a TTL, to the keys that are so
// small that it matters.
func (l *leader) addTTLs(batch []id, sizes []int64) ([]int64, error) {
	var small []int
	for n, size := range sizes {
		if size > 0 && size < 16*l.ttlOverhead {
			small, l.request = append(small, n), l.appendKey(append(l.request, "*2\r\n$4\r\nPTTL\r\n"...), batch[n])
		}
	}
	if len(small) == 0 {
		return sizes, nil
	}
	sizes = slices.Clone(sizes)
	ttls, err := l.ask(len(small))
	for n, ttl := range ttls {
		if ttl > 0 {
			sizes[small[n]] += l.ttlOverhead
		}
	}
	return sizes, err
}

func (l *leader) record(i id, size int64) {
	e := l.ledger.at(i)
	acct, big, wasWritten := l.accounts[e.account], l.larges[i], e.flags&written != 0
	e.flags &^= dirty | written
	switch {
	case size < 0:
		acct.vanished++
		l.forget(i)
		return
	case big == nil && size < largeSize:
		l.resize(i, size)
		return
	case big == nil:
		l.larges[i], acct.urgent = new(large), true
		l.resize(i, size)
	case max(size-big.sample, big.sample-size) > big.sample/driftPart:
		acct.urgent = true
	case !wasWritten:
		return
	}
	if acct.unsure == nil {
		acct.unsure = map[id]struct{}{}
	}
	if len(acct.unsure) == 0 {
		acct.settledAt = l.at
	}
	acct.unsure[i], l.unsure[acct] = struct{}{}, struct{}{}
	l.note(acct)
}

func (l *leader) resize(i id, size int64) {
	e := l.ledger.at(i)
	acct, units, keys := l.accounts[e.account], uint32(min((size+keyOverhead+sizeUnit/2)/sizeUnit, 1<<32-1)), int64(0)
	if e.flags&known == 0 {
		keys = 1
	} else if units == e.size && acct.stuck() == (acct.stuckBytes > 0) {
		return
	}
	growth := (int64(units) - int64(e.size)) * sizeUnit
	e.size, e.flags = units, e.flags|known
	acct.growth.add(l.at, growth)
	l.add(acct, growth, keys)
}

// forget takes a key that is gone out of the ledger.
func (l *leader) forget(i id) {
	e := l.ledger.at(i)
	acct, keys := l.accounts[e.account], int64(0)
	if e.flags&known != 0 {
		keys = 1
	}
	l.ledger.unqueue(&acct.queue, i)
	l.add(acct, -int64(e.size)*sizeUnit, -keys)
	if l.larges[i] != nil {
		delete(l.larges, i)
		delete(acct.unsure, i)
	}
	acct.entries--
	l.ledger.remove(i)
}

// settle measures exactly the large keys of the accounts whose figures must be sure.
func (l *leader) settle() error {
	start, held := time.Now(), l.held()
	// What a script adds to a large key shows in no report, and maybe in no sample.
	l.explained = min(l.explained, l.used-held)
	unexplained := l.used-held-l.explained > max(held/100, 256<<10)
	for acct := range l.unsure {
		acct.urgent = acct.urgent || (unexplained && acct.ran)
		if len(acct.unsure) > 0 {
			if !l.mustBeSure(acct) {
				continue
			}
			if start.Before(l.nextExact) {
				l.unfinished = true
				continue
			}
			if err := l.measureExactly(acct); err != nil {
				return err
			}
		}
		acct.app.unsettled -= acct.unsettled
		acct.unsettled, acct.urgent, acct.ran, acct.unsure = 0, false, false, nil
		delete(l.unsure, acct)
		l.note(acct)
	}
	if len(l.unsure) == 0 || (unexplained && !l.unfinished) {
		l.explained = l.used - l.held()
	}
	if spent := time.Since(start); spent > time.Millisecond {
		l.nextExact = time.Now().Add(exactRest * spent)
	}
	return nil
}

// held returns the memory of all apps' keys.
func (l *leader) held() (bytes int64) {
	for _, a := range l.apps {
		bytes += a.bytes
	}
	return bytes
}

func (l *leader) mustBeSure(acct *account) bool {
	a := acct.app
	crowded := acct.limits.Memory > 0 && acct.bytes+2*acct.unsettled >= acct.limits.Memory
	crowded = crowded || (a.pool > 0 && a.bytes+a.elsewhere+2*a.unsettled >= poolMarks(a.pool).soft)
	// A sample can miss a few huge elements, but what was written for them is known.
	return acct.urgent || crowded || acct.unsettled > acct.bytes/driftPart+largeSize || l.at.Sub(acct.settledAt) > settleEvery
}

func (l *leader) measureExactly(acct *account) error {
	ids := make([]id, 0, len(acct.unsure))
	for i := range acct.unsure {
		ids = append(ids, i)
	}
	for batch := range slices.Chunk(ids, batchSize/8) {
		l.request = l.request[:0]
		for _, i := range batch {
			l.request = l.appendUsage(l.appendUsage(l.request, i, quickSamples), i, "0")
		}
		sizes, err := l.ask(2 * len(batch))
		if err != nil {
			return err
		}
		for n, i := range batch {
			if sample, size := sizes[2*n], sizes[2*n+1]; size >= 0 { // The feed will report one that has just gone.
				if l.larges[i].sample = sample; size < largeSize {
					delete(l.larges, i)
				}
				l.resize(i, size)
			}
		}
		if err := l.renewIfDue(); err != nil {
			return err
		}
	}
	return nil
}

// blameEvictions shares the backend's own evictions among the accounts whose keys
// vanished meanwhile. The feed gives no reason for a change, so a key that a
// client deleted in the same few milliseconds may take the blame of another.
func (l *leader) blameEvictions() {
	var vanished int64
	for _, acct := range l.changed {
		vanished += int64(acct.vanished)
	}
	left := min(l.evictions, vanished)
	if l.evictions -= left; vanished == 0 && !l.inbox.hasChanges() {
		l.evictions = 0 // They were no app's.
	}
	for _, acct := range l.changed {
		if acct.vanished > 0 {
			share := left * int64(acct.vanished) / vanished
			left, vanished, acct.vanished = left-share, vanished-int64(acct.vanished), 0
			if share > 0 {
				l.counters(acct).EvictedByRedis.Add(uint64(share))
			}
		}
	}
}
