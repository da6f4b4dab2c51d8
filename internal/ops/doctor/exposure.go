package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const unprotectedID = "unprotected-backend"

// A need is a command that a gateway cannot account for memory without, or only roughly.
type need struct {
	name, rule string // rule is what allows it in an ACL
	probe      []string
}

// needs starts with EVAL, which no login that only audits may run. No probe changes anything:
// a server that allows EVAL goes on to reject that number of keys.
func needs() []need {
	return []need{
		{"EVAL", "+eval", []string{"EVAL", "", "-1"}},
		{"PUBSUB", "+@pubsub", []string{"PUBSUB", "NUMSUB"}},
		{"MEMORY USAGE", "+memory|usage", []string{"MEMORY", "USAGE", "sublet:doctor"}},
		{"SCAN", "+scan", []string{"SCAN", "0", "COUNT", "1"}},
	}
}

// readNeeds finds what a node would refuse to a gateway.
func (a *audit) readNeeds(n *node) error {
	if n.maxmemory() <= 0 {
		return nil // There is nothing to share out.
	}
	onlyAudits := false
	for _, need := range needs() {
		reply, err := n.conn.Do(need.probe...)
		switch {
		case err != nil:
			return err
		case !reply.IsError() || unavailable(reply.Text) || aboutOneKey(reply.Text) || strings.Contains(reply.Text, "Number of keys"):
		case !strings.HasPrefix(reply.Text, "NOPERM"):
			n.blocked = append(n.blocked, need)
		case need.name == "EVAL" && len(a.Apps) == 0 && n.login() != "default":
			onlyAudits = true // What it may not run says nothing of a gateway's login.
		case !onlyAudits:
			n.forbidden = append(n.forbidden, need)
		}
	}
	return nil
}

func (n *node) login() string { return cmp.Or(n.endpoint.Username, "default") }

func namesOf(needs []need) string {
	var names []string
	for _, need := range needs {
		names = append(names, need.name)
	}
	return strings.Join(names, ", ")
}

// unprotected starts a finding, which is only a warning until a gateway's apps depend on the server.
func (a *audit) unprotected(title string) draft {
	d := draft{id: unprotectedID, severity: Warning, title: title}
	if len(a.apps) > 0 || a.hasRecords() {
		d.raise(Critical)
	}
	return d
}

func (a *audit) hasRecords() bool {
	for _, p := range a.census.prefixes {
		if p.Class == Records {
			return true
		}
	}
	return false
}

func (a *audit) missingAccounting() []Finding {
	d := a.unprotected("A gateway cannot account for memory here")
	anyBlocked, onlySizes := false, true
	for _, n := range a.nodes {
		for _, need := range slices.Concat(n.blocked, n.forbidden) {
			onlySizes = onlySizes && need.name == "MEMORY USAGE"
		}
		if n.blocked != nil {
			anyBlocked = true
			d.fact("%sBlocked or missing: %s.", a.on(n), namesOf(n.blocked))
		}
		if n.forbidden != nil {
			d.fact("%sForbidden to the user %s: %s.", a.on(n), quote([]byte(n.login())), namesOf(n.forbidden))
			command := []string{"ACL", "SETUSER", n.login()}
			for _, need := range n.forbidden {
				command = append(command, need.rule)
			}
			d.run(n.cli(command...))
		}
	}
	if d.facts == nil {
		return nil
	}
	if onlySizes {
		d.fact("So sizes are estimates, and limits and fair shares hold only roughly.")
	} else {
		d.fact("So no limit or fair share holds, and one app can take every other's memory.")
	}
	if d.fix != nil {
		d.say("Allow the same wherever the gateway's user is defined, so that it outlasts a restart.")
	}
	if anyBlocked {
		d.say("Remove any rename-command for what is blocked from redis.conf, or enable it on the host, or use another server.")
	}
	return d.finding()
}

// holdings are the keys that a scan found on one node.
type holdings struct {
	apps, outside Tally
	logins        map[string]bool // of the apps
}

// hold counts measured keys as a gateway would. With no config at hand, each name in the scheme is taken for an app's.
func (a *audit) hold(h *holdings, samples []sample) {
	for i := range samples {
		key, p := &samples[i], samples[i].prefix
		if key.gone {
			continue
		}
		isApp := p.Class == Inside && (len(a.apps) == 0 || a.apps[p.Namespace] != nil)
		if p.DB != 0 || (!isApp && p.Class != Records) {
			h.outside.add(key.tally())
			continue
		}
		h.apps.add(key.tally())
		if isApp && len(h.logins) < maxPrefixes {
			h.logins[p.Namespace] = true
		}
	}
}

// memory returns the node as a gateway would see it. MEMORY USAGE leaves out the tables
// that hold the keys, so the memory in use is divided in proportion to it.
func (n *node) memory() (share.Info, share.Server) {
	info := share.ReadInfo(n.info)
	info.MaxMemory, info.Policy = n.maxmemory(), n.policy()
	apps, outside := n.holdings.apps, n.holdings.outside
	part := float64(apps.weight()) / float64(apps.weight()+outside.weight())
	held := share.Held{Bytes: int64(part * float64(max(info.Used-info.Overhead, 0))), Keys: info.Keys - outside.Keys, Expiring: apps.Expiring}
	return info, info.Beside(held)
}

func (a *audit) outsideKeysFill() []Finding {
	d := a.unprotected("Keys of no app leave the apps unprotected")
	var evicting, filled []*node
	for _, n := range a.nodes {
		if n.maxmemory() <= 0 || n.holdings.outside.Keys == 0 {
			continue
		}
		info, server := n.memory()
		apps := max(len(a.apps), len(n.holdings.logins))
		held := func() {
			filled = append(filled, n)
			d.fact("%sMemory is %s full, under %s. Keys of no app hold %s of its %s.", a.on(n),
				units.Percent(min(info.Used, info.MaxMemory), info.MaxMemory), info.Policy, units.Bytes(server.Outside.Size), units.Bytes(info.MaxMemory))
		}
		switch {
		case server.Crowded(apps, info.Used):
			held()
			evicting = append(evicting, n)
			d.fact("That is more than their share of %s, so the server's own eviction can reach any app's keys, whatever the app's policy.", units.Bytes(server.EqualShare(apps)))
		case server.Filled(apps, info.Used):
			held()
			d.fact("The server cannot evict them, which leaves %s for all the apps together.", units.Bytes(server.Size()))
		}
	}
	if filled == nil {
		return nil
	}
	a.fixOutsideKeys(&d, filled, evicting)
	return d.finding()
}

// fixOutsideKeys runs nothing, since each way has a cost that only the operator can weigh.
func (a *audit) fixOutsideKeys(d *draft, filled, evicting []*node) {
	d.say("Do one of these. Stop the keys' app and take them into a namespace, which renames them in place, as docs/moving-in.md shows:")
	d.show("%s", shellWords([]string{"sublet", "adopt", a.vacant("legacy").String(), "--from", a.nodes[0].url(0), "--take"}))
	d.say("Or delete those that nothing uses; the map of prefixes lists them.")
	d.say("Or raise maxmemory, if the machine has room:")
	for _, n := range filled {
		d.show("%s", n.cli("CONFIG", "SET", "maxmemory", confSize(2*n.maxmemory())))
	}
	if evicting != nil {
		d.say("Or let the server evict nothing. Whoever writes those keys then gets OOM when it is full:")
	}
	for _, n := range evicting {
		d.show("%s", n.cli("CONFIG", "SET", "maxmemory-policy", "noeviction"))
	}
}
