package gateway

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

// bansOf keeps read-only users apart, so that none can have its app's scripts held back.
func (g *Gateway) bansOf(readOnly bool) *ban.List {
	if readOnly {
		return &g.readOnlyBans
	}
	return &g.bans
}

// ban refuses an owner's scripts for a while.
func (g *Gateway) ban(owner ban.Owner, killed bool) {
	for _, b := range g.bansOf(owner.ReadOnly).Ban(owner, killed, time.Now()) {
		g.counters.App(b.Name).Tenant([]byte(b.Name.Tenant)).Overruns.Add(1)
		g.options.Logger.Warn("script overran", "login", b.Name.String(), "killed", killed, "held_back", b.Length)
	}
}

// A watchdog deals with a backend that answers BUSY.
type watchdog struct{ *Gateway }

func (g watchdog) Killed(owner any) { g.ban(owner.(ban.Owner), true) }

// suspects returns the owners of the scripts that a backend has left unanswered,
// and whether each one's connection is stuck.
func (g watchdog) suspects(node *upstream.Node) map[ban.Owner]bool {
	suspects := map[ban.Owner]bool{}
	var mu sync.Mutex
	g.onEach(func(t *ioThread) {
		mu.Lock()
		defer mu.Unlock()
		for _, at := range t.sites {
			if i := slices.Index(at.Shape().Nodes, node); i >= 0 {
				at.All()[i].Suspects(func(owner any, stuck bool) { suspects[owner.(ban.Owner)] = stuck || suspects[owner.(ban.Owner)] })
			}
		}
	})
	return suspects
}

// Overrun kills the script if it may have come through this gateway. Its owner is
// then known by its reply. One that has written cannot be killed, and is known by
// its connection staying silent. If several owners' scripts went out together on that
// connection, they all run on connections of their own from then on.
func (g watchdog) Overrun(node *upstream.Node, busy *upstream.Overrun) {
	if len(g.suspects(node)) == 0 || busy.Kill() {
		return
	}
	time.Sleep(20 * time.Millisecond) // For the connections that only waited to get their answers.
	suspects := g.suspects(node)
	maps.DeleteFunc(suspects, func(_ ban.Owner, stuck bool) bool { return !stuck })
	var logins []string
	news := false
	for owner := range suspects {
		if len(suspects) == 1 {
			g.ban(owner, false)
			return
		}
		news = g.bansOf(owner.ReadOnly).Suspect(owner.Name, time.Now()) || news
		logins = append(logins, owner.Name.String())
	}
	slices.Sort(logins)
	if news {
		g.options.Logger.Warn("script overran", "one_of", strings.Join(logins, " "), "killed", false)
	}
}

// scriptOwner returns who answers for the script that the command runs.
func (c *call) scriptOwner() ban.Owner {
	owner := ban.Owner{Login: c.s.ns.name, Name: c.s.ns.name, ReadOnly: c.s.readOnly}
	if c.tenant != nil {
		owner.Name.Tenant = string(c.tenant)
	}
	return owner
}

func (c *call) onProbation() bool {
	bans := c.s.thread.gateway.bansOf(c.s.readOnly)
	return !bans.Empty() && bans.OnProbation(c.scriptOwner().Name, time.Now())
}

// banRefusal returns the refusal for the command's script, if its owner is banned.
func (c *call) banRefusal() string {
	bans := c.s.thread.gateway.bansOf(c.s.readOnly)
	if bans.Empty() || c.s.isOperator {
		return ""
	}
	owner := c.scriptOwner()
	for _, name := range []keyspace.Name{owner.Login, owner.Name} {
		if left := bans.Left(name, time.Now()); left > 0 {
			c.counters.Refusals.Add(1)
			return fmt.Sprintf("BUSY a script of %s overran and blocked the shared server; its scripts are held back for another %s",
				name, left.Truncate(time.Second)+time.Second)
		}
	}
	return ""
}

// cmdScriptKill answers SCRIPT KILL and FUNCTION KILL. The gateway kills a script
// as soon as the backend allows, so there is never one left for a client to kill.
func cmdScriptKill(s *session, out []byte, _ [][]byte) []byte {
	if s.thread.gateway.bans.Unkillable(s.ns.name, time.Now()) {
		return resp.AppendError(out, "UNKILLABLE Sorry the script already executed write commands against the dataset.")
	}
	return resp.AppendError(out, "NOTBUSY No scripts in execution right now.")
}
