package rewrite

import (
	"bytes"
	"math"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// ScanStep is the COUNT of every SCAN sent to a backend. A SCAN walks all
// namespaces' keys, so a client's usual 10 would find almost none of its own,
// and a huge one would block the server for everybody.
const ScanStep = "1000"

// parseOptions finds the names of the commands that hold them in options. Each
// walk takes the same steps as the server's, because any keyword can also be a
// key name.
func (r *Request) parseOptions() {
	switch r.Spec.Syntax {
	case command.Sort:
		r.parseSort()
	case command.GeoRadius:
		r.parseGeoRadius(6)
	case command.GeoRadiusByMember:
		r.parseGeoRadius(5)
	case command.Streams:
		r.parseStreams()
	case command.Copy:
		r.parseCopy()
	case command.Move:
		r.parseMove()
	case command.Scan:
		r.parseScan()
	case command.OnePattern:
		r.parseOnePattern()
	case command.Runs:
	}
}

// option reports whether the argument at is one of words, with n values after it.
func (r *Request) option(at, n int, words ...string) bool {
	for _, word := range words {
		if at+n < len(r.Args) && resp.IsKeyword(r.Args[at], word) {
			return true
		}
	}
	return false
}

// markUnknown ends a walk at a word that is no option, or lacks its values. Nobody can
// tell where the keys after it are, so the server must not take it for an option either.
func (r *Request) markUnknown(at int) {
	r.Unknown = r.Args[at]
	r.markRest(at)
}

func (r *Request) parseSort() {
	r.mark(1, key)
	for at := 2; at < len(r.Args); at++ {
		switch {
		case r.option(at, 0, "asc", "desc", "alpha"):
		case r.option(at, 2, "limit"):
			at += 2
		case r.option(at, 1, "store"):
			at++
			r.mark(at, key)
		case r.option(at, 1, "by", "get"):
			at++
			if !resp.IsKeyword(r.Args[at], "#") {
				r.markSortPattern(at)
			}
		default:
			r.markUnknown(at)
			return
		}
	}
}

// markSortPattern spells a GET that names no key like the sorted key. Any such gives nulls, but a Cluster refuses one of another slot.
func (r *Request) markSortPattern(at int) {
	if _, named := sortStem(r.Args[at]); !named && resp.IsKeyword(r.Args[at-1], "get") {
		r.Args[at], _, _ = bytes.Cut(r.Args[1], []byte("*"))
	}
	r.mark(at, sortPattern)
}

func (r *Request) parseGeoRadius(at int) {
	r.mark(1, key)
	for ; at < len(r.Args); at++ {
		switch {
		case r.option(at, 0, "withdist", "withhash", "withcoord", "any", "asc", "desc"):
		case r.option(at, 1, "count"):
			at++
		case r.option(at, 1, "store", "storedist"):
			at++
			r.mark(at, key)
		default:
			r.markUnknown(at)
			return
		}
	}
}

func (r *Request) parseStreams() {
	r.Blocks = false
	for at := 1; at < len(r.Args); at++ {
		switch {
		case r.option(at, 1, "block"):
			r.Blocks = true
			at++
		case r.option(at, 1, "count", "claim", "maxcount", "maxsize"):
			at++
		case r.option(at, 2, "group"):
			at += 2
		case r.option(at, 0, "noack"):
		case r.option(at, 1, "streams"):
			left := len(r.Args) - at - 1
			if left%2 != 0 {
				r.markRest(at + 1)
				return
			}
			for i := range left / 2 {
				r.mark(at+1+i, key)
			}
			return
		default:
			r.markUnknown(at)
			return
		}
	}
}

// database reads the database number in the argument at, and leaves there what
// the backend must see: 0 for a good number, and otherwise one that gets the
// error that a server with that many databases would give.
func (r *Request) database(at int) (db uint8, ok bool) {
	switch n, isInt := resp.ParseInt(r.Args[at]); {
	case isInt && n >= 0 && n < int64(max(r.Databases, keyspace.UsualDatabases)):
		r.Args[at] = []byte("0")
		return uint8(n), true
	case isInt && n > 0 && n <= math.MaxInt32:
		r.Args[at] = []byte("-1")
	}
	return 0, false
}

func (r *Request) parseCopy() {
	r.mark(1, key)
	r.mark(2, key)
	for at := 3; at < len(r.Args); at++ {
		switch {
		case r.option(at, 0, "replace"):
		case r.option(at, 1, "db"):
			at++
			r.names[1].db, _ = r.database(at)
		default:
			r.markUnknown(at)
			return
		}
	}
}

// parseMove turns MOVE into RENAMENX, which keeps the TTL and spares an
// existing target just as MOVE does.
func (r *Request) parseMove() {
	r.mark(1, key)
	db, ok := r.database(2)
	if ok && db != r.db {
		r.Args[0], r.Args[2], r.Reply = []byte("RENAMENX"), r.Args[1], command.Renamed
		r.mark(2, key)
		r.names[1].db = db
	}
	r.markRest(3)
}

func (r *Request) parseScan() {
	r.Count = 10
	for at := 2; at < len(r.Args); at += 2 {
		switch {
		case r.option(at, 1, "match"):
			r.mark(at+1, keyPattern)
		case r.option(at, 1, "count"):
			n, _ := resp.ParseInt(r.Args[at+1])
			r.Count = int(min(max(n, 0), math.MaxInt32))
		case r.option(at, 1, "type"):
		default:
			r.markUnknown(at)
			return
		}
	}
	if len(r.names) == 0 {
		r.Args = append(r.Args, []byte("MATCH"), []byte("*"))
		r.mark(len(r.Args)-1, keyPattern)
	}
	r.Args = append(r.Args, []byte("COUNT"), []byte(ScanStep)) // The last COUNT wins.
}

func (r *Request) parseOnePattern() {
	at, kind := 1, keyPattern
	if r.Spec.Class == command.Channel {
		at, kind = 2, channelPattern
	}
	if at == len(r.Args) {
		r.Args = append(r.Args, []byte("*"))
	}
	r.mark(at, kind)
	r.markRest(at + 1)
}

// sortStem returns the text before the * of a SORT pattern. A pattern without
// one reads no key; the server stops looking at a NUL.
func sortStem(pattern []byte) (stem []byte, reads bool) {
	at := bytes.IndexAny(pattern, "*\x00")
	if at < 0 || pattern[at] != '*' {
		return nil, false
	}
	return pattern[:at], true
}
