package readcache

import (
	"bytes"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A server is asked for so many values at once, of so many bytes together, since replies take its memory.
const maxFills, maxFillBytes = 64, 256 << 10

func (s *server) mayFill() bool { return s.conn != nil && s.fills < maxFills }

// fill fetches an entry's value. It asks for the length first, so that the server
// tracks no key that is missing, and makes no reply for one that is too large.
func (s *server) fill(e *entry) {
	e.filling = true
	s.fills++
	s.ask(func(frame []byte) {
		length := resp.Integer(frame)
		switch {
		case length == 0 || length > maxValue || !s.cache.fits(e.tenant, length) || !s.mayTrack(e):
			s.endFill(e)
			e.backOff()
		case s.fillBytes+length > maxFillBytes:
			s.endFill(e)
		default:
			s.fetch(e, length)
		}
	}, "STRLEN", e.key)
}

func (s *server) fetch(e *entry, length int64) {
	e.setAside(length)
	s.fillBytes += length
	if !s.cluster && s.marker == nil {
		s.setMarker()
	}
	s.confirm(e.slot)
	var value []byte
	optedIn, failures, sent := false, s.failures, time.Since(s.cache.start)
	s.ask(func(frame []byte) { optedIn = !resp.IsError(frame) }, "CLIENT", "CACHING", "YES")
	s.ask(func(frame []byte) {
		e.setTracked(e.tracked || optedIn)
		if text, _, _ := resp.CutBulk(frame); optedIn && int64(len(text)) == length { // It has one more if it has grown.
			value = bytes.Clone(frame)
		}
	}, "GETRANGE", e.key, "0", strconv.FormatInt(length, 10))
	s.ask(func(frame []byte) {
		s.fillBytes -= length
		s.endFill(e)
		ttl := resp.Integer(frame)
		if value == nil || !e.tracked || s.failures != failures || (ttl <= 0 && ttl != -1) {
			e.setAside(0)
			e.backOff()
			return
		}
		e.setValue(value, ttl, sent)
	}, "PTTL", e.key)
	if !s.cluster { // Or the value could be from a database that is swapped in just now, and out again before the next hit.
		s.forgetBarriers()
		s.confirm(e.slot)
	}
}

func (s *server) endFill(e *entry) {
	e.filling = false
	s.fills--
}
