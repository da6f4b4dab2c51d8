package gateway

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	errSyntax  = "ERR syntax error"
	errInteger = "ERR value is not an integer or out of range"
)

// parse checks that the backend has the command, and finds the keys and channels that it names.
func (c *call) parse() (refusal string) {
	dialect := c.serverInfo().Dialect
	switch {
	case !dialect.Knows(c.spec) || (c.spec.Class == command.Container && len(c.args) > 1):
		return c.unknown()
	case !dialect.Accepts(c.spec, len(c.args)):
		return "ERR wrong number of arguments for '" + dialect.Name(c.spec) + "' command"
	case c.queued: // Parsing may replace arguments, which are queued as they came.
		c.parseNames(slices.Clone(c.args))
	case !c.handler.local() && !c.handler.checksNames:
		c.parseNames(c.args)
	}
	return ""
}

func (c *call) parseNames(args [][]byte) {
	if c.spec.Name == "del" { // UNLINK does the same, but frees a huge value on another thread.
		args[0] = c.s.thread.unlink
	}
	if c.spec.Syntax == command.Copy || c.spec.Syntax == command.Move {
		c.request.Databases = c.s.databases()
	}
	c.request.Parse(c.spec, args, c.db)
	c.parsed = true
}

// authorize returns the error for a command that the session may not run, in the order in which Redis finds them.
func (c *call) authorize() (refusal string) {
	s, spec, dialect := c.s, c.spec, c.serverInfo().Dialect
	switch {
	case s.ns == nil && c.handler.beforeLogin:
		return ""
	case s.ns == nil:
		return "NOAUTH Authentication required."
	case spec.Class == command.Refused || spec.Class == command.Container:
		return "NOPERM " + spec.Title() + " is refused: " + spec.Reason
	case dialect.Foreign(spec):
		return "NOPERM " + spec.Title() + " is refused: this backend places its keys in a way that the gateway does not know"
	case s.ns.policy.Denies(spec) && c.libraryScript == nil:
		return "NOPERM this app has no permissions to run the '" + spec.Name + "' command: it is on its deny list"
	case s.readOnly && !spec.Is(command.Harmless):
		return c.readOnlyRefusal()
	case s.tx != nil && dialect.NoMulti(spec) && c.serverInfo().Valkey():
		return "ERR Command '" + spec.Name + "' not allowed inside a transaction"
	case s.tx != nil && dialect.NoMulti(spec):
		return "ERR Command not allowed inside a transaction"
	case s.tx != nil && spec.Is(command.Alone):
		return "ERR " + spec.Title() + " is not allowed inside a transaction: through the gateway it takes more than one step"
	case s.tx == nil && s.pubsub.active() && s.proto == resp.RESP2 && !c.handler.whileSubscribed:
		return "ERR Can't execute '" + dialect.Name(spec) + "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
	case s.monitoring && touchesData(spec):
		return "ERR Replica can't interact with the keyspace"
	case !c.parsed:
		return ""
	case s.readOnly:
		c.disarm()
	}
	return c.authorizeNames()
}

// authorizeNames applies the login's rules to the command's keys and channels, and finds whose they are.
func (c *call) authorizeNames() (refusal string) {
	ns := c.s.ns
	if word := c.request.Unknown; word != nil && c.serverInfo().Newer() { // The backend's own syntax error would mislead.
		return errSyntax + " at '" + quote(word, 64) + "': if that is a new option of " + c.spec.Title() + ", the gateway does not know it yet; upgrade sublet"
	}
	if refusal := c.request.Flaw(c.serverInfo().Dialect); refusal != "" || ns.rules.Free() {
		return refusal
	}
	tenant, err := c.request.Check(&ns.rules)
	if err != nil {
		return "NOPERM " + err.Error()
	}
	c.tenant = tenant
	if ns.rules.Pooled {
		c.counters = ns.appCounters.Tenant(tenant)
	}
	return ""
}

// runUnknown takes the place of the pipeline for a command that is not in the table.
func (c *call) runUnknown() outcome {
	switch s, name := c.s, c.args[0]; {
	case resp.IsKeyword(name, "post") || resp.IsKeyword(name, "host:"):
		s.drop("it sent an HTTP request, perhaps for a web page that a user has open")
		return done
	case s.isOperator && s.ns != nil && resp.IsKeyword(name, "sublet"):
		return cmdSublet(c)
	}
	return c.refuse(c.unknown())
}

// unknown words the error as the backend would.
func (c *call) unknown() string {
	c.sampleUnknown()
	spec, args, info := c.spec, c.args, c.serverInfo()
	if spec != nil && spec.Parent != nil {
		spec = spec.Parent
	}
	if spec != nil && spec.Class == command.Container && info.Dialect.Knows(spec) && len(args) > 1 {
		return "ERR unknown subcommand '" + quote(args[1], 128) + "'. Try " + spec.Title() + " HELP."
	}
	text := "ERR unknown command '" + quote(args[0], 128) + "'"
	if info.Dialect.Unclassed(args[0]) {
		return text + ": the backend has it, but the gateway cannot confine it to a namespace"
	}
	if len(args) == 1 && info.AtLeast(8, 4) {
		return text
	}
	var rest strings.Builder
	for _, arg := range args[1:] {
		if rest.Len() >= 128 {
			break
		}
		rest.WriteString("'" + quote(arg, 128-rest.Len()) + "' ")
	}
	return text + ", with args beginning with: " + rest.String()
}

// quote returns as much of an argument as Redis would put in an error.
func quote(arg []byte, limit int) string {
	arg, _, _ = bytes.Cut(arg[:min(len(arg), limit)], []byte{0})
	return string(arg)
}

func texts(args [][]byte) []string {
	all := make([]string, len(args))
	for i, arg := range args {
		all[i] = string(arg)
	}
	return all
}
