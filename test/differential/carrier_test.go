package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// A carrier is the EVAL, EVALSHA or FCALL by which a call runs from inside Lua.
type carrier struct {
	verb, subject string
	code          string // the statements that make the call
	keys, argv    []int  // which of the call's arguments travel in KEYS, and in ARGV
	resp3         bool   // the code asks for RESP3 replies
}

// wire gives the words that are sent for c.
func (c call) wire() []string {
	if c.carrier == nil {
		return c.words()
	}
	words := []string{c.carrier.verb, c.carrier.subject, strconv.Itoa(len(c.carrier.keys))}
	for _, i := range slices.Concat(c.carrier.keys, c.carrier.argv) {
		words = append(words, c.args[i].text)
	}
	return words
}

// scriptable reports whether a script may run a command, if its server lets it.
func scriptable(spec *command.Spec) bool {
	switch spec.Class {
	case command.Data, command.Channel:
		return !strings.HasSuffix(spec.Name, "subscribe") && spec.Name != "watch"
	case command.Plain:
		return spec.Name != "command"
	default:
		return spec.Name == "select" || spec.Name == "scan" || spec.Name == "keys"
	}
}

// scriptableTemplates keeps the templates that Lua can play. From there, all of them may be in a transaction.
func scriptableTemplates(all []template) []template {
	all = slices.DeleteFunc(all, func(t template) bool { return !scriptable(t.subject) })
	for i := range all {
		all[i].traits &^= noMulti
	}
	return all
}

// A style is one way to write Lua. The calls of a scene share one, so that they meet the same keys.
type style struct {
	verb    string // EVAL, EVALSHA or FCALL
	spelled bool   // the command's name is a literal, which gets the wrapper's short paths and its lean prelude
	inline  bool   // so are the arguments
	declare bool   // keys come through KEYS
	numbers bool   // what looks like a number is passed as one
	resp3   bool
	db      string // selected first, unless empty
}

func (g *generator) drawStyle() style {
	s := style{
		verb:    pick(g, []string{"EVAL", "EVALSHA", "FCALL"}),
		spelled: g.oneIn(2),
		inline:  g.oneIn(4),
		declare: g.oneIn(3),
		numbers: g.oneIn(3),
		resp3:   g.oneIn(2) && g.protocol == "3", // RESP2 would not show which lists were tables, and so have no order.
	}
	if g.oneIn(6) {
		s.db = g.drawText("db")
	}
	return s
}

// carry gives each call a carrier, and returns what must be loaded first. That replaces the last calls' functions.
func (g *generator) carry(s style, calls []call) (loads []call) {
	var library strings.Builder
	for i := range calls {
		c := s.write(calls[i], pick(g, []string{"call", "pcall"}))
		// Now and then a write is tried where only reads are allowed: the last, on which no other call relies.
		spec := lookup(calls[i].words())
		readOnly := i == len(calls)-1 && g.oneIn(12) || spec != nil && spec.Is(command.ReadOnly) && g.oneIn(3)
		switch s.verb {
		case "EVAL":
			c.subject = c.code
		case "EVALSHA":
			c.subject = digest(c.code)
			loads = append(loads, literal("SCRIPT", "LOAD", c.code))
		default:
			c.subject = "f" + strconv.Itoa(i)
			flags := ""
			if readOnly {
				flags = "'no-writes'"
			}
			fmt.Fprintf(&library, "redis.register_function{function_name='%s', flags={%s}, callback=function(KEYS, ARGV)\n%s\nend}\n",
				c.subject, flags, c.code)
		}
		if readOnly {
			c.verb += "_RO"
		}
		calls[i].carrier = c
	}
	if library.Len() > 0 {
		loads = append(loads, literal("FUNCTION", "LOAD", "REPLACE", "#!lua name=carrier\n"+library.String()))
	}
	return loads
}

var numeral = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+|e\d)?$`)

// write puts a call into Lua, as a use of redis.call or redis.pcall.
func (s style) write(c call, function string) *carrier {
	out := &carrier{verb: s.verb, resp3: s.resp3}
	cursor := cursorIndex(c.name())
	operands := make([]string, len(c.args))
	for i, a := range c.args {
		moves := i > 0 && i == cursor // It changes during a pass, so the code cannot hold it.
		switch {
		case a.key && s.declare:
			out.keys = append(out.keys, i)
			operands[i] = fmt.Sprintf("KEYS[%d]", len(out.keys))
		case i == 0 && s.spelled, i > 0 && s.inline && !moves:
			operands[i] = luaString(a.text)
		default:
			out.argv = append(out.argv, i)
			operands[i] = fmt.Sprintf("ARGV[%d]", len(out.argv))
		}
		if s.numbers && !moves && numeral.MatchString(a.text) {
			operands[i] = "tonumber(" + operands[i] + ")"
		}
	}
	if s.resp3 {
		out.code += "redis.setresp(3)\n"
	}
	if s.db != "" {
		out.code += "redis.call('SELECT', " + s.db + ")\n"
	}
	out.code += "return redis." + function + "(" + strings.Join(operands, ", ") + ")"
	return out
}

func luaString(text string) string {
	quoted := []byte{'\''}
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\%03d`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + "'"
}
