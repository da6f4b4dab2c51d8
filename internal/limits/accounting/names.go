package accounting

import "encoding/binary"

const (
	nameStep     = 8
	longestShort = 248
	namesPerPage = 512
	longName     = 255
)

// A nameRef finds a name. It is bytes, so that it adds no padding to an entry.
type nameRef struct {
	slot   [4]byte
	length uint8 // or longName
}

// names stores key names in slots of a few sizes, without a pointer for each.
type names struct {
	classes  [longestShort/nameStep + 1]nameClass
	long     map[uint32][]byte
	lastLong uint32
}

type nameClass struct {
	pages [][]byte
	used  uint32
	free  uint32 // 1 more than the first free slot, which holds the next
}

func (n *names) slot(length int, slot uint32) []byte {
	class := max(length+nameStep-1, nameStep) / nameStep
	at := int(slot%namesPerPage) * class * nameStep
	return n.classes[class].pages[slot/namesPerPage][at : at+class*nameStep]
}

func (n *names) class(length int) *nameClass {
	return &n.classes[max(length+nameStep-1, nameStep)/nameStep]
}

func (n *names) add(name []byte) (ref nameRef) {
	if len(name) > longestShort {
		if n.long == nil {
			n.long = map[uint32][]byte{}
		}
		for n.lastLong++; n.long[n.lastLong] != nil; {
			n.lastLong++
		}
		n.long[n.lastLong] = append([]byte(nil), name...)
		ref.length = longName
		binary.LittleEndian.PutUint32(ref.slot[:], n.lastLong)
		return ref
	}
	c := n.class(len(name))
	slot := c.used
	if c.free > 0 {
		slot = c.free - 1
		c.free = binary.LittleEndian.Uint32(n.slot(len(name), slot))
	} else if c.used++; slot%namesPerPage == 0 {
		c.pages = append(c.pages, make([]byte, namesPerPage*(max(len(name)+nameStep-1, nameStep)/nameStep*nameStep)))
	}
	copy(n.slot(len(name), slot), name)
	binary.LittleEndian.PutUint32(ref.slot[:], slot)
	ref.length = uint8(len(name))
	return ref
}

func (n *names) get(ref nameRef) []byte {
	slot := binary.LittleEndian.Uint32(ref.slot[:])
	if ref.length == longName {
		return n.long[slot]
	}
	return n.slot(int(ref.length), slot)[:ref.length]
}

func (n *names) remove(ref nameRef) {
	slot := binary.LittleEndian.Uint32(ref.slot[:])
	if ref.length == longName {
		delete(n.long, slot)
		return
	}
	c := n.class(int(ref.length))
	binary.LittleEndian.PutUint32(n.slot(int(ref.length), slot), c.free)
	c.free = slot + 1
}
