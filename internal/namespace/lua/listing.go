package lua

import (
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// MaxNames is the most keys that a namespace may have for their names to go along with a
// script. SCAN gives them in one page, which must stay under the 8,000 that Lua can unpack.
const MaxNames = 5000

// Lists says which of the commands that list a namespace's keys a script may call.
type Lists uint8

// The kinds of those commands.
const (
	Walks    Lists = 1 << iota // KEYS and SCAN, which the server can also answer, from all its keys
	Counts                     // DBSIZE and RANDOMKEY
	Flushes                    // FLUSHDB and FLUSHALL
	Reports                    // INFO
	Keyspace                   // that section of it, by name
	// Relays means that the script takes a command's name from its arguments.
	Relays
)

// ListsOfCommand returns the kind of a command, by its name in any letter case.
func ListsOfCommand[T string | []byte](name T) Lists {
	var lower [len("randomkey")]byte
	if len(name) > len(lower) {
		return 0
	}
	for i := range len(name) {
		lower[i] = name[i] | 0x20
	}
	switch string(lower[:len(name)]) {
	case "keys", "scan":
		return Walks
	case "dbsize", "randomkey":
		return Counts
	case "flushdb", "flushall":
		return Flushes
	case "info":
		return Reports
	}
	return 0
}

// ListsOf looks at what follows each call( in a script, as in redis.pcall( or an alias such as rcall(.
// If one takes its name from a variable, the names that the script assigns or begins a table with count too.
// It allocates nothing. A call that it misses is still confined, and does without the names.
func ListsOf[T string | []byte](body T) (lists Lists) {
	skip := func(at int, set string) int {
		for at < len(body) && strings.IndexByte(set, body[at]) >= 0 {
			at++
		}
		return at
	}
	word := func(at int) T {
		end := at
		for end < len(body) && body[end]|0x20 >= 'a' && body[end]|0x20 <= 'z' {
			end++
		}
		return body[at:end]
	}
	// kindAt is for the quoted name that may begin at a place.
	kindAt := func(start int) Lists {
		quoted := skip(start, `'"`)
		name := word(quoted)
		end := quoted + len(name)
		if quoted == start || skip(end, `'"`) == end {
			return 0
		}
		kind := ListsOfCommand(name)
		if kind == Reports && len(word(skip(end, `'", `))) == len("keyspace") {
			kind |= Keyspace
		}
		return kind
	}
	indirect := false
	for i := 0; i+4 < len(body); i++ {
		if body[i] != 'c' || string(body[i:i+4]) != "call" {
			continue
		}
		start := skip(i+4, "(, \t\r\n") // The comma is that of pcall(redis.call, 'keys').
		lists |= kindAt(start)
		name := word(start)
		if string(name) == "unpack" || string(name) == "ARGV" {
			lists |= Relays
		}
		indirect = indirect || (len(name) > 0 && body[i+4] == '(')
	}
	for i := 1; indirect && i < len(body); i++ {
		assigns := body[i] == '=' && body[i-1] != '=' && body[i-1] != '~'
		if assigns || body[i] == '{' {
			lists |= kindAt(skip(i+1, " \t\r\n"))
		}
	}
	return lists
}

// Listing returns the script in a form that takes a Listing's arguments after all others.
func (s *Script) Listing() *Script {
	form := s.listing.Load()
	if form == nil {
		form, _ = newScript(s.Body, s.Globals, true) // It has been wrapped once.
		s.listing.Store(form)
	}
	form.Sound.Store(s.Sound.Load())
	return form
}

// A Listing is what listing.lua needs to answer the commands that list keys.
type Listing struct {
	// Names are stored ones. Of the keys whose names have Stem after their app's prefix,
	// they include all, unless they are nil.
	Names [][]byte
	Stem  string
	// Written are the stored names that a transaction's commands may have made since.
	Written [][]byte
	// Commands are those of dbsize, randomkey, flushdb and flushall that may run. Refusal says why no other may.
	Commands, Refusal string
	// Journal is a key in the namespace's slot.
	Journal string
	// Tally, if set, is a hash beside the Journal, in which each flush counts the keys that it deletes.
	Tally string
	Info  string // the text of INFO, without key counts
}

// MayFlush reports whether FLUSHDB and FLUSHALL may run.
func (l *Listing) MayFlush() bool { return strings.Contains(l.Commands, "flush") }

// Append appends the arguments, and returns how many they are.
func (l *Listing) Append(dst []byte) (framed []byte, count int) {
	for _, names := range [][][]byte{l.Written, l.Names} {
		for _, name := range names {
			dst = resp.AppendBulk(dst, name)
		}
		dst = resp.AppendBulk(dst, strconv.Itoa(len(names)))
	}
	grants := " " + l.Commands + " #" + l.Refusal
	if l.Names != nil {
		grants = "+" + grants
	}
	for _, arg := range []string{l.Tally, l.Info, l.Journal, l.Stem, grants} {
		dst = resp.AppendBulk(dst, arg)
	}
	return dst, len(l.Written) + len(l.Names) + 7
}

// Command returns a script's run that stands for one command of a transaction, whose
// words are framed, and have stored names. prefix is that of the current database.
func (l *Listing) Command(prefix string, words []byte, count int) []byte {
	text := "local real,prefix=redis.pcall,ARGV[1]" + builtin().lua["listing"] + " return real(unpack(ARGV,2))"
	args, more := l.Append(nil)
	request := resp.AppendArray(nil, 5+count+more)
	for _, word := range []string{"EVAL", text, "1", l.Journal, prefix} {
		request = resp.AppendBulk(request, word)
	}
	return append(append(request, words...), args...)
}
