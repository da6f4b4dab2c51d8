package accounting

import (
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// A step of a walk takes about stepBytes of elements, and at most stepElements.
	stepBytes    = 256 << 10
	stepElements = 512
	// The backend rests walkRest times as long as each step took, unless a writer may be waiting for the walk.
	walkRest = 40
	// A walk is repeated after walkEvery, if the collection has changed and nothing asks for it sooner.
	walkEvery = time.Minute
	// An account's writes wait at most suspectFor for a walk, and if that finds nothing, not again for walkEvery.
	suspectFor = 3 * time.Second
	// maxElementOverhead is the most that any type keeps beside an element's own bytes.
	maxElementOverhead = 128
)

// walkScript takes one step. It gives the next cursor, or "" after the last; the number of the small
// elements and their bytes; and the same for those from 1 KiB, as the allocator rounds them.
const walkScript = `#!lua flags=no-writes
local key, kind, cursor, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3] + 0
if redis.call('type', key).ok ~= kind then return {'', 0, 0, 0, 0} end
local items, stride
if kind == 'list' then
  items, stride = redis.call('lrange', key, cursor, cursor + count - 1), 1
  cursor = #items == count and string.format('%d', cursor + count) or ''
elseif kind == 'stream' then
  items, stride = redis.call('xrange', key, cursor == '0' and '-' or '(' .. cursor, '+', 'count', count), 1
  cursor = #items == count and items[count][1] or ''
else
  local page = redis.call(string.sub(kind, 1, 1) .. 'scan', key, cursor, 'count', count)
  items, stride, cursor = page[2], kind == 'set' and 1 or 2, page[1] ~= '0' and page[1] or ''
end
local sums = {cursor, 0, 0, 0, 0}
for i = 1, #items, stride do
  local size = 0
  if kind == 'stream' then
    for _, text in ipairs(items[i][2]) do size = size + #text end
  else
    size = #items[i] + (kind == 'hash' and #items[i + 1] or 0)
  end
  local at = size < 1024 and 2 or 4
  if at == 4 then
    local step = 2 ^ (select(2, math.frexp(size)) - 3)
    size = math.ceil(size / step) * step
  end
  sums[at], sums[at + 1] = sums[at] + 1, sums[at + 1] + size
end
return sums`

// A walker takes the leader's walks, one at a time.
type walker struct {
	walk     *walk // nil between two
	throttle client.Throttle
}

func newWalker() walker { return walker{throttle: client.Throttle{Share: 1.0 / (1 + walkRest)}} }

// A walk adds up the elements of one collection.
type walk struct {
	key    id
	cursor string
	step   int64
	took   time.Duration

	small, smallBytes, large, largeBytes int64
}

// A suspicion is how much an account may have put in its largest collections unseen.
type suspicion struct {
	// unwalked are those that have changed since their last walk began. The account has
	// written unwalkedBytes since, and if it ran commands of unknown cost, any amount.
	unwalked      map[id]struct{}
	unwalkedBytes int64
	ran           bool
	// suspected is as much of that as the backend has grown with no key to show for it.
	suspected   int64
	suspectedAt time.Time
	hurried     bool // a walk is due for such growth, although no write waits for it
}

func (l *leader) wantWalk(acct *account, i id) {
	if acct.unwalked == nil {
		acct.unwalked = map[id]struct{}{}
	}
	acct.unwalked[i] = struct{}{}
	l.suspects[acct] = struct{}{}
}

func (k *largeKeys) forgetGrowth() { k.hasExplained = false }

// suspect puts growth of the backend that no key shows down to the accounts whose figures are
// behind. It may be an outside writer's, so it makes their writes wait, and evicts nothing of theirs.
func (l *leader) suspect(heldBefore int64) {
	k, held, used := &l.largeKeys, l.held(), l.info.Used-l.info.Buffers
	// INFO was read at some point between the two measurements.
	atLeast, atMost := used-max(held, heldBefore), used-min(held, heldBefore)
	if !k.hasExplained || len(l.behind)+len(l.suspects) == 0 {
		k.explained, k.hasExplained = atMost, true
	}
	k.explained = min(k.explained, atMost)
	unexplained := max(atLeast-k.explained, 0)
	for acct := range l.behind {
		if part := min(acct.unsettled, unexplained); part != acct.unexplained {
			acct.unexplained = part
			l.note(acct)
		}
		// What a script adds to a collection shows in no report, and maybe in no quick sample.
		if len(acct.unsure) > 0 && unexplained > max(acct.bytes/driftPart, 256<<10) {
			acct.urgent = true
			l.unfinished = true
		}
	}
	for acct := range l.suspects {
		if before := acct.suspected; l.weighSuspect(acct, unexplained) != before {
			l.note(acct)
		}
	}
}

func (l *leader) weighSuspect(acct *account, unexplained int64) int64 {
	w := l.walker.walk
	if len(acct.unwalked) == 0 && (w == nil || l.ledger.at(w.key).account != acct.index) {
		acct.suspicion = suspicion{suspectedAt: acct.suspectedAt}
		delete(l.suspects, acct)
		return 0
	}
	if !acct.ran {
		unexplained = min(unexplained, acct.unwalkedBytes)
	}
	acct.suspected = 0
	acct.hurried = unexplained > max(acct.bytes/driftPart, 256<<10)
	if acct.hurried && l.at.Sub(acct.suspectedAt) > walkEvery {
		acct.suspectedAt = l.at
	}
	if acct.hurried && l.at.Sub(acct.suspectedAt) < suspectFor {
		acct.suspected = max(unexplained-acct.unexplained, 0)
	}
	return acct.suspected
}

// pickWalk returns the walk that is most needed now, or nil.
func (l *leader) pickWalk() *walk {
	var picked *account
	var key id
	for acct := range l.suspects {
		for i := range acct.unwalked {
			c := l.largeKeys.collections[i]
			misleading := c.hidden > 0 || c.size() < c.deep
			due := acct.hurried || misleading || time.Since(c.walkedAt) > max(walkEvery, 2*walkRest*c.walkTook)
			if due && (picked == nil || acct.suspected > picked.suspected) {
				picked, key = acct, i
			}
		}
	}
	if picked == nil {
		return nil
	}
	delete(picked.unwalked, key)
	return &walk{key: key, cursor: "0", step: 16}
}

// continueWalk takes a step if one is due, and returns how long the next can wait.
func (l *leader) continueWalk() (time.Duration, error) {
	k := &l.walker
	if k.walk != nil && l.accounts[l.ledger.at(k.walk.key).account].suspected == 0 {
		for acct := range l.suspects {
			if acct.suspected > 0 && len(acct.unwalked) > 0 { // Its writes must not wait for a walk that is in no hurry.
				l.wantWalk(l.accounts[l.ledger.at(k.walk.key).account], k.walk.key)
				k.walk = nil
				break
			}
		}
	}
	if k.walk == nil {
		k.walk = l.pickWalk()
	}
	if k.walk == nil {
		return reportEvery, nil
	}
	acct := l.accounts[l.ledger.at(k.walk.key).account]
	if acct.suspected > 0 {
		k.throttle = newWalker().throttle // Steps that a writer waits for run up no debt.
	} else if wait := k.throttle.Pause(); wait > 0 {
		return wait, nil
	}
	start := time.Now()
	if err := l.walkStep(k.walk); err != nil {
		return 0, err
	}
	took := l.backendTime(start, 1)
	k.throttle.Worked(took)
	k.walk.took += took
	if k.walk.cursor == "" {
		l.endWalk(acct, k.walk)
	}
	return took, nil
}

func (l *leader) walkStep(w *walk) error {
	l.request = append(l.request[:0], "*7\r\n$4\r\nEVAL\r\n"...)
	l.request = l.appendKey(resp.AppendBulk(resp.AppendBulk(l.request, walkScript), "1"), w.key)
	for _, arg := range []string{l.largeKeys.collections[w.key].kind, w.cursor, strconv.FormatInt(w.step, 10)} {
		l.request = resp.AppendBulk(l.request, arg)
	}
	replies, err := l.askValues(1)
	if err != nil {
		return err
	}
	w.add(replies[0].Elems)
	return nil
}

// add takes in a reply of walkScript. Anything else ends the walk.
func (w *walk) add(sums []resp.Value) {
	if len(sums) != 5 {
		*w = walk{key: w.key}
		return
	}
	w.cursor = sums[0].Text
	w.small += int64(sums[1].Int())
	w.smallBytes += int64(sums[2].Int())
	w.large += int64(sums[3].Int())
	w.largeBytes += int64(sums[4].Int())
	elements, bytes := int64(sums[1].Int()+sums[3].Int()), int64(sums[2].Int()+sums[4].Int())
	w.step = min(max(stepBytes*(elements+1)/(bytes+1), 1), 2*w.step, stepElements)
}

func (l *leader) endWalk(acct *account, w *walk) {
	c := l.largeKeys.collections[w.key]
	l.walker.walk = nil
	l.unfinished = true
	if c.exact() || w.small+w.large == 0 {
		return
	}
	before := c.size()
	c.takeWalk(w)
	l.resize(w.key, c.size())
	found := c.size() - before
	if found > before/driftPart {
		acct.suspectedAt = time.Time{}
	}
	// Growth that the walk has not found may be in another collection, or have come behind its cursor.
	if len(acct.unwalked) == 0 || found <= before/driftPart {
		acct.unwalkedBytes, acct.ran = 0, false
		l.largeKeys.forgetGrowth()
	}
}

// takeWalk sets the samples against what a walk has found.
func (c *collection) takeWalk(w *walk) {
	length, seen := float64(c.length), float64(w.small+w.large)
	sampled, mean := float64(c.deep)/length, float64(w.smallBytes+w.largeBytes)/seen
	c.walkedAt, c.walkTook, c.hidden = time.Now(), w.took, 0
	switch {
	case w.large > 0 && w.large*100 < w.small: // The large ones are too rare for a sample.
		small := float64(w.smallBytes) / float64(w.small)
		c.meanAtMost = min(max(min(float64(c.quick)/length, sampled), small), small+maxElementOverhead)
		c.hidden = w.largeBytes
	case sampled > 0.8*mean && sampled < 1.1*mean+maxElementOverhead:
		c.meanAtMost = 1.1 * sampled
	default: // The first elements, which are sampled, are unlike the rest.
		truth := mean + map[string]float64{"hash": 48, "set": 32, "zset": 80}[c.kind]
		c.meanAtMost = min(truth, sampled)
		c.hidden = int64((truth - c.meanAtMost) * length)
	}
}
