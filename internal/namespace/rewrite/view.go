package rewrite

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// redacted is what Redis shows in the place of a password.
const redacted = "(redacted)"

// firstTag is the index of the first tag in CACHE.FILL key token value ttl_ms TAGS tag...
const firstTag = 6

// A View is a command as it is shown to those who may watch it: its own login, and an app's tenants or a tenant's app.
// It holds no password.
type View struct {
	spec     *command.Spec
	args     [][]byte
	spelling keyspace.Spelling
}

// NewView takes a command as its client sent it, with an arity that the server accepts.
func NewView(spec *command.Spec, args [][]byte, spelling keyspace.Spelling) View {
	switch spec.Name {
	case "auth":
		args = redactFrom(args, 1)
	case "hello":
		args = redactHello(args)
	}
	return View{spec, args, spelling}
}

func redactFrom(args [][]byte, first int) [][]byte {
	first = min(first, len(args))
	return slices.Concat(args[:first], slices.Repeat([][]byte{[]byte(redacted)}, len(args)-first))
}

// redactHello keeps only what is sure to be no password, which a malformed HELLO may have anywhere.
func redactHello(args [][]byte) [][]byte {
	shown := redactFrom(args, 1)
	if len(args) < 2 || (string(args[1]) != "2" && string(args[1]) != "3") {
		return shown
	}
	shown[1] = args[1]
	for at := 2; at+1 < len(args); {
		switch {
		case resp.IsKeyword(args[at], "auth"):
			shown[at] = args[at]
			at += 3
		case resp.IsKeyword(args[at], "setname"):
			shown[at], shown[at+1] = args[at], args[at+1]
			at += 2
		default:
			return shown
		}
	}
	return shown
}

// Args returns the command as its own login sees it.
func (v View) Args() [][]byte { return v.args }

// names returns the indexes of the client's arguments that are names.
func (v View) names() (indexes []int) {
	var r Request
	r.Parse(v.spec, slices.Clone(v.args), 0)
	for _, n := range r.names {
		at := int(n.at)
		if at >= len(v.args) || !bytes.Equal(r.Args[at], v.args[at]) { // Parse has put it there.
			continue
		}
		if n.role != sortPattern || !resp.IsKeyword(v.args[at], "nosort") {
			indexes = append(indexes, at)
		}
	}
	return indexes
}

// ForApp returns a command of a tenant's own login as its app would spell it.
func (v View) ForApp(tenant string) [][]byte {
	args := slices.Clone(v.args)
	for _, at := range v.names() {
		args[at] = v.spelling.Append(nil, []byte(tenant), args[at])
	}
	return args
}

// Tenants returns the tenants whose names a command of an app's login has.
func (v View) Tenants() map[string]bool {
	tenants := map[string]bool{}
	for _, at := range v.names() {
		if tenant, _, ok := v.spelling.Cut(v.args[at]); ok && !tenants[string(tenant)] {
			tenants[string(tenant)] = true
		}
	}
	return tenants
}

// ForTenant returns a command of an app's login as one of its Tenants would spell it,
// without whatever may be the app's own or another tenant's.
func (v View) ForTenant(tenant string) [][]byte {
	names, bare := v.names(), map[int][]byte{}
	for _, at := range names {
		if owner, rest, ok := v.spelling.Cut(v.args[at]); ok && string(owner) == tenant {
			bare[at] = rest
		}
	}
	var args [][]byte
	switch mixed := len(bare) < len(names); {
	case mixed && v.spec.Is(command.Splits):
		return v.partOf(names, bare)
	case v.spec.Group == "scripting":
		args = v.redactScript()
	case mixed && v.spec.Parent != nil:
		args = redactFrom(v.args, 2)
	case mixed:
		args = redactFrom(v.args, 1)
	default:
		args = slices.Clone(v.args)
		v.respellTags(args, tenant)
	}
	for at, name := range bare {
		args[at] = name
	}
	return args
}

// partOf returns a command that does the same to each key, for only the keys that bare has.
func (v View) partOf(names []int, bare map[int][]byte) [][]byte {
	args, step := [][]byte{v.args[0]}, v.spec.Runs[0].Step
	for _, at := range names {
		if name, ok := bare[at]; ok {
			args = append(args, name)
			args = append(args, v.args[at+1:min(at+step, len(v.args))]...)
		}
	}
	return args
}

// redactScript keeps a script's digest or a function's name, and the count of keys. Nothing says whose its text and its other arguments are.
func (v View) redactScript() [][]byte {
	args := redactFrom(v.args, 3)
	if v.spec.Name == "eval" || v.spec.Name == "eval_ro" {
		args[1] = []byte(redacted)
	}
	return args
}

// respellTags is for the tags of a CACHE.FILL, which may start with a tenant or not.
func (v View) respellTags(args [][]byte, tenant string) {
	for at := firstTag; v.spec.Name == "cache.fill" && at < len(args); at++ {
		owner, rest, ok := v.spelling.Cut(args[at])
		args[at] = rest
		if ok && string(owner) != tenant {
			args[at] = []byte(redacted)
		}
	}
}
