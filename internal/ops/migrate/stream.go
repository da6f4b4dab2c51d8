package migrate

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// deliverySlack is how many milliseconds two readings of one delivery's time may differ by.
const deliverySlack = 100

// A streamCopy brings one stream at the target from have to want.
type streamCopy struct {
	*copier

	it         *keyInfo
	name       string // at the target
	want, have *stream
	b          *batch
	// standIns are entries that are pending but deleted. XCLAIM needs them to be there for a while.
	standIns []client.StreamID
	oldest   client.StreamID // the first entry to keep
	failed   bool
}

// copyStream copies a stream by commands: only what has changed, if it has been copied before.
func (c *copier) copyStream(it *keyInfo) (err error) {
	s := &streamCopy{copier: c, it: it, name: c.into(it), b: c.to.batch()}
	if s.want, err = c.from.readStream(it.name, c.checkpoint); err != nil {
		return err
	}
	if s.want != nil && s.want.special != "" {
		delete(c.grown, it.name)
		if refused, err := c.restore([]*keyInfo{it}); err != nil || len(refused) == 0 {
			return err
		}
		return unfit(it, "the stream has %s", s.want.special)
	}
	it.replaced = s.want == nil
	if !it.replaced {
		err = s.findStart()
	}
	delete(c.grown, it.name)
	for _, step := range []func() error{s.appendEntries, s.updateGroups, s.prune} {
		if err == nil && !it.replaced {
			err = step()
		}
	}
	if err != nil {
		return err
	}
	it.replaced = it.replaced || s.failed
	c.finish(s.b, it, true)
	err = s.b.run()
	if err == nil && !it.replaced && c.draft == nil {
		c.grown[it.name] = true
	}
	return err
}

// do appends a write. The source may have been replaced between two reads, so that they do not fit together.
func (s *streamCopy) do(words ...string) {
	s.b.try(s.name, func(frame []byte) bool {
		s.failed = s.failed || resp.IsError(frame)
		return replaced(frame) || client.RefusedWith(frame, "ERR The ", "BUSYGROUP")
	}, words...)
	if words[0] == "XADD" || words[0] == "XCLAIM" {
		s.b.stores(s.it, words)
	}
}

// findStart keeps the target's stream if the source's goes on from it, and else empties it.
func (s *streamCopy) findStart() (err error) {
	if s.grown[s.it.name] {
		if s.have, err = s.to.readStream(s.name, s.checkpoint); err != nil {
			return err
		}
	}
	if have := s.have; have != nil && have.length > 0 && have.first.Compare(s.want.first) <= 0 && have.last.Compare(s.want.last) <= 0 &&
		have.added <= s.want.added && have.deleted.Compare(s.want.deleted) <= 0 {
		page, _, err := s.from.readRange(s.it.name, s.want.first, have.last, 1)
		same := len(page) == 0
		if err == nil && !same {
			same, err = s.to.has(s.name, page)
		}
		s.oldest = s.want.first
		if err != nil || same {
			return err
		}
	}
	s.empty()
	return nil
}

// empty leaves a stream with no entry and no group at the target.
func (s *streamCopy) empty() {
	s.have, s.oldest = &stream{}, client.StreamID{}
	s.do("UNLINK", s.name)
	s.do("XGROUP", "CREATE", s.name, "-", "0", "MKSTREAM")
	s.do("XGROUP", "DESTROY", s.name, "-")
	s.finish(s.b, s.it, false)
}

// addStandIns adds those of the pending entries that come up to an id, which itself may exist. It returns the rest.
func (s *streamCopy) addStandIns(pending []client.StreamID, upTo client.StreamID, exists bool) []client.StreamID {
	for ; len(pending) > 0 && pending[0].Compare(upTo) <= 0; pending = pending[1:] {
		if !exists || pending[0] != upTo {
			s.standIns = append(s.standIns, pending[0])
			s.do("XADD", s.name, pending[0].String(), "", "")
		}
	}
	return pending
}

// appendEntries reads each page back, since a stream in use is never still for long enough to be compared whole.
func (s *streamCopy) appendEntries() error {
	if s.have.last == s.want.last {
		return nil
	}
	pending := s.want.pendingAfter(s.have.last)
	standIn := func(upTo client.StreamID, exists bool) { pending = s.addStandIns(pending, upTo, exists) }
	err := s.from.entries(s.it.name, s.have.last.Next(), s.want.last, func(page []resp.Value) (bool, error) {
		s.oldest = cmp.Or(s.oldest, idOf(page[0]))
		standIn(idOf(page[0]), true)
		before := len(s.standIns)
		for _, entry := range page {
			standIn(idOf(entry), true)
			s.do(append([]string{"XADD", s.name, entry.Elems[0].Text}, entry.Elems[1].Texts()...)...)
		}
		s.finish(s.b, s.it, false)
		if err := s.b.run(); err != nil {
			return false, err
		}
		among := s.standIns[before:]
		found, _, err := s.to.readRange(s.name, idOf(page[0]), idOf(page[len(page)-1]), len(page)+len(among))
		found = slices.DeleteFunc(found, func(entry resp.Value) bool { return slices.Contains(among, idOf(entry)) })
		s.failed = s.failed || !slices.EqualFunc(page, found, sameEntry)
		return !s.failed, cmp.Or(err, s.checkpoint())
	})
	standIn(s.want.last, false)
	return err
}

func (s *streamCopy) setCounters() {
	words := []string{"XSETID", s.name, s.want.last.String()}
	if s.want.added >= 0 {
		words = append(words, "ENTRIESADDED", strconv.Itoa(s.want.added), "MAXDELETEDID", s.want.deleted.String())
	}
	s.do(words...)
}

func (s *streamCopy) updateGroups() error {
	s.setCounters() // Some servers bound a group's count by the stream's.
	for name := range s.have.groups {
		if s.want.groups[name] == nil {
			s.do("XGROUP", "DESTROY", s.name, name)
		}
	}
	for name, want := range s.want.groups {
		have, verb := s.have.groups[name], "SETID"
		if have == nil {
			have = &group{}
			verb = "CREATE"
		}
		s.do("XGROUP", verb, s.name, name, want.delivered.String(), "ENTRIESREAD", strconv.Itoa(want.read))
		for _, consumer := range missing(want.consumers, have.consumers) {
			s.do("XGROUP", "CREATECONSUMER", s.name, name, consumer)
		}
		if err := s.updatePending(name, want, have); err != nil {
			return err
		}
		for _, consumer := range missing(have.consumers, want.consumers) {
			s.do("XGROUP", "DELCONSUMER", s.name, name, consumer)
		}
	}
	return nil
}

// missing returns those of some names that are not among others, which are in order.
func missing(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(others, name)
		return found
	})
}

func (s *streamCopy) updatePending(name string, want, have *group) error {
	for id := range have.pending {
		if _, still := want.pending[id]; !still {
			s.do("XACK", s.name, name, id.String())
		}
	}
	for id, d := range want.pending {
		if old := have.pending[id]; d.like(old) {
			if d.at <= old.at+deliverySlack {
				continue
			}
			// Claiming an entry that has been deleted would end its delivery.
			if page, _, err := s.to.readRange(s.name, id, id, 1); err != nil {
				return err
			} else if len(page) == 0 {
				continue
			}
		}
		s.do("XCLAIM", s.name, name, d.consumer, "0", id.String(), "TIME", s.to.at(s.name, d.at), "RETRYCOUNT", d.count, "FORCE", "JUSTID")
		if s.b.queue().Len() >= pageElements {
			if err := cmp.Or(s.b.run(), s.checkpoint()); err != nil {
				return err
			}
		}
	}
	return nil
}

// prune removes the entries that the source no longer has. Trimming is preferred, since
// it leaves the highest deleted id alone, which nothing can set back to 0.
func (s *streamCopy) prune() error {
	if s.want.length == 0 || s.oldest == (client.StreamID{}) {
		s.do("XTRIM", s.name, "MAXLEN", "0")
	} else {
		s.do("XTRIM", s.name, "MINID", s.oldest.String())
	}
	for _, id := range s.standIns {
		s.do("XDEL", s.name, id.String())
	}
	var surplus int
	s.b.try(s.name, func(frame []byte) bool {
		surplus = int(resp.Integer(frame)) - s.want.length
		return replaced(frame)
	}, "XLEN", s.name)
	err := s.b.run()
	if err == nil && surplus > 0 {
		err = s.to.entries(s.name, s.oldest, s.want.deleted, func(page []resp.Value) (bool, error) {
			kept, _, err := s.from.readRange(s.it.name, idOf(page[0]), idOf(page[len(page)-1]), len(page))
			for _, entry := range page {
				if len(kept) > 0 && sameEntry(kept[0], entry) {
					kept = kept[1:]
				} else if err == nil {
					s.do("XDEL", s.name, entry.Elems[0].Text)
					surplus--
				}
			}
			s.failed = s.failed || len(kept) > 0
			return surplus > 0, cmp.Or(err, s.b.run(), s.checkpoint())
		})
	}
	s.setCounters()
	return cmp.Or(err, s.b.run())
}

func (c *copier) sameStream(it *keyInfo) (same bool, err error) {
	want, err := c.from.readStream(it.name, c.checkpoint)
	if err != nil || want == nil {
		return false, err
	}
	have, err := c.to.readStream(it.targetKey, c.checkpoint)
	same = have != nil && want.like(have)
	if !same || c.grown[it.name] {
		return same, err
	}
	err = c.from.entries(it.name, want.first, want.last, func(page []resp.Value) (more bool, err error) {
		same, err = c.to.has(it.targetKey, page)
		return same, cmp.Or(err, c.checkpoint())
	})
	if same && err == nil && c.draft == nil {
		c.grown[it.name] = true
	}
	return same, err
}
