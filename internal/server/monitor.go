package server

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/server/config"
)

// How soon a backend is checked again.
const (
	recheckSilent = 250 * time.Millisecond
	recheckFaulty = 5 * time.Second
	recheckSound  = time.Minute
)

var errUnchecked = errors.New("its layout on the Cluster has not been checked yet; try again")

// A monitor checks the config in force against each backend by itself, as soon as that answers
// and then from time to time. A fault becomes its app's trouble, and stops no other app.
type monitor struct {
	server *server
	cfg    *config.Config
	tried  map[string]chan struct{} // closed after a backend's first check, or failure to answer
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu     sync.Mutex
	faults map[string][]fault // by backend; one that was never checked is absent
	holds  gateway.Holds      // as the gateway was last told
}

// startMonitor follows applyToGateway and applyToReports. known is what has been found already.
func (s *server) startMonitor(cfg *config.Config, known map[string][]fault) *monitor {
	ctx, cancel := context.WithCancel(context.Background())
	m := &monitor{server: s, cfg: cfg, cancel: cancel, tried: map[string]chan struct{}{}, faults: map[string][]fault{}}
	for _, name := range cfg.BackendNames() {
		m.tried[name] = make(chan struct{})
		if faults, checked := known[name]; checked {
			m.faults[name] = faults
		}
	}
	m.publish()
	for name, endpoint := range s.backends(cfg) {
		m.tasks.Go(func() { m.watch(ctx, name, endpoint) })
	}
	return m
}

func (m *monitor) stop() {
	m.cancel()
	m.tasks.Wait()
}

// after returns what is known once a reload has made an inspection. The monitor must have stopped.
func (m *monitor) after(found inspection) map[string][]fault {
	known := maps.Clone(m.faults)
	for name, c := range found {
		known[name] = c.faults
	}
	return known
}

// await waits until a backend has been checked or has failed to answer, and says why it cannot serve.
func (m *monitor) await(ctx context.Context, backend string) error {
	select {
	case <-m.tried[backend]:
	case <-ctx.Done():
	}
	return m.server.awaitTenants(ctx, backend)
}

func (m *monitor) watch(ctx context.Context, name string, endpoint client.Endpoint) {
	tried, claimed := sync.OnceFunc(func() { close(m.tried[name]) }), false
	spelled := false
	retry.Loop(ctx, func() time.Duration {
		defer tried()
		if m.server.gateway.AwaitBackend(ctx, name) != nil {
			return recheckSilent
		}
		c, err := reach(ctx, ctx, m.cfg, name, endpoint)
		if err != nil {
			return time.Second
		}
		defer c.close()
		began := time.Now()
		homes := m.server.gateway.Homes()
		apps := residents(homes, name)
		if !claimed {
			m.warnOfMoves(homes, name)
		}
		m.checkLayouts(ctx, c, apps, claimed)
		spelled = m.checkSpellings(ctx, c, apps, spelled)
		claimed = claimed || c.unchecked == nil
		c.faults = append(c.faults, c.unmet(ctx, limitsOf(m.cfg, apps))...)
		if ctx.Err() != nil {
			return 0
		}
		m.note(c)
		if len(c.faults) > 0 || c.unchecked != nil {
			return max(recheckFaulty, 50*time.Since(began)) // It may have been a pass over all keys.
		}
		return recheckSound
	})
}

// checkLayouts records the config's layouts where the keys allow it. Once they have been claimed,
// another's record is left as it is, or two gateways whose configs differ would take turns.
func (m *monitor) checkLayouts(ctx context.Context, c *contact, apps []keyspace.Name, claimed bool) {
	var open []keyspace.Name
	for _, app := range apps {
		stored, wanted := c.records.Layouts[app], m.cfg.Directory.Policy(app).Layout(true).String()
		switch {
		case stored == wanted:
		case stored == "" || !claimed:
			open = append(open, app)
		default:
			c.faults = append(c.faults, fault{backend: c.name, app: app, cause: &placement.LayoutError{App: app, Stored: stored, Wanted: wanted}})
		}
	}
	c.planLayouts(m.cfg, open)
	c.unchecked = errors.Join(c.unchecked, placement.Apply(c.client, c.changes))
	if len(c.changes) > 0 {
		m.server.gateway.ReadRecords(ctx, c.name)
	}
}

// checkSpellings is checkLayouts for `tenants.key`. It reports whether they have all been claimed.
func (m *monitor) checkSpellings(ctx context.Context, c *contact, apps []keyspace.Name, claimed bool) bool {
	var open []keyspace.Name
	for _, app := range apps {
		policy := m.cfg.Directory.Policy(app)
		switch stored, wanted := c.records.Spellings[app], policy.Spelling().String(); {
		case stored == "" || !claimed:
			open = append(open, app)
		case policy.Tenanted() && placement.Respelled(stored, wanted):
			c.faults = append(c.faults, fault{backend: c.name, app: app, cause: &placement.SpellingError{App: app, Stored: stored, Wanted: wanted}})
		}
	}
	c.changes = nil
	refused := c.planSpellings(m.cfg, open)
	for _, change := range c.changes {
		// With no record the config holds, so a backend that is full can do without one for now.
		if err := placement.Apply(c.client, []*placement.Change{change}); !change.First() {
			c.unchecked = errors.Join(c.unchecked, err)
		}
	}
	if len(c.changes) > 0 {
		m.server.gateway.ReadRecords(ctx, c.name)
	}
	return claimed || (!refused && c.unchecked == nil)
}

func (m *monitor) warnOfMoves(homes map[keyspace.Name]string, backend string) {
	for name, home := range homes {
		if home == backend && home != m.cfg.Directory.Configured(name) && m.server.Role != OnlyWorker {
			m.server.Logger.Warn("a namespace has moved, and the config does not say so yet", "login", name.String(), "backend", home)
		}
	}
}

func (m *monitor) note(c *contact) {
	m.mu.Lock()
	defer m.mu.Unlock()
	backend, faults := c.name, c.faults
	for _, f := range m.faults[backend] {
		if c.unchecked != nil && !slices.ContainsFunc(faults, f.same) { // It has not been seen to end.
			faults = append(faults, f)
		}
	}
	for _, f := range faults {
		if !slices.ContainsFunc(m.faults[backend], f.same) {
			m.server.Logger.Error("a backend does not give what the config asks for an app", "app", f.app.String(), "error", f.Error())
		}
	}
	m.faults[backend] = faults
	m.publish()
}

// publish needs the lock, once there are watchers.
func (m *monitor) publish() {
	holds, unmet := gateway.Holds{}, map[keyspace.Name]string{}
	for _, backend := range m.cfg.BackendNames() {
		held := map[keyspace.Name]error{}
		faults, checked := m.faults[backend]
		if !checked {
			for _, app := range m.cfg.Apps {
				held[app.Name] = errUnchecked
			}
		}
		for _, f := range faults {
			unmet[f.app] = strings.TrimPrefix(unmet[f.app]+"; "+f.Error(), "; ")
			if f.lost {
				held[f.app] = f.cause
			}
		}
		holds[backend] = held
	}
	m.server.aggregator.SetUnmet(unmet)
	if !reflect.DeepEqual(holds, m.holds) {
		m.holds = holds
		m.server.gateway.Hold(holds)
	}
}
