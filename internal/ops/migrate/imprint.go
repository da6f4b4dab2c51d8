package migrate

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// An imprint stands for a key's type, contents and expiry. It is the same in any process and for any encoding, so it can
// be stored. It has a part for each time at which some of the key expires, so that an expiry can be told from a write.
// A key that is missing has no parts.
type imprint []imprintPart

type imprintPart struct {
	deadline int64 // in Unix milliseconds by the server's clock, or 0
	sum      uint64
}

// at returns what is left at a time of the server's.
func (p imprint) at(now int64) imprint {
	return slices.DeleteFunc(slices.Clone(p), func(part imprintPart) bool { return part.deadline != 0 && part.deadline <= now })
}

func (p imprint) sameAt(now int64, other imprint) bool { return slices.Equal(p.at(now), other.at(now)) }

// An imprinter makes the imprint of one key.
type imprinter struct {
	*keyInfo

	ordered hash.Hash
	members map[int64][]uint64 // by deadline
}

func sumOf(words ...string) uint64 {
	var text []byte
	for _, word := range words {
		text = append(binary.AppendUvarint(text, uint64(len(word))), word...)
	}
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:])
}

// next adds an element whose place matters.
func (p *imprinter) next(words ...string) {
	p.ordered.Write(binary.BigEndian.AppendUint64(nil, sumOf(words...)))
}

// member adds an element whose place does not, and which may have a deadline of its own.
func (p *imprinter) member(deadline int64, words ...string) {
	deadline = earlier(p.deadline, deadline)
	p.members[deadline] = append(p.members[deadline], sumOf(append(words, p.kind)...))
}

func (p *imprinter) addPage(page *page) {
	for i, word := range page.words {
		switch {
		case p.kind == kindString:
			p.ordered.Write([]byte(word))
		case p.kind == kindList:
			p.next(word)
		case p.kind == kindSet:
			p.member(0, word)
		case i%2 == 0:
		case p.kind == kindSorted:
			score, _ := strconv.ParseFloat(word, 64) // Versions spell it differently.
			p.member(0, page.words[i-1], strconv.FormatFloat(cmp.Or(score, 0), 'g', -1, 64))
		case page.deadlines != nil:
			p.member(page.deadlines[i/2], page.words[i-1], word)
		default:
			p.member(0, page.words[i-1], word)
		}
	}
}

func (p *imprinter) addStream(s *endpoint, checkpoint func() error) error {
	st, err := s.readStream(p.name, checkpoint)
	if st == nil {
		p.replaced = true
		return err
	}
	p.member(0, st.last.String())
	for name, g := range st.groups {
		p.member(0, append([]string{"group", name, g.delivered.String()}, g.consumers...)...)
		for id, d := range g.pending {
			p.member(0, "pending", name, id.String(), d.consumer, d.count)
		}
	}
	return s.entries(p.name, st.first, st.last, func(page []resp.Value) (bool, error) {
		for _, entry := range page {
			p.next(append(entry.Elems[1].Texts(), entry.Elems[0].Text)...)
		}
		return true, checkpoint()
	})
}

func (p *imprinter) addDump(s *endpoint) error {
	b := s.batch()
	b.add(p.name, func(frame []byte) { p.ordered.Write(frame[:max(len(frame)-dumpFooter-2, 0)]) }, "DUMP", p.name)
	b.demand.replies += p.size
	return b.run()
}

func (p *imprinter) finish(skew int64) (parts imprint) {
	if p.kind == kindNone {
		return nil
	}
	if p.kind != kindHash { // A hash is nothing but its fields, and goes with the last of them.
		p.member(0, fmt.Sprintf("%x", p.ordered.Sum(nil)))
	}
	for _, deadline := range slices.Sorted(maps.Keys(p.members)) {
		var part imprintPart
		if deadline != 0 {
			part.deadline = deadline + skew
		}
		slices.Sort(p.members[deadline])
		for _, sum := range slices.Compact(p.members[deadline]) { // A scan may give one twice.
			part.sum += sum
		}
		parts = append(parts, part)
	}
	return parts
}

// imprints reads keys a page at a time. One that changes meanwhile may get any imprint.
func (s *endpoint) imprints(items []*keyInfo, checkpoint func() error) (map[string]imprint, error) {
	imprints := make(map[string]imprint, len(items))
	for step := range s.guard.steps(items) {
		imprinters := make(map[*keyInfo]*imprinter, len(step))
		var paged []*keyInfo
		for _, it := range step {
			p := &imprinter{keyInfo: it, ordered: sha256.New(), members: map[int64][]uint64{}}
			imprinters[it] = p
			var err error
			switch {
			case it.kind == kindNone:
			case it.kind == kindStream:
				err = p.addStream(s, checkpoint)
			case it.opaque():
				err = p.addDump(s)
			default:
				paged = append(paged, it)
			}
			if err != nil {
				return nil, err
			}
		}
		err := s.pages(paged, func(pages []*page) error {
			for _, page := range pages {
				imprinters[page.keyInfo].addPage(page)
			}
			return checkpoint()
		})
		if err != nil {
			return nil, err
		}
		for it, p := range imprinters {
			imprints[it.name] = p.finish(s.skew(it.name))
		}
	}
	return imprints, nil
}
