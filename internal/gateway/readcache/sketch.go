package readcache

const sketchSlots = 8192

// A sketch finds the keys that stand out among an app's reads. Keys that share a slot wear each other's count
// down, so reads that are spread over far more keys than there are slots make none of them hot.
type sketch struct {
	slots *[sketchSlots]sketchSlot // nil until the first read
}

type sketchSlot struct{ mark, reads uint16 }

// count notes a read of the key with that hash, and reports whether it has had enough.
func (s *sketch) count(hash uint64, enough int) bool {
	if enough <= 1 {
		return true
	}
	if s.slots == nil {
		s.slots = new([sketchSlots]sketchSlot)
	}
	slot, mark := &s.slots[hash%sketchSlots], uint16(hash>>48)
	if slot.reads > 0 && slot.mark != mark {
		slot.reads--
		return false
	}
	slot.mark = mark
	slot.reads++
	if int(slot.reads) < enough {
		return false
	}
	slot.reads = 0
	return true
}

func (s *sketch) clear() {
	if s.slots != nil {
		clear(s.slots[:])
	}
}
