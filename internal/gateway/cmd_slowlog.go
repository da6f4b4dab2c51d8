package gateway

import (
	"bytes"
	"maps"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/gateway/slowlog"
	"github.com/sublet/sublet/internal/gateway/timeshare"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// Redis's defaults for slowlog-log-slower-than, and for the count of SLOWLOG GET.
	defaultSlowerThan   = 10 * time.Millisecond
	defaultSlowLogCount = 10
	// maxTimedCopy is the largest command that is kept whole while it is being timed.
	maxTimedCopy = 64 << 10
)

// slowerThan returns the time from which a command is logged, or a negative one if none is. It
// is the backend's own setting, but no less than the time from which every command of a kind is timed.
func slowerThan(server *upstream.ServerInfo) time.Duration {
	micros, err := strconv.ParseInt(server.Settings["slowlog-log-slower-than"], 10, 64)
	switch {
	case err != nil:
		return defaultSlowerThan
	case micros < 0:
		return -time.Microsecond
	}
	return max(time.Duration(min(micros, time.Hour.Microseconds()))*time.Microsecond, timeshare.SlowFrom)
}

// slowLogSettings returns what CONFIG GET says of the namespace's slow log.
func slowLogSettings(server *upstream.ServerInfo) map[string]string {
	return map[string]string{
		"slowlog-log-slower-than": strconv.FormatInt(slowerThan(server).Microseconds(), 10),
		"slowlog-max-len":         strconv.Itoa(slowlog.MaxLen),
	}
}

func cmdSlowLogGet(c *call) outcome {
	if len(c.args) > 3 {
		return c.fail("ERR unknown subcommand or wrong number of arguments for '" + quote(c.args[1], 128) + "'. Try SLOWLOG HELP.")
	}
	return c.getSlowLog(c.args[2:])
}

// getSlowLog takes the count, if there is one.
func (c *call) getSlowLog(given [][]byte) outcome {
	count := int64(defaultSlowLogCount)
	if len(given) > 0 {
		var ok bool
		count, ok = resp.ParseInt(given[0])
		if !ok || count < -1 {
			return c.fail("ERR count should be greater than or equal to -1")
		}
	}
	if count == -1 || count > slowlog.MaxLen {
		count = slowlog.MaxLen
	}
	return c.askSlowLog(slowlog.Request{Count: int(count)}, func(result slowlog.Result) []byte {
		out := resp.AppendArray(nil, len(result.Entries))
		for _, entry := range result.Entries {
			out = entry.AppendTo(out)
		}
		return out
	})
}

func cmdSlowLogLen(c *call) outcome {
	return c.askSlowLog(slowlog.Request{}, func(result slowlog.Result) []byte { return resp.AppendInt(nil, int64(result.Len)) })
}

func cmdSlowLogReset(c *call) outcome {
	return c.askSlowLog(slowlog.Request{Reset: true}, func(slowlog.Result) []byte { return []byte(replyOK) })
}

// askSlowLog first waits for the session's earlier commands, which may be slow.
func (c *call) askSlowLog(request slowlog.Request, reply func(slowlog.Result) []byte) outcome {
	s, t := c.s, c.s.thread
	if s.out.pending.Len() > 0 {
		return s.suspend(waitReplies)
	}
	err := t.gateway.slowLogs.Ask(s.ns.name, request, func(result slowlog.Result) {
		frame := reply(result)
		t.loop.Post(func() {
			s.resume(waitCommand)
			if s.state != closed {
				s.out.reply(frame)
			}
		})
	})
	if err != nil {
		return c.refuse("TRYAGAIN " + err.Error())
	}
	s.suspend(waitCommand)
	return done
}

// A timedCommand is what the slow log needs of a command whose time is yet to come. Most turn out to be quick.
type timedCommand struct {
	ns         *namespace
	addr, name string
	took       time.Duration
	// Either the command, or those of its transaction; or else its entries, by the tenant whose log each is for.
	raw     []byte
	entries map[string]*slowlog.Entry
}

func (c *call) newTimedCommand() *timedCommand {
	s := c.s
	t := &timedCommand{ns: s.ns, addr: s.client.addr, name: s.name, raw: c.raw}
	if c.handler.exec && s.tx != nil {
		t.raw = s.tx.commands
	}
	if len(t.raw) > maxTimedCopy {
		t.makeEntries()
	} else {
		t.raw = bytes.Clone(t.raw)
	}
	return t
}

// add takes in the time of the command, or of one of its steps. It does nothing for nil.
func (t *timedCommand) add(took time.Duration) {
	if t == nil {
		return
	}
	t.took += took
	if least := slowerThan(t.ns.locations.Home.Pools.Info()); least < 0 || t.took < least {
		return
	}
	if t.entries == nil {
		t.makeEntries()
	}
	if t.ns.policy.Assignments().Of(t.entries[""].Tenant).Suspended { // Its entries were forgotten while this ran.
		return
	}
	name := t.ns.name
	for tenant, entry := range t.entries {
		name.Tenant = tenant
		t.ns.thread.gateway.slowLogs.Note(name, entry, t.took)
	}
}

// makeEntries leaves a command that spans tenants to the app: its time is not any one's.
func (t *timedCommand) makeEntries() {
	ns := t.ns
	entry := func(args [][]byte) *slowlog.Entry {
		return &slowlog.Entry{Args: slowlog.Clip(args), Addr: t.addr, Client: t.name}
	}
	view, tenants := t.culprit()
	t.raw, t.entries = nil, map[string]*slowlog.Entry{ns.name.Tenant: entry(view.Args())}
	if ns.name.Tenant != "" {
		t.entries[""] = entry(view.ForApp(ns.name.Tenant))
		t.entries[""].Tenant = ns.name.Tenant
	}
	if len(tenants) > 1 {
		t.entries[""].Tenant = slowlog.Several
		return
	}
	for tenant := range tenants {
		t.entries[tenant] = entry(view.ForTenant(tenant))
		t.entries[""].Tenant = tenant
	}
}

// culprit returns the command to log, and under an app's login the tenants that it names. A transaction is timed
// as a whole. If only one of its commands can be slow, that is logged, as in Redis, and otherwise its EXEC.
func (t *timedCommand) culprit() (_ rewrite.View, tenants map[string]bool) {
	table, rules := t.ns.thread.table, &t.ns.rules
	var parser resp.Parser
	var suspect rewrite.View
	suspects, tenants := 0, map[string]bool{}
	for rest := t.raw; len(rest) > 0; {
		args, size, _ := parser.Next(rest, resp.LoggedIn(), nil)
		rest = rest[size:]
		spec := table.Lookup(args)
		if size < len(t.raw) && !spec.Is(command.Costly) && len(args) < manyArguments {
			continue
		}
		suspect = rewrite.NewView(spec, args, rules.Spelling)
		suspects++
		if rules.Pooled {
			maps.Copy(tenants, suspect.Tenants())
		}
	}
	if suspects != 1 {
		suspect = rewrite.NewView(table.Named("exec"), [][]byte{[]byte("EXEC")}, rules.Spelling)
	}
	return suspect, tenants
}
