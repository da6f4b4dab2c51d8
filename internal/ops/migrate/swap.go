package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A follower writes to a namespace that the app may be writing to. It builds each key under a draft's name, and then:
//
//  1. WATCHes the key and its draft.
//  2. Reads the key. If that no longer fits its receipt, the app has written it, whenever that was.
//  3. Drains the backend's change feed, which also names writes that left the contents as they were.
//  4. In one transaction, renames the draft and stores the new receipt. Any write since 1 makes that fail.
//
// So a key and its receipt change together or not at all, however the process ends.

// keysPerSwap is small since WATCH takes time in the square of its keys, and one key's expiry fails them all.
const keysPerSwap = 64

// swapStreamScript is for streams, since neither WATCH nor the feed sees their consumers' work, all of which shows in XINFO.
// With one key it returns the stream's state. With a draft and a hash of receipts too, it swaps if that is still ARGV[1].
const swapStreamScript = `local state = redis.sha1hex(cmsgpack.pack(redis.pcall('xinfo', 'stream', KEYS[1], 'full', 'count', 1)))
if #KEYS == 1 then return state end
if state ~= ARGV[1] then return 'changed' end
redis.call('hset', KEYS[3], ARGV[2], ARGV[3])
redis.call('unlink', KEYS[1])
if redis.call('exists', KEYS[2]) == 1 then redis.call('rename', KEYS[2], KEYS[1]) end
return 'swapped'`

var errContended = errors.New("a key changed before it could be swapped")

// A swap is one key on its way in.
type swap struct {
	*keyInfo // as the source had it

	draft   string
	receipt receipt
	// have is the namespace's key, unless that is the app's, and want the draft.
	have, want imprint
	missing    bool // from the namespace
	// streamState is set if the namespace's key is a stream.
	streamState string
}

// mend is the mirror's way to write.
func (f *follower) mend(items []*keyInfo) error {
	var missing []string
	for _, it := range items {
		if it.kind == kindNone {
			missing = append(missing, it.targetKey)
		}
	}
	receipts, err := f.records.read(f.to, missing)
	if err != nil {
		return err
	}
	// The feed names the keys of all databases, and most of those were never here.
	items = slices.DeleteFunc(slices.Clone(items), func(it *keyInfo) bool { return it.kind == kindNone && len(receipts[it.targetKey].imprint) == 0 })
	for step := range f.guard.steps(items) {
		if err := f.mendStep(step); err != nil {
			return err
		}
	}
	return cmp.Or(f.mirror.checkpoint(), f.checkBacklog())
}

func (f *follower) mendStep(items []*keyInfo) error {
	drafts := make([]*keyInfo, len(items))
	for i, it := range items {
		drafts[i] = new(*it)
		drafts[i].targetKey = f.records.draft(it.targetKey, f.token)
		delete(f.mirror.grown, it.name) // Its draft begins empty.
	}
	if err := f.mirror.copyAndCompare(drafts); err != nil {
		return err
	}
	if err := f.checkUnmoved(); err != nil {
		return err
	}
	bySlot, leftovers := map[int][]*swap{}, f.to.batch()
	for i, it := range items {
		leftovers.unlink(nil, drafts[i].targetKey)
		if drafts[i].replaced {
			f.postpone(it)
			continue
		}
		slot := f.records.slot(it.targetKey)
		bySlot[slot] = append(bySlot[slot], &swap{keyInfo: it, draft: drafts[i].targetKey})
	}
	for _, swaps := range bySlot {
		for some := range slices.Chunk(swaps, keysPerSwap) {
			if err := f.swapAll(some); err != nil {
				return err
			}
		}
	}
	return leftovers.run()
}

// postpone leaves a key for the next round.
func (f *follower) postpone(it *keyInfo) {
	f.mirror.dirty[it.name] = struct{}{}
	f.unsettled.add(f.bare(it))
}

// swapAll halves a transaction that fails, so that a busy key holds no other back.
func (f *follower) swapAll(swaps []*swap) error {
	err := f.trySwaps(swaps)
	switch {
	case !errors.Is(err, errContended):
		return err
	case len(swaps) == 1:
		f.postpone(swaps[0].keyInfo)
		return nil
	}
	if err := f.swapAll(swaps[:len(swaps)/2]); err != nil {
		return err
	}
	return f.swapAll(swaps[len(swaps)/2:])
}

// trySwaps is for keys of one slot.
func (f *follower) trySwaps(swaps []*swap) error {
	writer := f.writers[f.home.Owner(swaps[0].targetKey)]
	if writer == nil {
		return errReshaped
	}
	if err := f.watch(writer, swaps); err != nil {
		return err
	}
	if err := f.readImprints(swaps); err != nil {
		return err
	}
	if err := f.noteAppWrites(); err != nil {
		return err
	}
	if err := f.readReceipts(swaps); err != nil {
		return err
	}
	now, err := client.ServerTime(writer.Call)
	if err != nil {
		return err
	}
	return f.commit(writer, swaps, now.UnixMilli())
}

func (f *follower) readReceipts(swaps []*swap) error {
	names := make([]string, len(swaps))
	for i, s := range swaps {
		names[i] = s.targetKey
	}
	receipts, err := f.records.read(f.to, names)
	for _, s := range swaps {
		s.receipt = receipts[s.targetKey]
	}
	return err
}

// watch leaves out the keys that are the app's, which may never be still.
func (f *follower) watch(writer *client.Conn, swaps []*swap) error {
	if err := f.readReceipts(swaps); err != nil {
		return err
	}
	words := []string{"WATCH"}
	for _, s := range swaps {
		words = append(words, s.draft)
		if !s.receipt.yielded {
			words = append(words, s.targetKey)
		}
	}
	_, err := writer.Call(words...)
	return err
}

func (f *follower) readImprints(swaps []*swap) error {
	var pairs []pair
	byName := map[string]*swap{}
	for _, s := range swaps {
		s.streamState = ""
		byName[s.targetKey] = s
		pairs = append(pairs, pair{from: s.draft}, pair{from: s.targetKey})
	}
	items, err := f.to.inspect(pairs)
	if err != nil {
		return err
	}
	var unread []*keyInfo
	states := f.to.batch()
	for _, it := range items {
		s := byName[it.name]
		if s != nil {
			s.missing = it.kind == kindNone
		}
		if s != nil && s.receipt.yielded {
			continue
		}
		unread = append(unread, it)
		if s != nil && it.kind == kindStream {
			states.add(it.name, func(frame []byte) { s.streamState = resp.Decode(frame).Text }, "EVAL", swapStreamScript, "1", it.name)
		}
	}
	if err := states.run(); err != nil {
		return err
	}
	imprints, err := f.to.imprints(unread, f.mirror.checkpoint)
	for _, s := range swaps {
		s.have = imprints[s.targetKey]
		s.want = imprints[s.draft]
	}
	return err
}

func (f *follower) batchOn(writer *client.Conn) *batch {
	return (&endpoint{label: f.to.label, sender: writer, guard: f.guard}).batch()
}

// commit decides about each key, as of a time of the server's after they were read.
func (f *follower) commit(writer *client.Conn, swaps []*swap, now int64) error {
	transaction := f.batchOn(writer)
	transaction.add("", nil, "MULTI")
	// Yielding is right whether or not the transaction fails, and the app's key would fail it again.
	yielded := map[string]receipt{}
	var conflicts, settled []*swap
	replyOf := map[*swap]int{}
	for _, s := range swaps {
		if len(s.want) == 0 && !s.gone() { // Either the source has just lost it, or the backend its draft.
			f.postpone(s.keyInfo)
			continue
		}
		present := len(s.receipt.imprint) == 0 && s.have.sameAt(now, s.want)
		if !s.receipt.yielded && (present || s.have.sameAt(now, s.receipt.imprint)) {
			replyOf[s] = transaction.queue().Len() - 1
			f.queueSwap(transaction, s, now)
			settled = append(settled, s)
			continue
		}
		r := s.receipt
		bothDeleted := s.missing && len(s.want) == 0
		if !bothDeleted && !s.want.sameAt(now, r.imprint) && r.reportedBy != f.run {
			r.reportedBy = f.run
			conflicts = append(conflicts, s)
		}
		yielded[s.targetKey] = r
	}
	if err := f.yield(yielded); err != nil {
		return err
	}
	for _, s := range conflicts {
		f.result.Conflicts.add(f.bare(s.keyInfo))
	}
	var replies resp.Value
	transaction.add("", func(frame []byte) { replies = resp.Decode(frame) }, "EXEC")
	if err := transaction.run(); err != nil {
		return err
	}
	if replies.Null {
		return errContended
	}
	if i := slices.IndexFunc(replies.Elems, resp.Value.IsError); i >= 0 {
		return fatalError{fmt.Errorf("%s: %s", f.to.label, replies.Elems[i].Text)}
	}
	for _, s := range settled {
		if s.streamState != "" && !s.have.sameAt(now, s.want) && replies.Elems[replyOf[s]].Text != "swapped" {
			f.postpone(s.keyInfo)
		} else {
			f.count(s, now)
		}
	}
	return nil
}

func (f *follower) queueSwap(b *batch, s *swap, now int64) {
	next := receipt{imprint: s.want, byContents: s.streamState != "" || (s.kind == kindHash && f.to.fieldTTLs)}
	switch {
	case s.have.sameAt(now, s.want):
		next.imprint = s.have
	case s.streamState != "":
		key, field := f.records.receipt(s.targetKey)
		b.add("", nil, "EVAL", swapStreamScript, "3", s.targetKey, s.draft, key, s.streamState, field, next.encode())
		return
	case len(s.want) == 0:
		b.add("", nil, "UNLINK", s.targetKey)
	default:
		b.add("", nil, "UNLINK", s.targetKey) // RENAME would free a large one on the server's thread.
		b.add("", nil, "RENAME", s.draft, s.targetKey)
	}
	f.records.write(b, s.targetKey, next)
}

// count adds a swap that has been made to the result.
func (f *follower) count(s *swap, now int64) {
	name := f.bare(s.keyInfo)
	switch {
	case s.have.sameAt(now, s.want):
		if len(s.want) > 0 && !f.filled {
			f.result.Present++
		}
		return
	case len(s.want) == 0:
		f.result.Deleted++
	case len(s.have) > 0:
		f.result.Updated++
	default:
		f.result.Adopted++
		f.result.Bytes += s.size
		f.checkReach(&f.result, name)
	}
	f.unsettled.add(name)
}
