package lua

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Terms are a login's rules, as the arguments that enter.lua takes off ARGV.
// From the last back, these are:
//
//	prefix                                             with no rules
//	"1", prefix, denied                                with only a deny list
//	"2", prefix, denied, contexts, owner, m, n, names  with rules for names
//	"3", and as for "2"                                if a short path is denied
//
// Of the n names, the first m are shared prefixes, and the rest exempt keys.
// Where the server is one of several, those are followed by a Pin:
//
//	"@" or "%", stem, channels      with "@", the last of KEYS is an anchor
//
// The owner is the tenant that a script is held to: "" for the first that it
// touches, or "*" without the tenant rule. Stored libraries read these
// arguments, so they are part of version 1 of the library format. That is why a
// spelling other than the default is among the words of denied, where older ones skip it.
// So are the word unmatched, and the disabled tenants, which older ones take to be elsewhere.
type Terms struct {
	mode     string
	denied   string
	disabled string // goes before denied, for a script that is not yet held to a tenant
	contexts string
	pooled   bool
	names    []string
	prefixes int
}

// maxSuspended is how many suspended tenants go along with a script that declares no tenant's key.
// Beyond that, such a script may touch no tenant.
const maxSuspended = 1000

// A Pin is what a script must know when its server has only some of the login's keys.
type Pin struct {
	// Stem, if set, is the lead, id and end with which all its names must start. The prefix stands for it.
	Stem     string
	Channels string // the prefix of those
	Anchored bool
}

// PinCount is how many arguments a Pin appends.
const PinCount = 3

// Append appends the arguments that follow those of Terms.
func (p Pin) Append(dst []byte) []byte {
	mark := "%"
	if p.Anchored {
		mark = "@"
	}
	return resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(dst, p.Channels), p.Stem), mark)
}

// NewTerms encodes a login's rules, the commands that it may not run, and the
// tenants, or "*" for all, that a script reaches only by a Pin.
func NewTerms(rules *settings.Rules, denies func(*command.Spec) bool, elsewhere []string) *Terms {
	t := &Terms{pooled: rules.Pooled, names: slices.Concat(rules.Exempt, rules.Shared), prefixes: len(rules.Shared)}
	if len(rules.Contexts) > 0 {
		t.contexts = ":" + strings.Join(rules.Contexts, ":") + ":"
	}
	for _, tenant := range elsewhere {
		t.denied += " t:" + tenant + " "
	}
	var disabled strings.Builder
	suspended := []string{"*"}
	if rules.Assignments.Suspensions() <= maxSuspended {
		suspended = rules.Assignments.Suspended()
	}
	for _, tenant := range slices.AppendSeq(suspended, maps.Keys(rules.Disabled)) {
		disabled.WriteString(" t:" + tenant + " disabled ")
	}
	t.disabled = disabled.String()
	if rules.AllowUnmatched {
		t.denied += " unmatched "
	}
	short := true
	for _, spec := range command.Builtin().All() {
		if denies(spec) {
			t.denied += " " + spec.Name + " "
			short = short && pathOf(spec) == noPath
		}
	}
	if rules.Pooled && rules.Spelling != (keyspace.Spelling{}) { // Last, since it may hold the # that Full adds.
		t.denied += " key:" + rules.Spelling.Template() + " "
		for _, prefix := range rules.Spelling.Reserved() {
			t.denied += "not:" + prefix + " "
		}
	}
	switch {
	case !short:
		t.mode = "3"
	case !rules.Free():
		t.mode = "2"
	case t.denied != "":
		t.mode = "1"
	}
	return t
}

// ReadOnly returns the terms with a mark by which a refusal names the user as its cause. They must deny writes already.
func (t *Terms) ReadOnly() *Terms {
	marked := *t
	marked.denied = " user:ro " + t.denied
	return &marked
}

// WithDatabases returns the terms for a login that has so many databases.
func (t *Terms) WithDatabases(n int) *Terms {
	if n == keyspace.UsualDatabases {
		return t
	}
	more := *t
	more.mode, more.denied = cmp.Or(t.mode, "1"), " dbs:"+strconv.Itoa(n)+" "+t.denied
	return &more
}

// Full returns the terms for a namespace that has no memory left, under which a
// command that may add data gets OOM. If lenient, that ends with the script's first
// other write, as it does in Redis.
func (t *Terms) Full(lenient bool) *Terms {
	var marks strings.Builder
	for _, spec := range command.Builtin().All() {
		switch {
		case spec.Class != command.Data:
		case spec.Is(command.Grows) && (!spec.Is(command.Moves) || !lenient):
			marks.WriteString(spec.Name + "! ")
		case spec.Is(command.Write) && lenient:
			marks.WriteString(spec.Name + "+ ")
		}
	}
	full := *t
	full.mode, full.denied = "3", t.denied+"# "+marks.String()
	return &full
}

// deniesShortPath reports whether a command on one of call.lua's short paths may be refused.
func (t *Terms) deniesShortPath() bool { return t.mode == "3" }

// Count returns how many arguments Append appends.
func (t *Terms) Count() int {
	switch t.mode {
	case "":
		return 1
	case "1":
		return 3
	}
	return 7 + len(t.names)
}

// Append appends the arguments for one run.
func (t *Terms) Append(dst []byte, prefix string, owner []byte) []byte {
	if t.mode == "" {
		return resp.AppendBulk(dst, prefix)
	}
	if t.mode != "1" {
		for _, name := range t.names {
			dst = resp.AppendBulk(dst, name)
		}
		dst = resp.AppendBulk(resp.AppendBulk(dst, strconv.Itoa(len(t.names))), strconv.Itoa(t.prefixes))
		if t.pooled {
			dst = resp.AppendBulk(dst, owner)
		} else {
			dst = resp.AppendBulk(dst, "*")
		}
		dst = resp.AppendBulk(dst, t.contexts)
	}
	denied := t.denied
	if len(owner) == 0 {
		denied = t.disabled + denied
	}
	return resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(dst, denied), prefix), t.mode)
}
