package accounting

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// freshFor is how long after a round's start its figures may still evict, beyond the round trips in between.
	freshFor = 250 * time.Millisecond
	// groupSize is how many keys one command evicts, and so how long the backend's other clients wait for it.
	groupSize = 256
)

func (l *leader) freshFor() time.Duration { return freshFor + 16*l.node.RoundTrip() }

// What evictScript did with a key. Any other result is the key's new stamp: it
// has been used since its last one, and gets another turn in the queue.
const (
	notTried   = -1
	wasGone    = 0
	wasEvicted = 1
	hasNoTTL   = 2
)

// evictScript decides at the backend, at the moment of eviction, what the ledger
// cannot know for sure: that no other gateway leads, that its figures are
// fresh, and that each key has a TTL if it must, and has not been used.
//
// ARGV is the lease, a key to touch if nothing may be evicted, the leader's name, a
// deadline, the clock to read, and each victim with its stamp, which is negative if
// it must have a TTL. No key is declared, since on a Cluster they are in many slots,
// and one of them may have left.
const evictScript = `#!lua flags=allow-oom,allow-cross-slot-keys
local time = redis.call('time')
if (redis.pcall('get', ARGV[1]) or ARGV[3]) ~= ARGV[3] or time[1] * 1e6 + time[2] > ARGV[4] + 0 then
  if ARGV[2] ~= '' then redis.call('set', ARGV[2], '', 'px', 1) end
  return false
end
local now, clock, results = time[1] + 0, ARGV[5], {}
for i = 6, #ARGV, 2 do
  local key, stamp, result = ARGV[i], ARGV[i + 1] + 0
  if stamp < 0 then
    stamp = -stamp
    if redis.pcall('pttl', key) == -1 then result = 2 end
  end
  if not result and clock == 'idletime' and stamp < now then
    local used = now - (tonumber(redis.pcall('object', clock, key)) or now)
    if used > stamp then result = used end
  elseif not result and clock == 'freq' and (tonumber(redis.pcall('object', clock, key)) or 0) > stamp then
    result = stamp + 1
  end
  if not result then
    result = redis.pcall('unlink', key)
    if type(result) == 'table' and not string.find(result.err, 'local key') then return result end
  end
  results[#results + 1] = tonumber(result) or 0
end
return results`

// A cut is the size down to which an account must be evicted.
type cut struct {
	account *account
	to      int64
	forOwn  bool // for its own limit, and not for a fair share
}

// makeRoom evicts for whoever is over a limit or a fair share, and decides which
// wants can be met.
func (l *leader) makeRoom() error {
	l.survey()
	start := time.Now()
	l.divided = !l.ceilingsHold()
	if l.divided {
		l.divide()
	}
	if l.refuseWants() {
		l.divide()
	}
	cuts := l.plan()
	if l.divided && len(l.accounts) > manyAccounts {
		l.divideAt = start.Add(min(levelRest*time.Since(start), idleRound))
	}
	if len(cuts) > 0 && l.unintroduced > 0 { // Another gateway's config might forbid it.
		l.postpone(cuts)
		cuts = nil
	}
	held := l.held()
	for len(cuts) > 0 {
		var err error
		if cuts, err = l.evictSome(cuts); err != nil {
			return err
		}
	}
	l.info.Used += l.held() - held
	l.reviewCeilings()
	l.addUpExcess()
	l.withholdWants()
	return nil
}

// postpone has the next round look at some accounts again, with fresh figures.
func (l *leader) postpone(cuts []cut) {
	for _, c := range cuts {
		l.postponed = append(l.postponed, c.account)
		l.unfinished = true
	}
}

// cutOf returns the size to which an account must keep.
func (l *leader) cutOf(acct *account) cut {
	c := cut{account: acct, to: min(acct.backendCeiling()-l.division.wantOfBackend(acct), acct.ceilingOf(acct.app.inPool)-acct.want.Least)}
	if limit := acct.limits.Memory; limit > 0 && acct.held.Size > limit && limit-limit/64 < c.to {
		c.to, c.forOwn = limit-limit/64, true
	}
	return c
}

// over returns how much must be evicted for sure: keys that have changed may take less than they did.
func (c cut) over() int64 { return c.account.held.Size - c.account.inDoubt - c.to }

// eachAtRisk visits the accounts that may be over a limit or a ceiling.
func (l *leader) eachAtRisk(visit func(*account)) {
	for _, a := range l.apps {
		if l.divided && a.short() {
			for _, acct := range a.list {
				visit(acct)
			}
		}
	}
	for _, acct := range l.changed {
		if !l.divided || !acct.app.short() {
			visit(acct)
		}
	}
}

func (l *leader) plan() (cuts []cut) {
	for _, acct := range l.postponed {
		if l.accounts[acct.index] == acct {
			l.note(acct)
		}
	}
	l.postponed = nil
	expiring := l.ledger.soonest < l.now() // No live key goes while expired ones are left.
	l.eachAtRisk(func(acct *account) {
		switch c := l.cutOf(acct); {
		case acct.held.Size <= c.to || acct.fixed == acct.bytes || acct.app.coverage == counted:
		case acct.urgent || expiring || c.over() <= 0:
			l.postpone([]cut{c})
		default:
			cuts = append(cuts, c)
		}
	})
	return cuts
}

// addUpExcess sets how much memory the backend's writers must wait for.
func (l *leader) addUpExcess() {
	var excess int64
	for _, a := range l.apps {
		excess += a.pending
	}
	l.eachAtRisk(func(acct *account) {
		size := acct.held.Size + acct.unseen(l.build.scanned)
		over := size + l.division.wantOfBackend(acct) - acct.backendCeiling()
		if acct.limits.Eviction != settings.NoEviction && over > 0 {
			excess += min(over, size-acct.held.Fixed)
		}
	})
	l.division.excess = excess
}

// pick takes the coldest keys off an account's queue, up to a size or a number.
func (l *leader) pick(acct *account, size int64, victims []id, most int) []id {
	for reprieves := 4 * most; size > 0 && acct.queue.head != 0 && len(victims) < most && reprieves > 0; {
		i := acct.queue.head
		e := l.ledger.at(i)
		l.ledger.unqueue(&acct.queue, i)
		switch {
		case e.flags&dirty != 0: // It is queued again once it has been measured.
		case l.controller.Reads.Take(acct.name, l.ledger.names.get(e.name)):
			l.ledger.requeue(&acct.queue, i)
			e.stamp = max(e.stamp, l.freshStamp())
			reprieves--
		default:
			victims = append(victims, i)
			size -= int64(e.size) * sizeUnit
		}
	}
	return victims
}

// evictSome evicts one batch, and returns the cuts that remain.
func (l *leader) evictSome(cuts []cut) ([]cut, error) {
	var victims []id
	causes, served, most := map[*account]bool{}, 0, l.batchSize()/2
	for ; served < len(cuts) && len(victims) < most; served++ {
		c := cuts[served]
		victims = l.pick(c.account, c.over(), victims, most)
		causes[c.account] = c.forOwn
	}
	victims, err := l.spareUsed(victims)
	if err != nil {
		return nil, err
	}
	results, err := l.runEviction(victims)
	if err != nil {
		return nil, err
	}
	for acct, forOwn := range causes {
		if !forOwn && slices.Contains(results, wasEvicted) {
			l.logEviction(acct)
		}
	}
	for n, i := range slices.Backward(victims) {
		acct := l.accounts[l.ledger.at(i).account]
		l.takeResult(acct, i, results[n], causes[acct])
	}
	rest := cuts[served:]
	for _, c := range cuts[:served] {
		if c.over() > 0 && c.account.queue.head != 0 {
			rest = append(rest, c)
		}
	}
	if slices.Contains(results, notTried) || time.Since(l.at) > l.freshFor()/2 {
		l.postpone(rest)
		l.unfinished = true
		return nil, nil
	}
	return rest, nil
}

func (l *leader) takeResult(acct *account, i id, result int64, forOwn bool) {
	switch {
	case result == notTried:
		l.ledger.unpick(&acct.queue, i)
	case result == wasEvicted && forOwn:
		l.counters(acct).EvictedByQuota.Add(1)
		l.forget(i)
	case result == wasEvicted:
		l.counters(acct).EvictedByShare.Add(1)
		l.forget(i)
	case result == wasGone:
		l.forget(i)
	case result == hasNoTTL:
		l.ledger.setDeadline(i, 0)
		l.classify(i)
	default:
		l.ledger.at(i).stamp = uint32(result)
		l.ledger.requeue(&acct.queue, i)
	}
}

// needsScript reports whether a key must be evicted by evictScript, and not by a plain UNLINK.
func (l *leader) needsScript(e *entry) bool {
	full := l.info.MaxMemory > 0 && brimming(l.info) // A full server queues no transaction.
	return l.lfu() || full || l.node.Clustered() || l.accounts[e.account].limits.Eviction == settings.Volatile
}

// spareUsed gives another turn to the victims that have been used since their stamp,
// and returns the rest. Asking costs the backend a fraction of what the script does.
// Its clock cannot tell anything of a key that was used within the last second or so.
func (l *leader) spareUsed(victims []id) ([]id, error) {
	now := l.freshStamp()
	inDoubt := func(i id) bool { e := l.ledger.at(i); return l.hasClock && e.stamp < now-1 && !l.needsScript(e) }
	asked := 0
	l.request = l.request[:0]
	for _, i := range victims {
		if inDoubt(i) {
			l.request = l.appendKey(append(l.request, idleTimeCommand...), i)
			asked++
		}
	}
	if asked == 0 {
		return victims, nil
	}
	idle, err := l.ask(asked)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(victims, func(i id) bool {
		if !inDoubt(i) {
			return false
		}
		e, seconds := l.ledger.at(i), idle[0]
		idle = idle[1:]
		if seconds < 0 || int64(now)-seconds <= int64(e.stamp) {
			return false
		}
		e.stamp = now - uint32(seconds)
		l.ledger.requeue(&l.accounts[e.account].queue, i)
		return true
	}), nil
}

// runEviction sorts the victims, and returns a result for each.
//
// Those that need no check go in a transaction that the script vetoes by touching a watched
// key. That is cheaper than Lua, and keeps them out of the feed: NOLOOP does not
// cover what a script deletes.
func (l *leader) runEviction(victims []id) ([]int64, error) {
	results := slices.Repeat([]int64{notTried}, len(victims))
	if len(victims) == 0 || l.controller.Version() != l.versions[l.name] { // A reload may have changed the policies.
		return results, nil
	}
	var checked, unchecked []id
	for _, i := range victims {
		if l.needsScript(l.ledger.at(i)) {
			checked = append(checked, i)
		} else {
			unchecked = append(unchecked, i)
		}
	}
	copy(victims[copy(victims, checked):], unchecked)
	request, count := l.request[:0], 0
	for group := range slices.Chunk(checked, groupSize) {
		request = l.appendEviction(request, group)
		count++
	}
	for group := range slices.Chunk(unchecked, groupSize) {
		request = l.appendEviction(resp.AppendCommand(request, "WATCH", vetoKey(), l.leaseKey()), nil)
		request = resp.AppendBulk(resp.AppendArray(resp.AppendCommand(request, "MULTI"), 1+len(group)), "UNLINK")
		for _, i := range group {
			request = l.appendKey(request, i)
		}
		request = resp.AppendCommand(request, "EXEC")
		count += 5
	}
	l.request = request
	var replies []resp.Value
	if err := l.conn.Pipeline(request, count, func(frame []byte) { replies = append(replies, resp.Decode(frame)) }); err != nil {
		return nil, err
	}
	for _, reply := range replies {
		// A server that has filled up since the round began refuses the transaction. The next round uses the script.
		if reply.IsError() && !strings.HasPrefix(reply.Text, "OOM ") && !strings.HasPrefix(reply.Text, "EXECABORT ") {
			return nil, errors.New("evict: " + reply.Text)
		}
	}
	for group := range slices.Chunk(results[:len(checked)], groupSize) {
		for n, result := range replies[0].Elems {
			group[n] = int64(result.Int())
		}
		replies = replies[1:]
	}
	for group := range slices.Chunk(results[len(checked):], groupSize) {
		if exec := replies[4].Elems; len(exec) == 1 { // Which of the keys had already gone is no matter.
			for n := range group {
				group[n] = min(max(int64(exec[0].Int()-n), wasGone), wasEvicted)
			}
		}
		replies = replies[5:]
	}
	return results, nil
}

func (l *leader) appendEviction(request []byte, victims []id) []byte {
	clock := "idletime"
	if !l.hasClock {
		clock = "none"
	} else if l.lfu() {
		clock = "freq"
	}
	request = resp.AppendArray(request, 8+2*len(victims))
	veto := vetoKey()
	if l.node.Clustered() {
		veto = ""
	}
	for _, arg := range []string{"EVAL", evictScript, "0", l.leaseKey(), veto, l.name, strconv.FormatInt(l.clock+l.freshFor().Microseconds(), 10), clock} {
		request = resp.AppendBulk(request, arg)
	}
	for _, i := range victims {
		request = l.appendKey(request, i)
		e := l.ledger.at(i)
		stamp := int64(max(e.stamp, 1))
		if l.accounts[e.account].limits.Eviction == settings.Volatile {
			stamp = -stamp
		}
		var digits [20]byte
		request = resp.AppendBulk(request, strconv.AppendInt(digits[:0], stamp, 10))
	}
	return request
}

func (l *leader) counters(acct *account) *counter.Set {
	return l.registry.App(acct.name).Tenant([]byte(acct.name.Tenant))
}
