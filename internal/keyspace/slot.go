package keyspace

import (
	"strconv"
	"sync"
)

// Slots is how many slots a Cluster has.
const Slots = 16384

// Slot returns a stored key's slot in a Cluster.
func Slot[T string | []byte](key T) int {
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
	return int(crc % Slots)
}

//nolint:gochecknoglobals // Built once, and immutable.
var slotTags = sync.OnceValue(func() *[Slots]string {
	tags := new([Slots]string)
	for n, left := 0, Slots; left > 0; n++ {
		if tag := strconv.Itoa(n); tags[Slot(tag)] == "" {
			tags[Slot(tag)], left = "{"+tag+"}", left-1
		}
	}
	return tags
})

// TagOf returns a hash tag, with its braces, that puts a key in a slot.
func TagOf(slot int) string { return slotTags()[slot] }

// Anchor returns a key of a slot that never exists. A Cluster refuses a command
// that names it for as long as the slot is being migrated.
func Anchor(slot int) string { return Reserved + ":slot:" + TagOf(slot) }
