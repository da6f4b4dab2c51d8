package gateway

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/upstream"
)

const (
	// firstHold is how long a namespace's scripts are refused after one overruns.
	// It doubles, up to lastHold, for as long as the namespace is on probation.
	firstHold = 30 * time.Second
	lastHold  = 16 * time.Minute
	probation = time.Hour
)

// A scriptOwner is the namespace that answers for a script: its login, or the
// tenant whose keys an app login declared.
type scriptOwner = keyspace.Name

// penalties is what the gateway remembers of overruns.
type penalties struct {
	some atomic.Bool // spares the lock while there are none

	mu    sync.Mutex
	cases map[scriptOwner]*penalty
}

type penalty struct {
	hold    time.Duration // 0 for a mere suspect
	since   time.Time     // when its script was last seen to overrun
	running bool          // and it could not be killed
}

func (p *penalties) of(owner scriptOwner) (penalty, bool) {
	if !p.some.Load() {
		return penalty{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.cases[owner]
	if c == nil || time.Since(c.since) > probation {
		delete(p.cases, owner)
		p.some.Store(len(p.cases) > 0)
		return penalty{}, false
	}
	return *c, true
}

func (p *penalties) update(owner scriptOwner, change func(*penalty)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cases == nil {
		p.cases = map[scriptOwner]*penalty{}
	}
	if c := p.cases[owner]; c == nil || time.Since(c.since) > probation {
		p.cases[owner] = new(penalty)
	}
	change(p.cases[owner])
	p.some.Store(true)
}

// convict holds back an owner's scripts. Reports of one overrun count once.
func (g *Gateway) convict(owner scriptOwner, killed bool) {
	g.penalties.update(owner, func(c *penalty) {
		if c.hold == 0 || time.Since(c.since) > c.hold {
			c.hold = min(max(2*c.hold, firstHold), lastHold)
			g.meters.App(owner).Tenant([]byte(owner.Tenant)).Overruns.Add(1)
			g.options.Logger.Warn("script overran", "login", owner.String(), "killed", killed, "held_back", c.hold)
		}
		c.since, c.running = time.Now(), !killed
	})
}

// overrun deals with a backend that answers BUSY. It runs on the goroutine that
// watches the backend, about ten times a second for as long as that lasts.
//
// The culprit is among the scripts that the backend has left unanswered. If
// several owners' scripts went out together on one link, a killed one is known by
// its reply. One that has written cannot be killed or told apart, so all those
// owners' scripts run on links of their own from then on.
func (g *Gateway) overrun(backend *upstream.Backend, busy *upstream.Overrun) {
	suspects := map[scriptOwner]bool{}
	var mu sync.Mutex
	g.onEach(func(w *worker) {
		mu.Lock()
		defer mu.Unlock()
		if pool := w.pools[backend]; pool != nil {
			pool.Suspects(func(owner any) { suspects[owner.(scriptOwner)] = true })
		}
	})
	if len(suspects) == 0 {
		return // It came through another gateway, or through none.
	}
	killed := busy.Kill()
	owners := slices.Collect(maps.Keys(suspects))
	switch {
	case len(owners) == 1:
		g.convict(owners[0], killed)
	case !killed && busy.Probes == 1: // Links that are not stuck have their answers by the next.
	default:
		var logins []string
		for _, owner := range owners {
			logins = append(logins, owner.String())
			g.penalties.update(owner, func(c *penalty) {
				if c.hold == 0 {
					c.since = time.Now()
				}
			})
		}
		if slices.Sort(logins); !killed && busy.Probes == 2 {
			g.options.Logger.Warn("script overran", "one_of", strings.Join(logins, " "), "killed", false)
		}
	}
}

// scriptOwner returns the owner of the script in the worker's request.
func (s *session) scriptOwner() *scriptOwner {
	if s.w.owner == nil {
		return &s.ns.name
	}
	owner := s.ns.name
	owner.Tenant = string(s.w.owner)
	return &owner
}

// noteKill convicts the owner of a script whose reply says that it was killed.
func (s *session) noteKill(frame []byte, owner *scriptOwner) {
	if owner != nil && bytes.HasPrefix(frame, []byte("-ERR Script killed by user")) {
		s.w.g.convict(*owner, true)
	}
}

func (s *session) onProbation() bool {
	if !s.w.g.penalties.some.Load() {
		return false
	}
	_, found := s.w.g.penalties.of(*s.scriptOwner())
	return found
}

// scriptsHeldBack returns the refusal for the script in the worker's request, if any.
func (s *session) scriptsHeldBack() string {
	if !s.w.g.penalties.some.Load() {
		return ""
	}
	for _, owner := range []scriptOwner{s.ns.name, *s.scriptOwner()} {
		if c, _ := s.w.g.penalties.of(owner); time.Since(c.since) < c.hold {
			s.charged.Refusals.Add(1)
			left := (c.hold - time.Since(c.since)).Truncate(time.Second) + time.Second
			return fmt.Sprintf("BUSY a script of %s overran and blocked the shared server; its scripts are held back for another %s", owner, left)
		}
	}
	return ""
}

// killScript answers SCRIPT KILL and FUNCTION KILL. The gateway kills a script
// as soon as the backend allows, so there is never one left for a client to kill.
func (s *session) killScript(out []byte, _ [][]byte) []byte {
	if c, _ := s.w.g.penalties.of(s.ns.name); c.running && time.Since(c.since) < time.Second {
		return resp.AppendError(out, "UNKILLABLE Sorry the script already executed write commands against the dataset.")
	}
	return resp.AppendError(out, "NOTBUSY No scripts in execution right now.")
}
