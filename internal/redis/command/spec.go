// Package command is the table of every Redis command: where its keys are, and
// how the gateway treats it. It knows nothing of namespaces or sockets.
package command

import "strings"

// A Class says how the gateway treats a command.
type Class uint8

// The classes. The zero class refuses, so a command that nobody has classed
// never reaches a backend.
const (
	Refused   Class = iota // answered with Spec.Reason
	Container              // only selects a subcommand
	Data                   // names keys, which are rewritten
	Channel                // names channels, which are rewritten
	Plain                  // names nothing and shows nothing of anyone: forwarded as it is
	Scoped                 // would span the server: the gateway confines it to the namespace
	Local                  // about the connection or the server: the gateway answers
	Lease                  // the gateway's own: it names keys, and is sent as one of the cache library's scripts
)

// Flags are the properties of a command that the gateway acts on.
type Flags uint32

// Flags that servers report, in the order of flagNames, and then the gateway's own.
const (
	Write Flags = 1 << iota
	ReadOnly
	DenyOOM
	Blocking
	NoScript
	NoMulti
	Admin

	Lookup      // a null reply is a miss, and any other a hit
	LookupEach  // the same for each element of the reply
	LookupEntry // a string is a hit, and a list a miss
	Grows       // may take memory, and so is refused when a namespace has none
	Moves       // gives a value a new name, which takes memory only for that name
	Opaque      // how much, its arguments do not say
	Returns     // its reply may hold stored values
	Alone       // needs more than one step, so cannot run in a transaction
	Splits      // does the same to each key, so it can be sent in parts
	Fills       // sets a whole string, as a cache's client does after a miss
	Deletes     // may delete the keys that it names, whatever they hold
	Expires     // deletes its key if it sets a TTL that has passed
	Extends     // writes into a string that is there
	Costly      // its work can be far more than its bytes suggest, so it is timed
	NamesTags   // its names are tags, which have a tenant as keys do, but no context
	Harmless    // a read-only user may run it
)

const flagNames = "write readonly denyoom blocking noscript no_multi admin"

// A Syntax selects the code that finds a command's names.
type Syntax uint8

// The syntaxes. All but Runs are for commands whose options hold names, which
// a server's key specs describe in part or not at all.
const (
	Runs Syntax = iota
	Sort
	GeoRadius
	GeoRadiusByMember
	Streams
	Copy
	Move
	Scan
	OnePattern // a pattern in the argument after the command, if there is one
)

// A Shape says where a reply holds names.
type Shape uint8

// The shapes.
const (
	Nameless    Shape = iota
	FirstName         // [name, ...]
	StreamNames       // [[name, entries], ...], or a map in RESP3
	ScanPage          // [cursor, [name, ...]]
	NameList          // [name, ...]
	NamePairs         // [name, count, ...]
	Renamed           // RENAMENX's reply, standing in for MOVE's
)

// A Run is a series of arguments that are all names.
type Run struct {
	First int // index of the first name, or of their count if Counted
	Last  int // index of the last name; a negative one counts from the end
	Step  int
	// Counted means that the argument at First says how many names follow it.
	Counted bool
}

// A Spec describes one command or subcommand. Specs are never modified.
type Spec struct {
	ID      int    // index in Table.All
	Name    string // lower case; a subcommand is "parent|child"
	Class   Class
	Flags   Flags
	Syntax  Syntax
	Reply   Shape
	Runs    []Run
	Reason  string // why a Refused command is refused
	Group   string // the data type or area, for the docs
	Servers []string
	Parent  *Spec

	arity  int
	layout string // the key specs that servers report, as Row.Layout
	subs   map[string]*Spec
}

// Is reports whether the command has any of the flags.
func (s *Spec) Is(flags Flags) bool { return s.Flags&flags != 0 }

// Bare reports whether a call with n arguments has only those that the command requires, or only keys.
func (s *Spec) Bare(n int) bool { return n == s.arity || n == -s.arity || s.takesOnlyKeys() }

func (s *Spec) takesOnlyKeys() bool {
	return s.Class == Data && s.Syntax == Runs && len(s.Runs) == 1 && s.Runs[0] == Run{First: 1, Last: -1, Step: 1}
}

// Title returns the name as people write it, such as "CLIENT KILL".
func (s *Spec) Title() string { return strings.ToUpper(strings.ReplaceAll(s.Name, "|", " ")) }
