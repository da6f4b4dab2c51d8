package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/redis/resp"
)

// maxRereads is how often a key may be replaced while it is being read.
const maxRereads = 20

// An Inventory is what a backup holds, or a restore has written.
type Inventory struct {
	Keys      int   `json:"keys"`
	Bytes     int64 `json:"bytes"` // of memory, that the keys take
	Scripts   int   `json:"scripts"`
	Libraries int   `json:"libraries"`
}

// A saver writes one holding to a backup.
type saver struct {
	*holding

	from       *endpoint
	out        *backupfile.Writer
	checkpoint func() error
	saved      *Inventory
	words      []string // for reuse
}

// Backup writes all that the namespace holds, while it is in use. It changes nothing.
// What it has written before an error is no backup.
func (n *Namespace) Backup(ctx context.Context, to io.Writer) (saved Inventory, err error) {
	guard := newMemoryGuard()
	guard.onlyReads = true
	holdings, err := n.holdings(guard)
	if err != nil {
		return saved, err
	}
	before, err := n.whereabouts(holdings)
	if err := cmp.Or(err, guard.read()); err != nil {
		return saved, err
	}
	out, spelling := backupfile.NewWriter(to), ""
	if n.spansTenants() {
		spelling = n.policy.Spelling().String()
	}
	_ = out.Write(recordHeader, n.name.String(), spelling, time.Now().UTC().Format(time.RFC3339))
	var savers []*saver
	for _, h := range holdings {
		s := &saver{holding: h, out: out, saved: &saved, checkpoint: func() error { return context.Cause(ctx) }}
		if s.from, err = backendEndpoint("backend "+h.name, h.Client, guard); err != nil {
			return saved, err
		}
		if err := s.saveKeys(); err != nil {
			return saved, err
		}
		savers = append(savers, s)
	}
	for _, s := range savers {
		if err := s.saveCode(); err != nil {
			return saved, err
		}
	}
	n.readRecords()
	after, err := n.whereabouts(holdings)
	if err == nil && after != before {
		err = errors.New("the namespace has moved meanwhile, or its backend has restarted or changed shape, so keys may be missing: try again")
	}
	if err != nil {
		return saved, err
	}
	return saved, out.Finish()
}

// isClock reports whether a key, as its tenant sees it, is the clock of the library's tags. A clock that
// is behind an entry would let that outlive its tags' next invalidation. So a backup reads
// clocks last, and a restore never sets one back.
func isClock(name string) bool { return name == cacheentry.ClockKey }

func (s *saver) saveKeys() error {
	for _, address := range s.primariesOf(s.space) {
		// Where the server can, being saved is no use of a key, and so changes nothing about what is evicted next.
		_, _ = s.CallAt(address, "CLIENT", "NO-TOUCH", "ON")
	}
	var clocks []pair
	err := s.walk(s.from.guard, func(pairs []pair) error {
		return s.save(slices.DeleteFunc(pairs, func(p pair) bool {
			if strings.HasSuffix(p.from, cacheentry.ClockKey) {
				clocks = append(clocks, p)
				return true
			}
			_, name := s.locate(p.from)
			return isDraft(s.n.policy.Spelling(), name)
		}))
	})
	for step := range slices.Chunk(clocks, s.from.guard.keysPerStep()) {
		if err == nil {
			err = s.save(step)
		}
	}
	return err
}

// save writes some keys. One that is replaced while it is read is read again.
func (s *saver) save(pairs []pair) error {
	for try := 0; len(pairs) > 0; try++ {
		if try == maxRereads {
			return fmt.Errorf("the key %.200q is replaced faster than it can be read: try a quieter time", pairs[0].from)
		}
		items, err := s.from.inspect(pairs)
		if err != nil {
			return err
		}
		items, pairs = slices.DeleteFunc(items, (*keyInfo).gone), nil
		for step := range s.from.guard.steps(items) {
			if err := s.saveStep(step); err != nil {
				return err
			}
		}
		for _, it := range items {
			if it.replaced {
				pairs = append(pairs, pair{from: it.name})
			} else {
				s.saved.Keys++
				s.saved.Bytes += it.size
			}
		}
	}
	s.n.Report(Progress{Saving, s.saved.Keys})
	return s.checkpoint()
}

func (s *saver) saveStep(items []*keyInfo) (err error) {
	small := make([]*page, 0, len(items))
	for _, it := range items {
		switch {
		case it.opaque():
			err = s.saveDump(it)
		case it.kind == kindStream:
			err = s.saveStream(it)
		case it.large():
			err = s.saveLarge(it)
		default: // It has fewer elements than bytes, so one command reads them all, at one moment.
			small = append(small, &page{keyInfo: it, cursor: "0", count: largeKey})
		}
		if err != nil {
			return err
		}
	}
	return s.from.turn(small, func(pages []*page) error {
		for _, p := range pages {
			if err := s.saveSmall(p); err != nil {
				return err
			}
		}
		return nil
	})
}

// head writes the record that starts a key.
func (s *saver) head(record string, it *keyInfo, kind string, more ...string) error {
	db, name := s.locate(it.name)
	tenant := ""
	if s.n.spansTenants() {
		id, rest, _ := s.space.Spelling.Cut([]byte(name))
		tenant, name = string(id), name[len(name)-len(rest):]
	}
	size := max(it.size-int64(len(it.name)), 0)
	s.words = append(s.words[:0], record, strconv.Itoa(db), tenant, name, kind, strconv.FormatInt(max(it.deadline, 0), 10), strconv.FormatInt(size, 10))
	s.words = append(s.words, more...)
	return s.out.Write(s.words...)
}

func (s *saver) tail(it *keyInfo) error {
	if it.replaced {
		return s.out.Write(recordDrop)
	}
	return s.out.Write(recordEnd)
}

// endPieces ends a key that took several reads. One that was deleted or evicted between them only seems to have ended.
func (s *saver) endPieces(it *keyInfo) error {
	absent, err := s.from.absent([]*keyInfo{it})
	if err != nil {
		return err
	}
	it.replaced = it.replaced || len(absent) > 0 || it.gone()
	return s.tail(it)
}

func (p *page) timed() bool {
	return slices.ContainsFunc(p.deadlines, func(deadline int64) bool { return deadline != 0 })
}

func (s *saver) saveSmall(p *page) error {
	if !p.last || len(p.words) == 0 { // It has grown or gone since it was measured.
		p.replaced, p.last = true, true
	}
	switch {
	case p.replaced:
		return nil
	case p.timed():
		return cmp.Or(s.head(recordBegin, p.keyInfo, p.kind, "0"), s.savePage(p), s.tail(p.keyInfo))
	}
	return s.head(recordKey, p.keyInfo, p.kind, p.words...)
}

func (s *saver) savePage(p *page) error {
	if len(p.words) == 0 {
		return nil
	}
	if !p.timed() {
		return s.out.Write(append([]string{recordItems}, p.words...)...)
	}
	words := []string{recordTimed}
	for i, deadline := range p.deadlines {
		words = append(words, p.words[2*i], p.words[2*i+1], strconv.FormatInt(deadline, 10))
	}
	return s.out.Write(words...)
}

func (s *saver) saveLarge(it *keyInfo) error {
	begun := false
	err := s.from.pages([]*keyInfo{it}, func(pages []*page) error {
		p := pages[0]
		if !begun {
			begun = true
			_ = s.head(recordBegin, it, it.kind, strconv.Itoa(p.length))
		}
		if it.kind == kindString && !it.replaced { // It is saved at the length that it had at first.
			surplus := max(p.offset-p.length, 0)
			it.replaced = p.last && p.offset < p.length
			p.words[0] = p.words[0][:len(p.words[0])-surplus]
			p.last = p.last || p.offset >= p.length
		}
		return cmp.Or(s.savePage(p), s.checkpoint())
	})
	if err != nil {
		return err
	}
	return s.endPieces(it)
}

// saveDump is for what no other command can read.
func (s *saver) saveDump(it *keyInfo) error {
	var payload resp.Value
	b := s.from.batch()
	b.add(it.name, func(frame []byte) { payload = resp.Decode(frame) }, "DUMP", it.name)
	b.demand.replies += it.size
	if err := b.run(); err != nil {
		return fmt.Errorf("only DUMP can read the key %.200q: %w", it.name, err)
	}
	it.replaced = payload.Null
	if it.replaced {
		return nil
	}
	return s.head(recordKey, it, kindDump, payload.Text)
}

func (s *saver) saveStream(it *keyInfo) error {
	st, err := s.from.readStream(it.name, s.checkpoint)
	switch {
	case err != nil || st == nil:
		it.replaced = true
		return err
	case st.special != "":
		return s.saveDump(it)
	}
	// The last write reports an error of any of these.
	_ = s.head(recordBegin, it, it.kind, "0")
	_ = s.out.Write(recordStream, st.last.String(), strconv.Itoa(st.added), st.deleted.String())
	for name, g := range st.groups {
		_ = s.out.Write(recordGroup, name, g.delivered.String(), strconv.Itoa(g.read))
		for _, consumer := range g.consumers {
			_ = s.out.Write(recordConsumer, consumer)
		}
		for id, d := range g.pending {
			it.replaced = it.replaced || id.Compare(st.last) > 0
			if !it.replaced {
				_ = s.out.Write(recordPending, id.String(), d.consumer, d.count, strconv.FormatInt(max(d.at, 0), 10))
			}
		}
	}
	count := 0
	err = s.from.entries(it.name, st.first, st.last, func(page []resp.Value) (more bool, err error) {
		count += len(page)
		for _, entry := range page {
			err = s.out.Write(append([]string{recordEntry, entry.Elems[0].Text}, entry.Elems[1].Texts()...)...)
		}
		return true, cmp.Or(err, s.checkpoint())
	})
	if err != nil {
		return err
	}
	it.replaced = it.replaced || count > st.length
	return s.endPieces(it)
}

// saveCode follows saveKeys, which finds the records of scripts.
func (s *saver) saveCode() error {
	write := func(record string, owner keyspace.Name, text string) error {
		if owner == s.n.name {
			owner.Tenant = ""
		}
		return s.out.Write(record, owner.Tenant, text)
	}
	for _, name := range slices.Sorted(maps.Keys(s.records)) {
		record := &keyInfo{name: name, kind: kindHash, size: largeKey + 1}
		err := s.from.pages([]*keyInfo{record}, func(pages []*page) (err error) {
			for field := range slices.Chunk(pages[0].words, 2) {
				if _, ok := lua.ParseDigest([]byte(field[0])); ok {
					s.saved.Scripts++
					err = write(recordScript, s.records[name], field[1])
				}
			}
			return cmp.Or(err, s.checkpoint())
		})
		if err != nil {
			return err
		}
	}
	return s.libraries(func(owner keyspace.Name, code string) error {
		s.saved.Libraries++
		return write(recordLibrary, owner, code)
	})
}
