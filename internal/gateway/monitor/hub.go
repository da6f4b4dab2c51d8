// Package monitor carries commands from the gateways that run them to the clients that have sent MONITOR.
// It knows nothing of sessions, or of who may see what.
//
// A gateway with monitors of an app asks all the others for their lines, again and again. The question opens
// a Tap there, which closes when the questions stop. Nothing is sent unasked, so the backend
// never holds more than one answer from each gateway, however large a flood is.
package monitor

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers"
)

const (
	// A namespace may have maxMonitors on one gateway, and all an app's tenants together maxTenantMonitors.
	maxMonitors, maxTenantMonitors = 32, 256
	// Each round takes about so many bytes of an app's lines from this gateway, and from each other one.
	localBytes, remoteBytes = 1 << 20, 128 << 10
)

var errTooMany = errors.New("too many monitors: a namespace may have 32 on one gateway, and all an app's tenants 256; close some")

// A Hub is one gateway's monitors and taps. It is safe for concurrent use.
type Hub struct {
	life    context.Context
	id      string
	backend func(app keyspace.Name) string
	topic   peers.Topic[question, answer]
	tasks   sync.WaitGroup

	taps   atomic.Pointer[map[keyspace.Name]*Tap] // nil if there are none; never modified
	tapsMu sync.Mutex

	mu       sync.Mutex
	monitors map[keyspace.Name]map[int64]*Monitor // by app; one goroutine fetches for each
	lastID   int64
}

type question struct {
	Gateway  string           `json:"gateway"`
	App      string           `json:"app"`
	Monitors map[int64]string `json:"monitors"` // the tenant of each
}

type answer struct {
	Batches map[int64]*batch `json:"batches,omitempty"`
}

// NewHub returns a hub that works until ctx ends. backend returns the name, in the group, of
// the one backend through which an app's commands may pass, or "" if the app may not be monitored.
func NewHub(ctx context.Context, group *peers.Group, backend func(app keyspace.Name) string) *Hub {
	h := &Hub{life: ctx, id: rand.Text(), backend: backend, monitors: map[keyspace.Name]map[int64]*Monitor{}}
	h.topic = peers.NewTopic(group, "monitor", h.answer)
	return h
}

// Wait returns when the hub has stopped.
func (h *Hub) Wait() { h.tasks.Wait() }

// Idle reports whether nothing is being monitored.
func (h *Hub) Idle() bool { return h.taps.Load() == nil }

// Tap returns nil unless the app, or one of its tenants, is being monitored.
func (h *Hub) Tap(app keyspace.Name) *Tap {
	if taps := h.taps.Load(); taps != nil {
		return (*taps)[app]
	}
	return nil
}

// Start adds a monitor of a namespace. Another goroutine calls started once
// every gateway is collecting its lines, and from then on deliver with their frames.
func (h *Hub) Start(name keyspace.Name, started func(), deliver func(frames []byte)) (*Monitor, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	app := name.AppName()
	same, ofTenants := 0, 0
	for _, m := range h.monitors[app] {
		if m.name == name {
			same++
		}
		if m.name != app {
			ofTenants++
		}
	}
	if same >= maxMonitors || (name != app && ofTenants >= maxTenantMonitors) {
		return nil, errTooMany
	}
	if h.monitors[app] == nil {
		h.monitors[app] = map[int64]*Monitor{}
		h.tasks.Go(func() { h.fetchFor(app) })
	}
	h.lastID++
	m := &Monitor{hub: h, id: h.lastID, name: name, started: sync.OnceFunc(started), deliver: deliver, counts: map[string]int64{}}
	h.monitors[app][m.id] = m
	return m, nil
}

func (h *Hub) answer(backend string, q question) answer {
	app, err := keyspace.Parse(q.App)
	if err != nil || backend != h.backend(app) || len(q.Monitors) > maxMonitors+maxTenantMonitors {
		return answer{}
	}
	return answer{h.tapFor(app, q.Gateway, q.Monitors).take(q.Gateway, remoteBytes)}
}

// tapFor says which monitors of an app a gateway has, and opens or closes the app's tap to suit.
func (h *Hub) tapFor(app keyspace.Name, gateway string, monitors map[int64]string) *Tap {
	h.tapsMu.Lock()
	defer h.tapsMu.Unlock()
	taps := map[keyspace.Name]*Tap{}
	if old := h.taps.Load(); old != nil {
		maps.Copy(taps, *old)
	}
	if taps[app] == nil {
		taps[app] = &Tap{readers: map[string]*tapReader{}, byTenant: map[string][]*queue{}}
	}
	tap := taps[app]
	if !tap.set(gateway, monitors, func() { h.tapFor(app, gateway, nil) }) {
		delete(taps, app)
	}
	if len(taps) == 0 {
		h.taps.Store(nil)
	} else {
		h.taps.Store(&taps)
	}
	return tap
}
