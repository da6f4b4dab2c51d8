package cacheentry

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// FastReadStem starts the name of a key that never exists. A client adds it to its
// MGET, so that a gateway can judge the reply as it does, and count the hit.
const FastReadStem = keyspace.LibraryContext + ":glance:"

// fastReadMargin leaves an entry's last moments to the script, which has the server's own clock.
const fastReadMargin = 100

// A FastRead reads an entry that has no tags with a plain MGET of it and its tenant's
// epoch. That costs the server a fraction of a script. It finds only hits: anything
// else is left to the script.
type FastRead struct {
	Version uint32
	Now     int64 // the latest that the server's clock can be, in milliseconds
}

// Name returns what follows FastReadStem.
func (read FastRead) Name() string {
	var name [32]byte
	return string(strconv.AppendInt(append(strconv.AppendUint(name[:0], uint64(read.Version), 10), ':'), read.Now, 10))
}

// ParseFastRead finds a FastRead in a key.
func ParseFastRead(key []byte) (read FastRead, ok bool) {
	_, name, ok := bytes.Cut(key, []byte(FastReadStem))
	if !ok {
		return read, false
	}
	version, now, _ := bytes.Cut(name, []byte(":"))
	n, _ := strconv.ParseUint(string(version), 10, 32)
	read.Version = uint32(n)
	read.Now, _ = strconv.ParseInt(string(now), 10, 64)
	return read, true
}

// Left returns how long a stored string stays a hit, or 0 if it is not sure to be one.
func Left[T string | []byte](read FastRead, stored, epoch T) time.Duration {
	if len(stored) < headerSize {
		return 0
	}
	var head [headerSize]byte
	copy(head[:], stored)
	left := number(head[53:]) - float64(read.Now)
	if kind := string(head[4:5]); string(head[:4]) != "\x00sb1" || (kind != Value && kind != NotFound) || string(head[29:37]) != string(epoch) ||
		binary.BigEndian.Uint32(head[69:]) != read.Version || binary.BigEndian.Uint32(head[73:]) != 0 || !(left > fastReadMargin) {
		return 0
	}
	return duration(left)
}
