package gateway

import (
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/gateway/monitor"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// maxMonitorBacklog is how much output a monitor may have left unread when more comes.
const maxMonitorBacklog = 4 << 20

// cmdMonitor answers once every gateway is collecting lines, so that no command after its OK is missed.
func cmdMonitor(c *call) outcome {
	s, t := c.s, c.s.thread
	if s.monitoring { // Redis gives no reply either.
		return done
	}
	var m *monitor.Monitor
	started := func() {
		s.resume(waitCommand)
		if s.state != closed {
			s.out.replyText(replyOK)
		}
	}
	deliver := func(frames []byte) {
		switch {
		case t.monitors[s] != m || s.state != serving:
		case s.conn.Buffered()+s.out.queued > maxMonitorBacklog:
			s.drop("it is a monitor that has fallen 4 MiB behind")
		default:
			s.out.push(s.out.pending.Len(), frames)
		}
	}
	m, err := t.gateway.monitors.Start(s.ns.name, func() { t.loop.Post(started) }, func(frames []byte) { t.loop.Post(func() { deliver(frames) }) })
	if err != nil {
		return c.refuse("ERR " + err.Error())
	}
	t.monitors[s], s.monitoring = m, true
	s.suspend(waitCommand)
	return done
}

func (s *session) stopMonitoring() {
	if s.monitoring {
		s.thread.monitors[s].Stop()
		delete(s.thread.monitors, s)
		s.monitoring = false
	}
}

// touchesData reports whether a command is one that Redis refuses to a monitor.
func touchesData(spec *command.Spec) bool {
	return spec.Is(command.Write|command.ReadOnly) || spec.Class == command.Lease ||
		slices.Contains([]string{"publish", "spublish", "eval", "evalsha", "fcall"}, spec.Name)
}

// backendFor returns a function that names the backend through which gateways tell each other
// of an app's commands: its own. The name is "" if the app is unknown here, or denied all the commands given.
func (g *Gateway) backendFor(commands ...string) func(app keyspace.Name) string {
	return func(app keyspace.Name) string {
		snap := g.snapshot.Load()
		policy := snap.directory.Policy(app)
		if policy == nil || !slices.ContainsFunc(commands, func(name string) bool { return !policy.Denies(command.Builtin().Named(name)) }) {
			return ""
		}
		home, _ := snap.home(app)
		return home.ID()
	}
}

// tap returns nil unless the session's commands may have a monitor. An operator's are not its namespace's own.
func (s *session) tap() *monitor.Tap {
	if s.ns == nil || s.isOperator {
		return nil
	}
	return s.thread.gateway.monitors.Tap(s.ns.name.AppName())
}

// show gives monitors a command that has run. It reads the command again, because parse may have replaced arguments.
func (c *call) show() {
	tap := c.s.tap()
	if tap == nil || c.spec == nil || c.unshown || c.queued {
		return
	}
	var parser resp.Parser
	args, _, _ := parser.Next(c.raw, resp.LoggedIn(), nil)
	c.showAs(tap, args, c.databaseAfter())
}

// showTransaction gives monitors the commands that an EXEC is sending, and then the EXEC.
func (c *call) showTransaction() {
	if tap, tx := c.s.tap(), c.s.tx; tap != nil {
		tx.walk(func(part *call) { part.showAs(tap, part.args, part.databaseAfter()) })
		c.showAs(tap, c.args, tx.db)
		c.unshown = true
	}
}

// showAs leaves out the commands that administer a server, as Redis does.
func (c *call) showAs(tap *monitor.Tap, args [][]byte, db int) {
	if c.spec.Is(command.Admin) {
		return
	}
	ns, from := c.s.ns, monitor.Source{DB: db, Addr: c.s.client.addr}
	view := rewrite.NewView(c.spec, args, ns.rules.Spelling)
	tap.Show(ns.name.Tenant, from, view.Args)
	if ns.name.Tenant != "" {
		tap.Show("", from, func() [][]byte { return view.ForApp(ns.name.Tenant) })
	}
	if !ns.rules.Pooled {
		return
	}
	for _, tenant := range c.tenantsShown(tap, view) {
		tap.Show(tenant, from, func() [][]byte { return view.ForTenant(tenant) })
	}
}

// tenantsShown returns the tenants whose keys a command of an app's login touches, or at least those that have monitors.
func (c *call) tenantsShown(tap *monitor.Tap, view rewrite.View) []string {
	if !tap.HasTenants() {
		return nil
	}
	if (c.spec.Name == "flushdb" || c.spec.Name == "flushall") && isFlushMode(view.Args()[1:]) {
		return tap.Tenants()
	}
	return slices.Collect(maps.Keys(view.Tenants()))
}
