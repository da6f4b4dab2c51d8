package monitor

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
)

const (
	// A monitor's lines may take maxQueued bytes while they wait to be fetched. While those of
	// all an app's monitors take maxTapped, they may take only leastQueued.
	maxQueued, maxTapped, leastQueued = 4 << 20, 16 << 20, 64 << 10
	// lapseAfter is how long lines are kept for a gateway that has stopped asking for them.
	lapseAfter = 5 * time.Second
)

// A Tap collects the commands of one app and its tenants on this gateway, for their monitors on any.
type Tap struct {
	mu       sync.Mutex
	readers  map[string]*tapReader // by gateway
	byTenant map[string][]*queue   // "" has the app's
	bytes    int
}

// A tapReader is one gateway's part of a tap.
type tapReader struct {
	queues map[int64]*queue // by monitor
	lapse  *time.Timer
}

// A queue holds the lines of one monitor.
type queue struct {
	tenant string
	lines  ring.Queue[numberedLine]
	bytes  int
	count  int64 // of all its commands, with those that found no room
}

type numberedLine struct {
	line

	number int64
}

// A batch is the next lines of one monitor from one gateway.
type batch struct {
	Lines []line `json:"lines,omitempty"`
	// Count is how many commands there have been up to the end of the batch. It shows what was skipped, or lost on the way.
	Count int64 `json:"count"`
}

// Show gives a command to the monitors of a tenant, or for "" to the app's. It calls args only if one has room.
func (t *Tap) Show(tenant string, from Source, args func() [][]byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var l line
	for _, q := range t.byTenant[tenant] {
		q.count++
		if q.bytes >= maxQueued || (t.bytes >= maxTapped && q.bytes >= leastQueued) {
			continue
		}
		if l.Text == "" {
			l = newLine(from, args())
		}
		*q.lines.Push() = numberedLine{l, q.count}
		q.bytes += l.size()
		t.bytes += l.size()
	}
}

// HasTenants reports whether any tenant has a monitor.
func (t *Tap) HasTenants() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byTenant) > min(len(t.byTenant[""]), 1)
}

// Tenants returns the tenants that have monitors.
func (t *Tap) Tenants() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tenants []string
	for tenant := range t.byTenant {
		if tenant != "" {
			tenants = append(tenants, tenant)
		}
	}
	return tenants
}

// set makes a gateway's monitors those given, each with its tenant, and reports whether the tap has any left.
// It calls lapse if there is no further call for that gateway in time.
func (t *Tap) set(gateway string, monitors map[int64]string, lapse func()) (inUse bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.readers[gateway]
	if r == nil {
		r = &tapReader{queues: map[int64]*queue{}, lapse: time.AfterFunc(lapseAfter, lapse)}
		t.readers[gateway] = r
	}
	r.lapse.Reset(lapseAfter)
	for id, q := range r.queues {
		if _, ok := monitors[id]; !ok {
			delete(r.queues, id)
			t.remove(q)
		}
	}
	for id, tenant := range monitors {
		if r.queues[id] == nil {
			r.queues[id] = &queue{tenant: tenant}
			t.byTenant[tenant] = append(t.byTenant[tenant], r.queues[id])
		}
	}
	if len(r.queues) == 0 {
		r.lapse.Stop()
		delete(t.readers, gateway)
	}
	return len(t.readers) > 0
}

func (t *Tap) remove(q *queue) {
	t.bytes -= q.bytes
	t.byTenant[q.tenant] = slices.DeleteFunc(t.byTenant[q.tenant], func(other *queue) bool { return other == q })
	if len(t.byTenant[q.tenant]) == 0 {
		delete(t.byTenant, q.tenant)
	}
}

// take removes about so many bytes of lines for a gateway's monitors, which take turns.
func (t *Tap) take(gateway string, room int) map[int64]*batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	batches, r := map[int64]*batch{}, t.readers[gateway]
	if r == nil {
		return batches
	}
	waiting := maps.Clone(r.queues)
	for len(waiting) > 0 && room > 0 {
		for id, q := range waiting {
			if q.count == 0 || room <= 0 {
				delete(waiting, id)
				continue
			}
			if batches[id] == nil {
				batches[id] = new(batch)
			}
			room -= t.move(q, batches[id])
			if q.lines.Len() == 0 {
				batches[id].Count = q.count
				q.lines.Shrink()
				delete(waiting, id)
			}
		}
	}
	return batches
}

// move takes a queue's first line, if it has one, and returns its size.
func (t *Tap) move(q *queue, to *batch) int {
	if q.lines.Len() == 0 {
		return 0
	}
	first := *q.lines.Front()
	q.lines.Pop()
	q.bytes -= first.size()
	t.bytes -= first.size()
	to.Lines, to.Count = append(to.Lines, first.line), first.number
	return first.size()
}
