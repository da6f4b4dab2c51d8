package cacheentry

import "encoding/binary"

// MaxHead is the most that an entry's header and tags can take.
const MaxHead = headerSize + 256*(2+1<<10)

// Inspect reads the start of a stored string. It reports whether that is an entry,
// which may be outdated or only a lease, and whether head holds all its tags.
func Inspect(head []byte) (tags []string, isEntry, whole bool) {
	if len(head) < headerSize || string(head[:4]) != "\x00sb1" {
		return nil, false, false
	}
	size, list := uint64(binary.BigEndian.Uint32(head[headerSize-4:])), head[headerSize:]
	whole = uint64(len(list)) >= size
	if whole {
		list = list[:size]
	}
	for len(list) >= 2 && len(list) >= 2+int(binary.BigEndian.Uint16(list)) {
		end := 2 + int(binary.BigEndian.Uint16(list))
		tags, list = append(tags, string(list[2:end])), list[end:]
	}
	return tags, true, whole
}
