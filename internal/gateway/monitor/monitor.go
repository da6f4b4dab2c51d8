package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/retry"
)

// fetchEvery is the pause between two rounds of fetching.
const fetchEvery = 50 * time.Millisecond

// A Monitor is one client that has sent MONITOR.
type Monitor struct {
	hub     *Hub
	id      int64
	name    keyspace.Name
	started func()
	deliver func(frames []byte)

	// Only fetchFor touches these.
	counts map[string]int64 // the last batch's, by gateway
	held   []line
}

// Stop ends the monitor. A delivery may still be on its way.
func (m *Monitor) Stop() {
	m.hub.mu.Lock()
	defer m.hub.mu.Unlock()
	delete(m.hub.monitors[m.name.AppName()], m.id)
}

// fetchFor serves an app's monitors for as long as it has any. Its last round has none, which closes the taps.
func (h *Hub) fetchFor(app keyspace.Name) {
	for {
		h.mu.Lock()
		monitors := maps.Clone(h.monitors[app])
		h.mu.Unlock()
		h.fetch(app, monitors)
		if h.life.Err() != nil || (len(monitors) == 0 && h.retire(app)) {
			return
		}
		retry.Sleep(h.life, fetchEvery)
	}
}

// retire reports false if the app has a monitor after all.
func (h *Hub) retire(app keyspace.Name) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.monitors[app]) > 0 {
		return false
	}
	delete(h.monitors, app)
	return true
}

func (h *Hub) fetch(app keyspace.Name, monitors map[int64]*Monitor) {
	q := question{Gateway: h.id, App: app.String(), Monitors: map[int64]string{}}
	for id, m := range monitors {
		q.Monitors[id] = m.name.Tenant
	}
	began := time.Now().UnixMicro()
	answers := h.topic.Ask(h.life, h.backend(app), q)
	answers[h.id] = answer{h.tapFor(app, h.id, q.Monitors).take(h.id, localBytes)}
	for _, m := range monitors {
		m.started()
		var frames []byte
		for _, l := range m.merge(answers, began) {
			frames = l.appendTo(frames)
		}
		if len(frames) > 0 {
			m.deliver(frames)
		}
	}
}

// merge returns the lines that are due, in order of time. Those from after the round began wait
// for the next: a gateway that answered early may have had an older one since.
func (m *Monitor) merge(answers map[string]answer, began int64) []line {
	due := m.held
	m.held = nil
	for _, gateway := range slices.Sorted(maps.Keys(answers)) {
		for _, l := range m.linesOf(gateway, answers[gateway].Batches[m.id], began) {
			if l.At > began {
				m.held = append(m.held, l)
			} else {
				due = append(due, l)
			}
		}
	}
	slices.SortStableFunc(due, func(a, b line) int { return cmp.Compare(a.At, b.At) })
	return due
}

// linesOf returns the lines of a batch, and one for whatever is missing since the gateway's last.
func (m *Monitor) linesOf(gateway string, b *batch, now int64) []line {
	if b == nil {
		return nil
	}
	skipped := b.Count - m.counts[gateway] - int64(len(b.Lines))
	m.counts[gateway] = b.Count
	if skipped <= 0 {
		return b.Lines
	}
	if len(b.Lines) > 0 {
		now = b.Lines[len(b.Lines)-1].At
	}
	return append(b.Lines, skippedLine(now, skipped))
}
