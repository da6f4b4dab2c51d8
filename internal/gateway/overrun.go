package gateway

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// firstHold is how long a namespace's scripts are refused after one overruns.
	// It doubles, up to lastHold, for as long as the namespace is on probation.
	firstHold = 30 * time.Second
	lastHold  = 16 * time.Minute
	probation = time.Hour
	// maxTenantHolds is how often an app login's scripts may overrun in its
	// tenants' names before it is held back itself.
	maxTenantHolds = 3
)

// A scriptOwner is who answers for a script.
type scriptOwner struct {
	login keyspace.Name
	// name is the login, or the tenant whose keys an app login declared.
	name keyspace.Name
}

// penalties is what the gateway remembers of overruns.
type penalties struct {
	some atomic.Bool // spares the lock while there are none

	mu    sync.Mutex
	cases map[keyspace.Name]*penalty
}

type penalty struct {
	hold    time.Duration // 0 for a mere suspect
	since   time.Time     // when its script was last seen to overrun
	tenants int           // how many times it was its tenants that were held back
	running bool          // and it could not be killed
}

func (p *penalties) of(owner keyspace.Name) (penalty, bool) {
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

func (p *penalties) update(owner keyspace.Name, change func(*penalty)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cases == nil {
		p.cases = map[keyspace.Name]*penalty{}
	}
	maps.DeleteFunc(p.cases, func(_ keyspace.Name, c *penalty) bool { return time.Since(c.since) > probation })
	if p.cases[owner] == nil {
		p.cases[owner] = &penalty{since: time.Now()}
	}
	change(p.cases[owner])
	p.some.Store(true)
}

// convict holds back an owner's scripts. Reports of one overrun count once.
func (g *Gateway) convict(owner scriptOwner, killed bool) {
	fresh := false
	g.penalties.update(owner.name, func(c *penalty) {
		fresh = c.hold == 0 || time.Since(c.since) > c.hold
		if fresh {
			c.hold = min(max(2*c.hold, firstHold), lastHold)
			g.meters.App(owner.name).Tenant([]byte(owner.name.Tenant)).Overruns.Add(1)
			g.options.Logger.Warn("script overran", "login", owner.name.String(), "killed", killed, "held_back", c.hold)
		}
		c.since, c.running = time.Now(), !killed
	})
	if !fresh || owner.login == owner.name {
		return
	}
	g.penalties.update(owner.login, func(c *penalty) {
		c.tenants++
		fresh = c.tenants >= maxTenantHolds
	})
	if fresh {
		g.convict(scriptOwner{owner.login, owner.login}, killed)
	}
}

// A watchdog deals with a backend that answers BUSY.
type watchdog struct{ *Gateway }

func (g watchdog) Killed(owner any) { g.convict(owner.(scriptOwner), true) }

// suspects returns the owners of the scripts that a backend has left unanswered,
// and whether each one's link is stuck.
func (g watchdog) suspects(node *upstream.Node) map[scriptOwner]bool {
	suspects := map[scriptOwner]bool{}
	var mu sync.Mutex
	g.onEach(func(w *ioThread) {
		mu.Lock()
		defer mu.Unlock()
		for _, t := range w.sites {
			if at := slices.Index(t.Shape().Nodes, node); at >= 0 {
				t.All()[at].Suspects(func(owner any, stuck bool) { suspects[owner.(scriptOwner)] = stuck || suspects[owner.(scriptOwner)] })
			}
		}
	})
	return suspects
}

// Overrun kills the script if it may have come through this gateway. Its owner is
// then known by its reply. One that has written cannot be killed, and is known by
// its link staying silent. If several owners' scripts went out together on that
// link, they all run on links of their own from then on.
func (g watchdog) Overrun(node *upstream.Node, busy *upstream.Overrun) {
	if len(g.suspects(node)) == 0 || busy.Kill() {
		return
	}
	time.Sleep(20 * time.Millisecond) // For the links that only waited to get their answers.
	suspects := g.suspects(node)
	maps.DeleteFunc(suspects, func(_ scriptOwner, stuck bool) bool { return !stuck })
	var logins []string
	news := false
	for owner := range suspects {
		if len(suspects) == 1 {
			g.convict(owner, false)
			return
		}
		_, known := g.penalties.of(owner.name)
		news, logins = news || !known, append(logins, owner.name.String())
		g.penalties.update(owner.name, func(*penalty) {})
	}
	slices.Sort(logins)
	if news {
		g.options.Logger.Warn("script overran", "one_of", strings.Join(logins, " "), "killed", false)
	}
}

// scriptOwner returns the owner of the script in the worker's request.
func (s *session) scriptOwner() *scriptOwner {
	owner := &scriptOwner{s.ns.name, s.ns.name}
	if s.w.owner != nil {
		owner.name.Tenant = string(s.w.owner)
	}
	return owner
}

func (s *session) onProbation() bool {
	if !s.w.g.penalties.some.Load() {
		return false
	}
	_, found := s.w.g.penalties.of(s.scriptOwner().name)
	return found
}

// scriptsHeldBack returns the refusal for the script in the worker's request, if any.
func (s *session) scriptsHeldBack() string {
	if !s.w.g.penalties.some.Load() || s.isOperator {
		return ""
	}
	for _, owner := range []keyspace.Name{s.ns.name, s.scriptOwner().name} {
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
