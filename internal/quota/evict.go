package quota

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/glob"
	"github.com/sublet/sublet/internal/limit"
	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/resp"
)

// freshFor is how long after a round's start its figures may still evict.
const freshFor = 250 * time.Millisecond

// What evictScript did with a key. Any other result is the key's new stamp: it
// has been used since its last one, and gets another turn in the queue.
const (
	wasGone    = 0
	wasEvicted = 1
	hasNoTTL   = 2
)

// evictScript decides at the backend, at the moment of eviction, what the ledger
// cannot know for sure: that this gateway still leads, that its figures are
// fresh, and that each key has a TTL if it must, and has not been used.
//
// ARGV is the lease, a key to touch if nothing may be evicted, the leader's name, a
// deadline, the clock to read, and each victim with its stamp, which is negative if
// it must have a TTL. No key is declared, since on a Cluster they are in many slots,
// and one of them may have left.
const evictScript = `#!lua flags=allow-oom,allow-cross-slot-keys
local time = redis.call('time')
if redis.pcall('get', ARGV[1]) ~= ARGV[3] or time[1] * 1e6 + time[2] > ARGV[4] + 0 then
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
	held := l.held()
	foreign := l.foreign.observe(l.at, max(l.used-held, 0))
	if len(l.unsure) > 0 { // Any rise may be theirs.
		foreign = min(foreign, max(l.explained, 0))
	}
	l.share(foreign)
	if l.refuseWants() {
		l.share(foreign)
	}
	cuts := l.plan()
	if len(cuts) > 0 && l.strangers > 0 { // Another gateway's config might forbid it.
		l.postpone(cuts)
		cuts = nil
	}
	evicting := len(cuts) > 0
	for len(cuts) > 0 {
		var err error
		if cuts, err = l.evictSome(cuts); err != nil {
			return err
		}
	}
	if l.used += l.held() - held; evicting {
		l.share(foreign) // Some may have turned out to have nothing to give.
	}
	l.withholdWants()
	return nil
}

// refuseWants turns down the writes that would not fit their account's share even
// after eviction, so that nothing is evicted for them.
func (l *leader) refuseWants() (refused bool) {
	for _, acct := range l.changed {
		if a := acct.app; acct.want > 0 && a.ceiling > 0 && acct.want+acct.stuckBytes > a.ceiling {
			a.wanted, acct.tooBig, acct.want, refused = a.wanted-acct.want, acct.largestWant, 0, true
		}
	}
	return refused
}

// withholdWants keeps waiting the writes for which there is no room yet.
func (l *leader) withholdWants() {
	m := backendMarks(l.maxmemory)
	room := m.hard - l.used - l.outstanding()
	for _, acct := range l.changed {
		a := acct.app
		// While the ledger is built, what is left above soft is for those who write little.
		heavy := a.building[acct.name.Tenant] > (m.hard-m.soft)/16 && l.used+acct.want > m.soft
		if (l.maxmemory > 0 && (acct.want > room || heavy)) || (a.pool > 0 && a.bytes+a.elsewhere+a.unsettled+a.wanted > poolMarks(a.pool).hard) {
			a.wanted, acct.want = a.wanted-acct.want, 0
		}
		room -= acct.want
	}
}

// postpone has the next round look at some accounts again, with fresh figures.
func (l *leader) postpone(cuts []cut) {
	for _, c := range cuts {
		l.postponed, l.unfinished = append(l.postponed, c.account), true
	}
}

func (l *leader) plan() (cuts []cut) {
	for _, acct := range l.postponed {
		if l.accounts[acct.index] == acct {
			l.note(acct)
		}
	}
	l.postponed = nil
	consider := func(acct *account) {
		c := cut{account: acct, to: unbounded}
		if limit := acct.limits.Memory; limit > 0 && acct.bytes > limit {
			c.to, c.forOwn = limit-limit/64, true
		}
		if ceiling := acct.app.ceiling; ceiling > 0 && ceiling-acct.want < c.to {
			c.to, c.forOwn = ceiling-acct.want, false
		}
		switch {
		case acct.bytes <= c.to || acct.stuck() || acct.app.coverage != tracked:
		case len(acct.unsure) > 0:
			acct.urgent = true
			l.postpone([]cut{c})
		default:
			cuts = append(cuts, c)
		}
	}
	for _, a := range l.apps {
		if a.ceiling > 0 {
			for _, acct := range a.list {
				consider(acct)
			}
		}
	}
	for _, acct := range l.changed {
		if acct.app.ceiling == 0 {
			consider(acct)
		}
	}
	return cuts
}

// pick takes the coldest keys off an account's queue, up to a size or a number.
func (l *leader) pick(acct *account, size int64, victims []id) []id {
	for reprieves := 4 * batchSize; size > 0 && acct.queue.head != 0 && len(victims) < batchSize && reprieves > 0; {
		i := acct.queue.head
		e := l.ledger.at(i)
		name := l.ledger.names.get(e.name)
		switch l.ledger.unqueue(&acct.queue, i); {
		case slices.ContainsFunc(acct.limits.Keep, func(pattern string) bool { return glob.Match(pattern, string(name)) }):
			reprieves--
		case l.book.Reads.Take(acct.name, name):
			l.ledger.requeue(&acct.queue, i)
			e.stamp = max(e.stamp, l.freshStamp())
			reprieves--
		default:
			victims, size = append(victims, i), size-int64(e.size)*sizeUnit
		}
	}
	return victims
}

// evictSome evicts one batch, and returns the cuts that remain.
func (l *leader) evictSome(cuts []cut) ([]cut, error) {
	var victims []id
	causes, served := map[*account]bool{}, 0
	for ; served < len(cuts) && len(victims) < batchSize; served++ {
		c := cuts[served]
		victims, causes[c.account] = l.pick(c.account, c.account.bytes-c.to, victims), c.forOwn
	}
	victims, err := l.spareUsed(victims)
	if err != nil {
		return nil, err
	}
	checked := l.sortByCheck(victims)
	results, err := l.runEviction(victims, checked)
	if err != nil {
		return nil, err
	}
	for n, i := range victims {
		acct := l.accounts[l.ledger.at(i).account]
		switch {
		case results == nil:
			back := victims[len(victims)-1-n]
			l.ledger.unpick(&l.accounts[l.ledger.at(back).account].queue, back)
		case results[n] == wasEvicted && causes[acct]:
			l.counters(acct).EvictedByQuota.Add(1)
			l.forget(i)
		case results[n] == wasEvicted:
			l.counters(acct).EvictedByShare.Add(1)
			l.forget(i)
		case results[n] == wasGone:
			l.forget(i)
		case results[n] != hasNoTTL: // One without stays out of the queue until it changes.
			l.ledger.at(i).stamp = uint32(results[n])
			l.ledger.requeue(&acct.queue, i)
		}
	}
	rest := cuts[served:]
	for _, c := range cuts[:served] {
		if l.note(c.account); c.account.bytes > c.to && !c.account.stuck() {
			rest = append(rest, c)
		}
	}
	if (results == nil && len(victims) > 0) || time.Since(l.at) > freshFor/2 {
		l.postpone(rest)
		return nil, nil
	}
	return rest, nil
}

// needsScript reports whether a key must be evicted by evictScript, and not by a plain UNLINK.
func (l *leader) needsScript(e *entry) bool {
	brimming := l.maxmemory > 0 && l.used > l.maxmemory-l.maxmemory/32 // A full server queues no transaction.
	return l.lfu() || brimming || l.node.Clustered() || l.accounts[e.account].limits.Eviction == limit.Volatile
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
			l.request, asked = l.appendKey(append(l.request, idleTimeCommand...), i), asked+1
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
		if idle = idle[1:]; seconds < 0 || int64(now)-seconds <= int64(e.stamp) {
			return false
		}
		e.stamp = now - uint32(seconds)
		l.ledger.requeue(&l.accounts[e.account].queue, i)
		return true
	}), nil
}

// sortByCheck moves to the front the victims that need the script, and counts them.
func (l *leader) sortByCheck(victims []id) (checked int) {
	unchecked := l.idle[:0]
	for _, i := range victims {
		if l.needsScript(l.ledger.at(i)) {
			victims[checked], checked = i, checked+1
		} else {
			unchecked = append(unchecked, i)
		}
	}
	l.idle = unchecked
	copy(victims[checked:], unchecked)
	return checked
}

// runEviction returns a result for each victim, or nil if it is too late to evict any.
//
// The unchecked go in a transaction that the script vetoes by touching a watched
// key. That is cheaper than Lua, and keeps them out of the feed: NOLOOP does not
// cover what a script deletes.
func (l *leader) runEviction(victims []id, checked int) (results []int64, err error) {
	if len(victims) == 0 || l.book.Version() != l.versions[l.name] { // A reload may have changed the policies.
		return nil, nil
	}
	request, replies := l.request[:0], 1
	if checked < len(victims) {
		request, replies = resp.AppendCommand(request, "WATCH", vetoKey(), l.leaseKey()), 5
	}
	request = l.appendEviction(request, victims[:checked])
	if checked < len(victims) {
		request = resp.AppendBulk(resp.AppendArray(resp.AppendCommand(request, "MULTI"), 1+len(victims)-checked), "UNLINK")
		for _, i := range victims[checked:] {
			request = l.appendKey(request, i)
		}
		request = resp.AppendCommand(request, "EXEC")
	}
	l.request = request
	var refusal error
	late := false
	err = l.console.Pipeline(request, replies, func(frame []byte) {
		if resp.IsError(frame) && refusal == nil {
			refusal = errors.New("evict: " + resp.Decode(frame).Text)
		}
		late = late || resp.IsNull(frame)
		for n, values := resp.Elements(frame); n > 0; n-- {
			frame, values = resp.Cut(values)
			results = append(results, resp.Integer(frame))
		}
	})
	if err = errors.Join(err, refusal); err != nil || late { // Any that the script did evict come by the feed.
		return nil, err
	}
	if len(results) > checked { // Which of the unchecked keys had already gone is no matter.
		removed := results[checked]
		for results = results[:checked]; len(results) < len(victims); removed-- {
			results = append(results, min(max(removed, wasGone), wasEvicted))
		}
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
	for _, arg := range []string{"EVAL", evictScript, "0", l.leaseKey(), veto, l.name, strconv.FormatInt(l.clock+freshFor.Microseconds(), 10), clock} {
		request = resp.AppendBulk(request, arg)
	}
	for _, i := range victims {
		request = l.appendKey(request, i)
		e := l.ledger.at(i)
		stamp := int64(max(e.stamp, 1))
		if l.accounts[e.account].limits.Eviction == limit.Volatile {
			stamp = -stamp
		}
		var digits [20]byte
		request = resp.AppendBulk(request, strconv.AppendInt(digits[:0], stamp, 10))
	}
	return request
}

func (l *leader) counters(acct *account) *meter.Counters {
	return l.meters.App(acct.name).Tenant([]byte(acct.name.Tenant))
}
