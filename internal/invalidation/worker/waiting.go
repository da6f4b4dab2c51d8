package worker

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// A source can only acknowledge a batch whole, and perhaps only in order. So a job whose tenant cannot
// be reached is stored before that, on the app's waiting list, from which any worker finishes it.
//
// In format 1 the list is a sorted set in the app's own namespace, beside a count of its bytes. Its
// names are those of dead letters, which nothing evicts or outdates. All scores are 0, so a tenant's
// entries lie together, oldest first. An entry is the tenant, a zero byte, the time of
// publication in 13 digits of Unix milliseconds, and an array in RESP:
//
//	a random id, source, whether it counts, and for each deletion: kind, db, rule, name
const (
	waitingKey      = keyspace.DeadLetters + "{1}:waiting"
	waitingBytesKey = waitingKey + ":bytes"
	headWords       = 3
	deletionWords   = 4

	maxWaitingBytes = 16 << 20
	// A tenant's entries are read in pages that double, so one that is still away costs little.
	firstPage, lastPage = 16, 512
	// noticeAfter is how long a tenant's events wait before it counts as stale.
	noticeAfter = 2 * time.Second
)

//go:embed waiting.lua
var waitingScript string

// A waitingList is one process's view of an app's list.
type waitingList struct {
	logger *slog.Logger
	added  chan struct{}
	copies entryCopies

	mu sync.Mutex // orders changes of the view
	// oldest has, for each tenant on the list, when its first event was published. A map is never changed.
	oldest atomic.Pointer[map[string]time.Time]
	cause  string
}

func newWaitingList(logger *slog.Logger) *waitingList {
	l := &waitingList{logger: logger, added: make(chan struct{}, 1)}
	l.oldest.Store(&map[string]time.Time{})
	return l
}

// holds reports whether a tenant's jobs go straight to the list: to try a server that hangs would hold up the
// others. Keys of no tenant are always tried, since they may be spread over all shards.
func (l *waitingList) holds(tenant string) bool {
	if l == nil || tenant == "" {
		return false
	}
	_, waits := (*l.oldest.Load())[tenant]
	return waits
}

func (l *waitingList) findings() map[string]stale.Finding {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := map[string]stale.Finding{}
	for tenant, published := range *l.oldest.Load() {
		if waited := time.Since(published); waited > noticeAfter {
			found[tenant] = stale.Finding{Waited: waited.Seconds(), Cause: l.cause}
		}
	}
	return found
}

func (p *plan) entryOf(at int) string {
	j := &p.jobs[at]
	words := []string{rand.Text()[:12], j.source, strconv.FormatBool(j.counts)}
	first, _ := slices.BinarySearchFunc(p.deletions, j.event, func(d deletion, event int) int { return cmp.Compare(p.jobs[d.job].event, event) })
	for _, d := range p.deletions[first:] {
		if p.jobs[d.job].event != j.event {
			break
		}
		if d.job == at {
			words = append(words, string(rune(d.kind)), strconv.Itoa(d.db), d.rule, d.name)
		}
	}
	return fmt.Sprintf("%s\x00%013d%s", j.tenant, max(j.published.UnixMilli(), 0), resp.AppendCommand(nil, words...))
}

// addEntry plans the job of an entry.
func (p *plan) addEntry(entry string, rules *rule.Set) error {
	const timeDigits = 13
	tenant, rest, _ := strings.Cut(entry, "\x00")
	frame := []byte(rest[min(timeDigits, len(rest)):])
	var scanner resp.Scanner
	if _, whole, err := scanner.Scan(frame); err != nil || !whole {
		return errUnreadableEntry
	}
	words := resp.Decode(frame).Texts()
	published, err := strconv.ParseInt(rest[:timeDigits], 10, 64)
	if err != nil || len(words)%deletionWords != headWords {
		return errUnreadableEntry
	}
	p.jobs = append(p.jobs, job{tenant: tenant, published: time.UnixMilli(published), source: words[1], counts: words[2] == "true"})
	for d := range slices.Chunk(words[headWords:], deletionWords) {
		db, err := strconv.ParseUint(d[1], 10, 8)
		if err != nil || len(d[0]) != 1 {
			return errUnreadableEntry
		}
		p.add(deletion{job: len(p.jobs) - 1, db: int(db), rule: d[2], joined: rules.Join(tenant, d[3])}, d[0][0], d[3])
	}
	return nil
}

var errUnreadableEntry = errors.New("the waiting list has an entry that no worker wrote: delete " + waitingKey + ", and invalidate the app")

func waitingCommand(entries []string, words ...string) []string {
	return slices.Concat([]string{"EVAL", waitingScript, "2", waitingKey, waitingBytesKey}, words, entries)
}

// add stores the entries of a plan's held jobs. If it fails, their batch must not be acknowledged.
func (l *waitingList) add(conn *client.Conn, p *plan, entries []string) error {
	if len(entries) == 0 {
		return nil
	}
	if l.copies.full() {
		return errListFull()
	}
	reply, err := conn.Call(waitingCommand(entries, "add", strconv.Itoa(maxWaitingBytes))...)
	if err != nil {
		return cmp.Or(p.refusal, err)
	}
	if reply.Int() < 0 {
		return errListFull()
	}
	l.copies.add(entries)
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest := maps.Clone(*l.oldest.Load())
	p.noteHeld(oldest)
	l.publish(oldest, p.refusal)
	select {
	case l.added <- struct{}{}:
	default:
	}
	return nil
}

func errListFull() error {
	return fmt.Errorf("%s of events wait for tenants that cannot be reached: bring their shard or backend back", units.Bytes(maxWaitingBytes))
}

func (p *plan) noteHeld(oldest map[string]time.Time) {
	for _, j := range p.jobs {
		if _, known := oldest[j.tenant]; j.held && !known {
			oldest[strings.Clone(j.tenant)] = j.published
		}
	}
}

// publish needs the lock.
func (l *waitingList) publish(oldest map[string]time.Time, refusal error) {
	l.oldest.Store(&oldest)
	switch {
	case len(oldest) == 0:
		l.cause = ""
	case refusal != nil:
		if l.cause == "" {
			l.logger.Warn("some tenants cannot be reached; their events wait, and the others' go on", "error", refusal)
		}
		l.cause = units.Escape(refusal.Error())
	}
}
