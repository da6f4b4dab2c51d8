// Package hashslot maps keys to a Cluster's slots. It does no I/O.
package hashslot

import (
	"strconv"
	"sync"
)

// Count is how many slots a Cluster has.
const Count = 16384

// Of returns a stored key's slot in a Cluster.
func Of[T string | []byte](key T) int {
	for open := range len(key) {
		if key[open] != '{' {
			continue
		}
		end := open + 1
		for end < len(key) && key[end] != '}' {
			end++
		}
		if end < len(key) && end > open+1 {
			key = key[open+1 : end]
		}
		break
	}
	var crc uint16 // CRC-16/XMODEM
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % Count)
}

//nolint:gochecknoglobals // Built once, and immutable.
var slotTags = sync.OnceValue(func() *[Count]string {
	tags := new([Count]string)
	for n, left := 0, Count; left > 0; n++ {
		if tag := strconv.Itoa(n); tags[Of(tag)] == "" {
			tags[Of(tag)], left = "{"+tag+"}", left-1
		}
	}
	return tags
})

// Tag returns a hash tag, with its braces, that puts a key in a slot.
func Tag(slot int) string { return slotTags()[slot] }
