// Package cacheentry is the stored form of the cache library's entries, and the
// scripts that read and write them. It does no I/O.
//
// Format 1. An entry is one string, so that a plain DEL removes the value and
// cancels any load of it. All numbers are big-endian, and times are the server's,
// in milliseconds.
//
//	magic     4  "\x00sb1"
//	kind      1  v for a value, n for not found, l for only a lease
//	lease     8  the token of a load under way, or zeros
//	leaseEnd  8  float
//	id        8  the token of the load that made it
//	epoch     8  its tenant's, when that load began
//	era       8  and the two halves of its tenant's clock then
//	stamp     8  float
//	freshEnd  8  float
//	delta     8  float: how long the load took
//	version   4  the user's version of the value
//	tagBytes  4
//	tags         each a 2-byte length and the tag
//	payload      a CRC-32, and the encoded value
//
// A tenant's records lie beside its entries, under Context, and a missing or
// damaged one outdates whatever depends on it. So they can expire or be evicted:
//
//	epoch      a token; an entry holds only while it is the same
//	clock      an era token, and a count of the times that tags were outdated
//	tag:<tag>  the clock when the record was made; an entry holds only while that
//	           is in its own era, and no later than its stamp
package cacheentry

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// The names of a tenant's records, as that tenant sees them.
const (
	EpochKey = keyspace.LibraryContext + ":epoch"
	ClockKey = keyspace.LibraryContext + ":clock"
	TagStem  = keyspace.LibraryContext + ":tag:"
)

// The kinds of result.
const (
	Value    = "v"
	NotFound = "n"
)

const (
	headerSize = 77
	// A hit has the time that it stays fresh before the stored bytes.
	hitSize = 8 + headerSize
)

// A Hit is an entry that a script has found usable.
type Hit struct {
	ID      string
	Found   bool
	Tagged  bool
	Left    time.Duration // until it expires
	Now     int64         // the server's clock, if a script read it
	Delta   time.Duration
	Encoded string
	Size    int // of the reply, which ID and Encoded keep in memory
	// Intact is false if the payload is not what was written.
	Intact bool
}

func number[T string | []byte](b T) float64 {
	return math.Float64frombits(binary.BigEndian.Uint64([]byte(b[:8])))
}

func duration(milliseconds float64) time.Duration {
	return time.Duration(min(milliseconds, 1<<42) * float64(time.Millisecond))
}

// ParseHit reads the reply of a script.
func ParseHit(reply string) Hit {
	if len(reply) < hitSize {
		return Hit{}
	}
	h := ParseStored(reply[8:], duration(number(reply)))
	h.Now = int64(number(reply[8+53:]) - number(reply))
	return h
}

// ParseStored reads an entry that has a whole header, and stays fresh for so long.
func ParseStored(stored string, left time.Duration) Hit {
	h := Hit{Size: len(stored), Left: left, ID: stored[21:29], Found: stored[4:5] == Value, Delta: duration(number(stored[61:]))}
	tags := int(binary.BigEndian.Uint32([]byte(stored[73:77])))
	h.Tagged = tags > 0
	if len(stored) < headerSize+tags+4 {
		return h
	}
	payload := stored[headerSize+tags:]
	h.Encoded = payload[4:]
	h.Intact = binary.BigEndian.Uint32([]byte(payload[:4])) == crc32.ChecksumIEEE([]byte(h.Encoded))
	return h
}

// Payload returns the stored form of an encoded value.
func Payload(encoded []byte) string {
	return string(append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(encoded)), encoded...))
}
