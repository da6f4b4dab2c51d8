// Package rewrite moves requests into a namespace and replies out of it. It
// turns bytes into bytes, and knows nothing of sockets or connection state.
package rewrite

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Scope holds the prefixes of one namespace.
type Scope struct {
	first  keyspace.Prefix
	space  keyspace.Space
	others []*keyspace.Prefix // by database, each made when first needed
}

// NewScope returns the prefixes of a namespace. Only one goroutine may use them.
func NewScope(space keyspace.Space) *Scope { return &Scope{first: space.Prefix(0), space: space} }

// In returns the prefix of a database.
func (s *Scope) In(db int) *keyspace.Prefix {
	if db == 0 {
		return &s.first
	}
	return s.other(db)
}

func (s *Scope) other(db int) *keyspace.Prefix {
	for db >= len(s.others) {
		s.others = append(s.others, nil)
	}
	if s.others[db] == nil {
		s.others[db] = new(s.space.Prefix(db))
	}
	return s.others[db]
}

// A role says what kind of name an argument is.
type role uint8

const (
	key role = iota
	channel
	keyPattern
	channelPattern
	sortPattern
	// A stray follows a point where the request stopped making sense. It gets
	// the prefix too: the server then gives its own error, and if it somehow
	// reads a key there, that key is inside the namespace.
	stray
)

type name struct {
	at   int32
	role role
	db   uint8
}

// A Request is one command with its names found. Reuse one: it then allocates
// nothing. It aliases the arguments that it was given.
type Request struct {
	Spec   *command.Spec
	Args   [][]byte
	Reply  command.Shape
	Blocks bool // the command may wait for data
	Count  int  // for SCAN, how many keys the client asked for
	// Unknown is the option at which the search for names had to stop, if any. The server will refuse the request.
	Unknown []byte
	// Spans means that it may touch several tenants' keys, as tenants.span allows.
	Spans bool
	// Unmatched is its first key or channel that only tenants.unmatched allows, if any.
	Unmatched []byte
	// Databases is how many a COPY or MOVE may choose from, if more than usual. The caller sets it before Parse.
	Databases int

	db    uint8
	names []name // in order of position
}

// Parse finds the names in a request made in database db. The request must have
// an arity that the server accepts. Parse may replace elements of args, but
// never changes their bytes.
func (r *Request) Parse(spec *command.Spec, args [][]byte, db int) {
	r.Spec, r.Args, r.Reply, r.Blocks = spec, args, spec.Reply, spec.Is(command.Blocking)
	r.db, r.names, r.Unknown = uint8(db), r.names[:0], nil
	r.Spans, r.Unmatched = false, nil
	kind := key
	if spec.Class == command.Channel {
		kind, r.db = channel, 0
		if spec.Name == "psubscribe" || spec.Name == "punsubscribe" {
			kind = channelPattern
		}
	}
	if spec.Syntax != command.Runs {
		r.parseOptions()
		return
	}
	for _, run := range spec.Runs {
		first, last := run.First, run.Last
		switch {
		case run.Counted && first < len(args):
			n, ok := resp.ParseInt(args[first])
			if ok && n == 0 && spec.Group == "scripting" {
				return
			}
			first++
			if !ok || n < 1 || n > int64((len(args)-first)/run.Step) {
				r.markRest(first)
				return
			}
			last = first + (int(n)-1)*run.Step
		case last < 0:
			last += len(args)
		}
		for at := first; at <= last && at < len(args); at += run.Step {
			r.mark(at, kind)
		}
	}
}

func (r *Request) mark(at int, kind role) {
	r.names = append(r.names, name{at: int32(at), role: kind, db: r.db})
}

func (r *Request) markRest(from int) {
	for at := from; at < len(r.Args); at++ {
		r.mark(at, stray)
	}
}

// Plan returns how to rewrite the reply.
func (r *Request) Plan(scope *Scope) Plan { return Plan{Shape: r.Reply, Prefix: *scope.In(int(r.db))} }

// Keys visits the keys that the request names.
func (r *Request) Keys(yield func(key []byte) bool) {
	for _, n := range r.names {
		if n.role == key && !yield(r.Args[n.at]) {
			return
		}
	}
}

// CountKeys returns how many keys the request names.
func (r *Request) CountKeys() (count int) {
	for _, n := range r.names {
		if n.role == key {
			count++
		}
	}
	return count
}

// HasPatterns reports whether the request is a SORT with BY or GET patterns.
func (r *Request) HasPatterns() bool {
	return slices.ContainsFunc(r.names, func(n name) bool { return n.role == sortPattern })
}

// StoredKeys visits the stored form of each key, which it builds in scratch.
func (r *Request) StoredKeys(scope *Scope, scratch *[]byte, visit func(stored []byte)) {
	for _, n := range r.names {
		if n.role == key {
			*scratch = scope.In(int(n.db)).Append((*scratch)[:0], r.Args[n.at])
			visit(*scratch)
		}
	}
}

// Size returns the most bytes that Append will append.
func (r *Request) Size(scope *Scope) int {
	size := (len(r.Args)+1)*resp.BulkOverhead + len(r.names)*(scope.first.Len()+len("@255"))
	for _, arg := range r.Args {
		size += len(arg)
	}
	return size
}

// Append appends the request as the backend must see it. Every argument is
// framed anew, so the backend cannot split the bytes differently from the gateway.
func (r *Request) Append(dst []byte, scope *Scope) []byte {
	dst = resp.AppendArray(dst, len(r.Args))
	names := r.names
	for at, arg := range r.Args {
		if len(names) == 0 || int(names[0].at) != at {
			dst = resp.AppendBulk(dst, arg)
			continue
		}
		prefix := scope.In(int(names[0].db))
		dst = resp.AppendHeader(dst, '$', prefix.Len()+len(arg))
		dst = append(prefix.Append(dst, arg), '\r', '\n')
		names = names[1:]
	}
	return dst
}

// Release drops the request's hold on its arguments and on any outsized space.
func (r *Request) Release() {
	r.Args, r.Unknown, r.Unmatched = nil, nil, nil
	if cap(r.names) > 4096 {
		r.names = nil
	}
}
