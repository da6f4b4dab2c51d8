package accounting

import (
	"errors"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// A key that looks smaller than largeSize has fewer elements than firstSamples,
	// so its figure is exact. A sample of a larger one can be wrong many times over.
	largeSize    = 16 << 10
	firstSamples = "1000"
	// nearBatch is how many keys are measured in one exchange with a backend that is near. It
	// reads a pipeline 16 KiB at a time, so the length of one does not hold up its other clients.
	nearBatch = 2048
	farBatch  = 16384
	// auditSize is how many keys are measured again in each idle round, in case
	// they have changed without the feed saying so.
	auditSize = 64
)

// batchSize returns how many keys are worth a round trip.
func (l *leader) batchSize() int {
	return min(nearBatch+int(l.node.RoundTrip()/time.Microsecond), farBatch)
}

// A recheck goes round the ledger, and has its keys measured again.
type recheck struct {
	at   id
	left id // to be done at once, and not at the audit's pace
	last time.Time
}

func (l *leader) feedPending() bool { return l.hasFeed && l.transport.Feed().Pending() }

// takeChanges has the keys measured that have changed or expired, and a few more.
func (l *leader) takeChanges(reports []*message) {
	if l.hasFeed {
		l.spare = l.transport.Feed().Take(l.spare)
	}
	for stored := range client.Keys(l.spare) {
		l.touch(stored, true)
	}
	for _, m := range reports {
		for stored := range client.Keys(m.Changed) {
			l.touch(stored, true)
		}
	}
	l.ledger.expired(l.now(), 4*l.batchSize(), l.enlist)

	r := &l.recheck
	count := min(r.left, id(l.batchSize()))
	r.left -= count
	if time.Since(r.last) >= idleRound {
		count = max(count, min(auditSize, l.ledger.top))
		r.last = time.Now()
	}
	for range count {
		r.at = r.at%l.ledger.top + 1
		if l.ledger.at(r.at).flags&live != 0 {
			l.enlist(r.at)
		}
	}
	l.unfinished = l.unfinished || r.left > 0 || l.ledger.soonest <= l.now()
}

func (l *leader) touchAll(keys [][]byte) {
	for _, stored := range keys {
		l.touch(stored, true)
	}
}

// touch returns a key's entry, or 0 if the ledger is not for it. A key that is new there,
// or that has just been written, is measured.
func (l *leader) touch(stored []byte, wasWritten bool) (i id, fresh bool) {
	a, tenant, db, key := l.owner(stored)
	if a == nil || a.coverage == counted {
		return 0, false
	}
	acct, before := l.account(a, tenant), l.ledger.count
	i = l.ledger.find(acct.index, db, key)
	fresh = l.ledger.count > before
	if fresh {
		acct.entries++
		l.controller.Reads.Take(acct.name, key) // The miss that led to this write was no use of it.
	}
	if wasWritten {
		acct.churn.rewritten = acct.churn.rewritten || !fresh
		l.ledger.at(i).stamp = l.freshStamp()
		l.ledger.at(i).flags |= written
		l.ledger.unqueue(&acct.queue, i)
	}
	if fresh || wasWritten {
		l.enlist(i)
	}
	return i, fresh
}

func (l *leader) freshStamp() uint32 {
	if l.lfu() {
		return 5 // The count that a new key starts with.
	}
	return uint32(l.clock / 1e6)
}

func (l *leader) enlist(i id) {
	e := l.ledger.at(i)
	if e.flags&dirty != 0 {
		return
	}
	acct := l.accounts[e.account]
	if len(acct.dirty) == 0 {
		l.behind[acct] = struct{}{}
	}
	e.flags |= dirty
	acct.dirty = append(acct.dirty, i)
	acct.inDoubt += int64(e.size) * sizeUnit
}

// claim takes a key that has just been enlisted off its account's list again, for a caller that measures it at once.
func (l *leader) claim(i id) {
	acct := l.accounts[l.ledger.at(i).account]
	acct.dirty = acct.dirty[:len(acct.dirty)-1]
}

// appendKey appends an entry's stored name as an argument.
func (l *leader) appendKey(dst []byte, i id) []byte {
	e := l.ledger.at(i)
	acct, name := l.accounts[e.account], l.ledger.names.get(e.name)
	prefix := acct.prefix
	if e.db != 0 {
		prefix = acct.app.configs[0].Space(acct.name).Prefix(int(e.db))
	}
	return append(prefix.Append(resp.AppendHeader(dst, '$', prefix.Len()+len(name)), name), '\r', '\n')
}

func (l *leader) appendUsage(dst []byte, i id, samples string) []byte {
	return appendSamples(l.appendKey(append(dst, l.sizeCommand...), i), samples)
}

// ask sends l.request, and returns the number in each reply: -1 for a null.
func (l *leader) ask(replies int) ([]int64, error) {
	var refusal error
	l.numbers = l.numbers[:0]
	err := l.conn.Pipeline(l.request, replies, func(frame []byte) {
		n := resp.Integer(frame)
		if resp.IsNull(frame) || (resp.IsError(frame) && redirected(string(frame[1:]))) { // It is gone, or not this node's.
			n = -1
		} else if resp.IsError(frame) {
			refusal = errors.New(resp.Decode(frame).Text)
		}
		l.numbers = append(l.numbers, n)
	})
	l.request = l.request[:0]
	if cap(l.request) > 8<<20 {
		l.request = nil
	}
	return l.numbers, errors.Join(err, refusal)
}

// measure brings dirty keys up to date. An account that has very many gets only some done in
// each round, so that it alone waits for them. If those turn out as they were, as when keys are
// only overwritten, the rest can wait too, and each is then measured once for many writes.
func (l *leader) measure() error {
	type slice struct{ count, bytes, keys int64 }
	most, taken := max(2*l.batchSize()/max(len(l.behind), 1), leastSlice), map[*account]slice{}
	batch := l.batch[:0]
	for acct := range l.behind {
		count := l.sliceSize(acct, most)
		if count > 0 && len(acct.unsure) == 0 {
			acct.unsettled -= acct.unsettled / int64(len(acct.dirty)) * int64(count)
		}
		batch = append(batch, acct.dirty[:count]...)
		acct.dirty = acct.dirty[count:]
		if len(acct.dirty) == 0 {
			acct.dirty = nil
		}
		if count >= leastSlice {
			taken[acct] = slice{int64(count), acct.bytes, acct.keys}
		}
	}
	l.batch = batch
	if err := l.measureKeys(batch); err != nil {
		return err
	}
	l.backlog = false
	for acct, before := range taken {
		change := max(acct.bytes-before.bytes, before.bytes-acct.bytes)
		acct.churn.steady = before.keys > 0 && change < before.bytes/before.keys*before.count/16
		if len(acct.dirty) > 0 {
			l.backlog = true
			l.unfinished = l.unfinished || !acct.churn.steady || l.crowded(acct)
			l.note(acct)
		}
	}
	return nil
}

// measureKeys measures keys that have been taken off their accounts' dirty lists.
func (l *leader) measureKeys(all []id) error {
	for batch := range slices.Chunk(all, l.batchSize()) {
		l.request = l.request[:0]
		for _, i := range batch {
			samples := firstSamples
			if l.largeKeys.collections[i] != nil {
				samples = quickSamples
			}
			// PTTL comes first, as it removes a key that has expired.
			l.request = l.appendUsage(l.appendKey(append(l.request, "*2\r\n$4\r\nPTTL\r\n"...), i), i, samples)
		}
		numbers, err := l.ask(2 * len(batch))
		if err != nil {
			return err
		}
		var grown []id
		for n, i := range batch {
			if l.record(i, numbers[2*n], numbers[2*n+1]) {
				grown = append(grown, i)
			}
		}
		if err := l.findCollections(grown); err != nil {
			return err
		}
		if err := l.renewIfDue(); err != nil {
			return err
		}
	}
	return nil
}

// record takes a key's replies to PTTL and MEMORY USAGE. It reports whether the key may have become a large collection.
func (l *leader) record(i id, ttl, size int64) (grown bool) {
	e := l.ledger.at(i)
	acct, wasWritten := l.accounts[e.account], e.flags&written != 0
	acct.inDoubt -= int64(e.size) * sizeUnit
	e.flags &^= dirty | written
	if size < 0 {
		acct.vanished++
		if e.deadline != 0 && e.deadline <= l.now()+1 { // Deadlines are rounded up.
			l.counters(acct).CountExpired()
		}
		l.forget(i)
		return false
	}
	l.ledger.setDeadline(i, l.deadlineOf(ttl))
	c := l.largeKeys.collections[i]
	if c != nil {
		l.noteChange(acct, i, c, size, wasWritten)
	} else {
		l.resize(i, size)
	}
	l.classify(i)
	return c == nil && size >= largeSize
}

// resize takes what MEMORY USAGE would give for a key, if it were exact.
func (l *leader) resize(i id, size int64) {
	e := l.ledger.at(i)
	if e.deadline != 0 {
		size += l.ttlOverhead
	}
	units := uint32(min((size+share.KeyOverhead+sizeUnit/2)/sizeUnit, 1<<32-1))
	if units == e.size {
		return
	}
	acct := l.accounts[e.account]
	acct.growth.add(l.at, (int64(units)-int64(e.size))*sizeUnit)
	l.count(acct, e, -1)
	e.size, e.flags = units, e.flags|known
	l.count(acct, e, 1)
	l.nameIfLarge(i)
	l.note(acct)
}

// count adds an entry to its account's figures, or with a sign of -1 takes it out.
func (l *leader) count(acct *account, e *entry, sign int64) {
	if e.flags&known == 0 {
		return
	}
	bytes := int64(e.size) * sizeUnit
	acct.bytes += sign * bytes
	acct.keys += sign
	acct.app.sizes.add(bytes, sign)
	if e.flags&fixed != 0 {
		acct.fixed += sign * bytes
	}
	if e.flags&dirty != 0 {
		acct.inDoubt += sign * bytes
	}
}

// classify puts a measured key in its account's queue if it may be evicted, and otherwise among the fixed bytes.
func (l *leader) classify(i id) {
	e := l.ledger.at(i)
	acct := l.accounts[e.account]
	stays := acct.limits.Eviction == settings.NoEviction || (acct.limits.Eviction == settings.Volatile && e.deadline == 0)
	for _, pattern := range acct.limits.Keep {
		stays = stays || glob.Match(pattern, string(l.ledger.names.get(e.name)))
	}
	if stays != (e.flags&fixed != 0) {
		l.count(acct, e, -1)
		e.flags ^= fixed
		l.count(acct, e, 1)
		l.note(acct)
	}
	switch {
	case stays:
		l.ledger.unqueue(&acct.queue, i)
	case e.flags&(queued|written) == 0:
		l.ledger.requeue(&acct.queue, i)
	}
}

// forget takes a key that is gone out of the ledger. It must not be on a dirty list.
func (l *leader) forget(i id) {
	e := l.ledger.at(i)
	acct := l.accounts[e.account]
	l.ledger.unqueue(&acct.queue, i)
	l.count(acct, e, -1)
	l.dropCollection(acct, i)
	delete(l.largeKeys.named, i)
	acct.entries--
	l.ledger.remove(i)
	l.note(acct)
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
	l.evictions -= left
	if vanished == 0 && !l.feedPending() {
		l.evictions = 0 // They were no app's.
	}
	for _, acct := range l.changed {
		if acct.vanished > 0 {
			part := left * int64(acct.vanished) / vanished
			left -= part
			vanished -= int64(acct.vanished)
			acct.vanished = 0
			if part > 0 {
				l.counters(acct).EvictedByRedis.Add(uint64(part))
			}
		}
	}
}
