package migrate

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// draftLife is how many milliseconds a draft outlives a process that was killed.
const draftLife = "3600000"

// An UnfitError says that the target cannot hold something that the source has.
type UnfitError struct{ What, Why string }

func (e *UnfitError) Error() string { return "the target cannot hold " + e.What + ": " + e.Why }

func unfit(it *keyInfo, format string, args ...any) error {
	return &UnfitError{fmt.Sprintf("the key %.200q", it.name), fmt.Sprintf(format, args...)}
}

// A copier takes keys from one endpoint to another.
type copier struct {
	from, to *endpoint
	// checkpoint is called between exchanges. Its error ends the work.
	checkpoint func() error
	// draft, if set, means that the target is in use: no key there is replaced, and one
	// that takes several commands is built under the name that draft gives.
	draft func(name string) string

	// byType is set once the target has refused the source's format.
	byType bool
	// grown are the streams whose entries at the target are known to have been the source's.
	grown map[string]bool
	seed  maphash.Seed
	// compared is the size of the keys that both endpoints had, and growth how much more they took at the target.
	compared, growth int64
}

func newCopier(from, to *endpoint, checkpoint func() error) *copier {
	return &copier{from: from, to: to, checkpoint: checkpoint, grown: map[string]bool{}, seed: maphash.MakeSeed()}
}

// dumpable reports whether a key's DUMP is short, and holds no time that means something else at the target.
func (c *copier) dumpable(it *keyInfo) bool {
	timed := it.kind == kindStream || (it.kind == kindHash && c.from.fieldTTLs)
	return !it.large() && (!timed || c.from.skew(it.name) == c.to.skew(it.targetKey))
}

// copy makes the target's keys what the source's are. One that changes meanwhile may end up as anything.
func (c *copier) copy(items []*keyInfo) error {
	for step := range c.to.guard.steps(items) {
		var whole, pieced []*keyInfo
		removals := c.to.batch()
		for _, it := range step {
			if it.kind != kindStream || !it.large() {
				delete(c.grown, it.name)
			}
			switch {
			case it.kind == kindNone && c.draft == nil:
				removals.unlink(nil, it.targetKey)
			case it.kind == kindNone:
			case it.opaque() || (!c.byType && c.dumpable(it)):
				whole = append(whole, it)
			default:
				pieced = append(pieced, it)
			}
		}
		if err := removals.run(); err != nil {
			return err
		}
		refused, err := c.restore(whole)
		if err == nil {
			pieced = append(pieced, refused...)
			err = c.rebuild(pieced)
		}
		if err == nil {
			err = c.checkpoint()
		}
		if err != nil {
			c.dropDrafts(pieced)
			return err
		}
	}
	return nil
}

// dropDrafts gives back the room of keys that are half built. Those that it cannot reach expire.
func (c *copier) dropDrafts(items []*keyInfo) {
	if c.draft == nil {
		return
	}
	b := c.to.batch()
	for _, it := range items {
		b.unlink(nil, c.into(it))
	}
	_ = b.run()
}

// restore copies by DUMP and RESTORE, and returns the keys for which that does not work.
func (c *copier) restore(items []*keyInfo) (refused []*keyInfo, err error) {
	reads, writes := c.from.batch(), c.to.batch()
	var fault error
	refuse := func(it *keyInfo, frame []byte) bool {
		if !client.IsBlockedReply(frame) && !client.RefusedWith(frame, "ERR DUMP payload", "ERR Bad data format") {
			return false
		}
		c.byType = true
		refused = append(refused, it)
		if it.opaque() {
			fault = unfit(it, "its type is %s, which only DUMP and RESTORE carry, and they fail with: %s", it.kind, resp.Decode(frame).Text)
		}
		return true
	}
	for _, it := range items {
		reads.try(it.name, func(frame []byte) bool {
			payload := resp.Decode(frame)
			switch {
			case payload.IsError():
				return refuse(it, frame)
			case payload.Null && c.draft == nil:
				writes.unlink(nil, it.targetKey)
			case !payload.Null:
				words := []string{"RESTORE", it.targetKey, "0", payload.Text, "ABSTTL", "REPLACE"}
				if it.deadline != 0 {
					words[2] = c.to.at(it.targetKey, it.deadline)
				}
				if c.draft != nil {
					words = words[:5]
				}
				writes.try(it.targetKey, func(frame []byte) bool { return client.RefusedWith(frame, "BUSYKEY") || refuse(it, frame) }, words...)
				writes.demand.stored += it.size + share.KeyOverhead + (inFlight-1)*int64(len(payload.Text))
				writes.demand.keys++
			}
			return true
		}, "DUMP", it.name)
		reads.demand.replies += it.size
	}
	err = reads.run()
	if err == nil {
		err = writes.run()
	}
	if fault != nil {
		return nil, fault
	}
	return refused, err
}

// into returns the name under which a key is built.
func (c *copier) into(it *keyInfo) string {
	if c.draft != nil {
		return c.draft(it.targetKey)
	}
	return it.targetKey
}

// rebuild copies by the commands of each type.
func (c *copier) rebuild(items []*keyInfo) error {
	var paged []*keyInfo
	b := c.to.batch()
	for _, it := range items {
		if it.kind != kindStream {
			paged = append(paged, it)
			b.unlink(nil, c.into(it))
			b.demand.keys++
		} else if err := c.copyStream(it); err != nil {
			return err
		}
	}
	return c.from.pages(paged, func(pages []*page) error {
		for _, p := range pages {
			if err := c.write(b, p); err != nil {
				return err
			}
			c.finish(b, p.keyInfo, p.last)
		}
		if err := b.run(); err != nil {
			return err
		}
		return c.checkpoint()
	})
}

func (c *copier) write(b *batch, p *page) error {
	if len(p.words) == 0 {
		return nil
	}
	name := c.into(p.keyInfo)
	if p.kind == kindString && p.large() {
		writeRange(b, name, p)
		return nil
	}
	words := append([]string{commandsOf(p.kind).add, name}, p.words...)
	if p.kind == kindSorted {
		for member := range slices.Chunk(words[2:], 2) {
			slices.Reverse(member)
		}
	}
	b.add(name, nil, words...)
	b.stores(p.keyInfo, words)
	for i, deadline := range p.deadlines {
		switch {
		case deadline == 0:
		case !c.to.fieldTTLs:
			return unfit(p.keyInfo, "it has fields with a TTL, which need Redis 7.4 or Valkey 9")
		default:
			b.add(name, nil, "HPEXPIREAT", name, c.to.at(name, deadline), "FIELDS", "1", p.words[2*i])
		}
	}
	return nil
}

// writeRange gives a large string its whole length at once. One that is appended to takes up to twice the memory, and is copied again and again.
func writeRange(b *batch, name string, p *page) {
	text := p.words[0]
	start := p.offset - len(text)
	if start == 0 && p.length > 0 {
		b.add(name, nil, "SETRANGE", name, strconv.Itoa(p.length-1), "\x00")
		b.demand.stored += p.size
	}
	b.add(name, nil, "SETRANGE", name, strconv.Itoa(start), text)
	b.demand.stored += (inFlight - 1) * int64(len(text))
}

// finish appends what follows a piece of a key.
func (c *copier) finish(b *batch, it *keyInfo, last bool) {
	name := c.into(it)
	switch {
	case !last && c.draft != nil:
		b.add(name, nil, "PEXPIRE", name, draftLife)
		return
	case !last:
		return
	case it.replaced:
		b.unlink(nil, name)
		return
	case it.deadline != 0:
		b.add(name, nil, "PEXPIREAT", name, c.to.at(name, it.deadline))
	case c.draft != nil || it.kind == kindStream:
		b.add(name, nil, "PERSIST", name)
	}
	if c.draft != nil {
		b.try(name, replaced, "RENAMENX", name, it.targetKey) // It may have expired.
		b.unlink(nil, name)
	}
}
