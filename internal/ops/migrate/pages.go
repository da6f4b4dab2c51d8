package migrate

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	largestPage  = 256 << 10
	pageElements = 512
)

// A page is the part of a string, list, set, sorted set or hash that was read last.
type page struct {
	*keyInfo

	// words are bytes of a string, elements, or members and fields each with its score or value.
	words     []string
	deadlines []int64 // of a hash's fields, if the endpoint has those
	last      bool

	cursor string
	offset int
	count  int
	bytes  int // that it should have
	length int // of a large string
}

// grow returns how many elements to ask for next, when count of them took size bytes.
func grow(count, size, wanted int) int {
	return max(1, min(count*wanted/max(size, 1), 4*count, pageElements))
}

func (s *endpoint) pageBytes() int { return int(min(s.guard.step(), largestPage)) }

// pages reads keys to their ends, and gives visit a page of each that is unfinished.
func (s *endpoint) pages(items []*keyInfo, visit func([]*page) error) error {
	pages := make([]*page, len(items))
	for i, it := range items {
		pages[i] = (&page{keyInfo: it, cursor: "0", count: pageElements})
		if it.large() {
			pages[i].count = 4 // Its elements may be large too.
		}
	}
	return s.turn(pages, visit)
}

// turn is pages for keys whose first pages have been chosen. visit may end a key by marking its page as the last.
func (s *endpoint) turn(pages []*page, visit func([]*page) error) error {
	b := s.batch()
	for len(pages) > 0 {
		for _, p := range pages {
			p.bytes = s.pageBytes()
			if p.kind == kindString && p.large() && p.offset == 0 {
				b.try(p.name, func(frame []byte) bool {
					p.length = int(resp.Integer(frame))
					return replaced(frame)
				}, "STRLEN", p.name)
			}
			b.try(p.name, p.take, p.request()...)
			if p.large() {
				b.demand.replies += int64(p.bytes)
			} else {
				b.demand.replies += p.size
			}
		}
		err := b.run()
		if err == nil && s.fieldTTLs {
			err = s.readFieldTTLs(pages)
		}
		if err == nil {
			err = visit(pages)
		}
		if err != nil {
			return err
		}
		pages = slices.DeleteFunc(pages, func(p *page) bool { return p.last })
	}
	return nil
}

func (p *page) request() []string {
	switch {
	case p.kind == kindString && !p.large():
		return []string{"GET", p.name}
	case p.kind == kindString:
		return []string{"GETRANGE", p.name, strconv.Itoa(p.offset), strconv.Itoa(p.offset + p.bytes - 1)}
	case p.kind == kindList:
		return []string{"LRANGE", p.name, strconv.Itoa(p.offset), strconv.Itoa(p.offset + p.count - 1)}
	}
	return []string{commandsOf(p.kind).scan, p.name, p.cursor, "COUNT", strconv.Itoa(p.count)}
}

func (p *page) take(frame []byte) bool {
	reply := resp.Decode(frame)
	p.words, p.deadlines = nil, nil
	switch {
	case reply.IsError() || reply.Null:
		p.replaced, p.last = true, true
		return replaced(frame)
	case p.kind == kindString:
		p.words = []string{reply.Text}
		p.last = !p.large() || len(reply.Text) < p.bytes
		p.offset += len(reply.Text)
	case p.kind == kindList:
		p.words, p.last = reply.Texts(), len(reply.Elems) < p.count
		p.offset += len(p.words)
	default:
		p.cursor, p.words = reply.Elems[0].Text, reply.Elems[1].Texts()
		p.last = p.cursor == "0"
		p.offset += len(p.words)
	}
	p.count = grow(p.count, len(frame), p.bytes)
	p.replaced = p.replaced || (p.last && p.offset == 0 && (p.kind != kindString || p.large()))
	return true
}

func (s *endpoint) readFieldTTLs(pages []*page) error {
	b := s.batch()
	for _, p := range pages {
		if p.kind != kindHash || len(p.words) == 0 {
			continue
		}
		words := []string{"HPEXPIRETIME", p.name, "FIELDS", strconv.Itoa(len(p.words) / 2)}
		for field := range slices.Chunk(p.words, 2) {
			words = append(words, field[0])
		}
		b.try(p.name, func(frame []byte) bool {
			read := p.words
			p.words = nil
			for i, e := range resp.Decode(frame).Elems {
				if when := int64(e.Int()); when != -2 { // or it has gone since
					when = max(when, 0)
					if when > 0 {
						when = cmp.Or(when-s.skew(p.name), 1)
					}
					p.words = append(p.words, read[2*i], read[2*i+1])
					p.deadlines = append(p.deadlines, when)
				}
			}
			return replaced(frame)
		}, words...)
	}
	return b.run()
}
