package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A keyWriter writes what a Restore has checked. A short string takes one command. Any other key
// is built under a draft's name, and renamed once it is whole.
type keyWriter struct {
	*Restore

	done Restored
	// excess is how much more the keys have taken than was expected, since the room was last checked.
	excess int64

	// The rest is about the key in hand. It is skipped if it has expired.
	whole, skipped bool
	draftName      string
	// built means that the draft must exist, and lost that it did not.
	built, lost bool
	stream      *streamCopy
	pending     []client.StreamID
}

// Write carries the plan out. A key appears whole and with its TTL, or not at all.
func (r *Restore) Write(ctx context.Context) (Restored, error) {
	r.runUnder(ctx)
	w := &keyWriter{Restore: r}
	r.draft = func(string) string { return w.draftName }
	var err error
	if w.done.Deleted, err = r.prune(); err == nil {
		err = decode(r.file, &r.origin, w)
	}
	if err == nil {
		err = w.flush()
	}
	if err == nil {
		err = w.dropOutdated()
	}
	if err != nil && w.draftName != "" { // If this fails too, the draft expires.
		w.dropDrafts([]*keyInfo{{}})
	}
	return w.done, err
}

// flush sends what has been gathered.
func (w *keyWriter) flush() error {
	if w.built {
		w.b.add(w.draftName, nil, "PEXPIRE", w.draftName, draftLife)
	}
	if err := w.b.run(); err != nil {
		return err
	}
	if w.lost {
		return noRoom("a large key was evicted or deleted while it was being built: raise the memory limit, or stop what else writes")
	}
	if w.built {
		w.b.add(w.draftName, func(frame []byte) { w.lost = resp.Integer(frame) == 0 }, "EXISTS", w.draftName)
	}
	w.Report(Progress{Restoring, w.done.Keys})
	if w.excess > max(w.plan.Bytes/16, ownBuffer) { // Another version, or other encodings.
		w.excess = 0
		return w.guard.checkAgain()
	}
	return w.checkpoint()
}

func (w *keyWriter) flushIfFull() error {
	if w.b.demand.stored < w.guard.step() && w.b.queue().Len() < 2*w.guard.keysPerStep() {
		return nil
	}
	return w.flush()
}

// replaces reports whether a key overwrites one that is there.
func (w *keyWriter) replaces(k *savedKey) bool { return w.Replace && !isClock(k.name) }

func (w *keyWriter) begin(k *savedKey, whole bool) (err error) {
	if k.targetKey, err = w.dest.nameOf(w.origin, k); err != nil {
		return err
	}
	w.whole, w.skipped, w.draftName, w.stream = whole, k.gone(), "", nil
	if w.skipped {
		return nil
	}
	w.use(k.db)
	if !whole || k.kind != kindString || w.dest.shields(k.targetKey) {
		w.draftName = w.dest.draftOf(k.db, k.targetKey)
	}
	w.b.demand.keys++
	w.b.demand.stored += share.KeyOverhead + inFlight*int64(len(k.targetKey))
	return nil
}

func (w *keyWriter) page(k *savedKey, p *page) error {
	switch {
	case w.skipped:
		return nil
	case w.draftName == "":
		w.set(k, p.words[0])
		return nil
	case k.kind == kindDump:
		w.b.add(w.draftName, nil, "RESTORE", w.draftName, draftLife, p.words[0])
		w.b.demand.stored += k.weight() + (inFlight-1)*int64(k.bytes)
		return nil
	}
	k.size = max(k.weight(), int64(k.length))
	if w.whole && k.kind == kindString {
		p.length = k.bytes
	}
	if err := w.write(w.b, p); err != nil || w.whole {
		return err
	}
	// A hash whose fields all expire goes by itself.
	w.built = w.built || !slices.ContainsFunc(p.deadlines, func(deadline int64) bool { return deadline != 0 })
	w.finish(w.b, &k.keyInfo, false)
	return w.flushIfFull()
}

func (w *keyWriter) set(k *savedKey, value string) {
	words := append(make([]string, 0, 6), "SET", k.targetKey, value)
	if k.deadline != 0 {
		words = append(words, "PXAT", w.to.at(k.targetKey, k.deadline))
	}
	if !w.replaces(k) {
		words = append(words, "NX")
	}
	w.b.add(k.targetKey, func(frame []byte) { w.count(k, !resp.IsNull(frame)) }, words...)
	w.b.demand.stored += k.weight() + (inFlight-1)*int64(len(value))
}

func (w *keyWriter) count(k *savedKey, written bool) {
	if written {
		w.done.Keys++
		w.done.Bytes += k.size
	} else if !isClock(k.name) {
		w.done.Kept++
	}
}

// beginStream makes the draft an empty stream, once the groups have been read.
func (w *keyWriter) beginStream(k *savedKey) {
	if w.stream != nil {
		return
	}
	w.stream = &streamCopy{copier: w.copier, it: &k.keyInfo, name: w.draftName, want: k.stream, b: w.b}
	w.stream.empty()
	w.pending, w.built = k.stream.pendingAfter(client.StreamID{}), true
}

func (w *keyWriter) entry(k *savedKey, id client.StreamID, fields []string) error {
	if w.skipped {
		return nil
	}
	w.beginStream(k)
	s := w.stream
	s.oldest = cmp.Or(s.oldest, id)
	w.pending = s.addStandIns(w.pending, id, true)
	s.do(append([]string{"XADD", s.name, id.String()}, fields...)...)
	return w.flushIfFull()
}

func (w *keyWriter) endStream(k *savedKey) error {
	w.beginStream(k)
	s := w.stream
	s.addStandIns(w.pending, k.stream.last, false)
	if err := s.updateGroups(); err != nil {
		return err
	}
	if err := s.prune(); err != nil || !s.failed {
		return err
	}
	return unfit(&k.keyInfo, "the server refuses the stream's entries or groups")
}

func (w *keyWriter) end(k *savedKey) error {
	switch {
	case k.replaced && !w.skipped:
		w.built = false
		w.b.unlink(nil, w.draftName)
		return nil
	case k.replaced:
		return nil
	case w.skipped:
		w.expire(k)
		return w.flushIfFull()
	}
	l, stored, err := w.locateLoad(k.db, k.targetKey)
	if err != nil {
		return err
	}
	k.size = k.weight() + int64(len(stored))
	if k.kind == kindStream {
		err = w.endStream(k)
	}
	if err == nil && !w.whole { // Nothing is renamed before all of it is known to have arrived.
		err = w.flush()
	}
	if err != nil {
		return err
	}
	l.discount(&k.keyInfo, stored, k.size)
	if w.draftName != "" {
		w.built = false
		w.publish(k)
	}
	return w.flushIfFull()
}

// expire passes over a key whose time has passed. That may have been since the survey, which spared what is there.
func (w *keyWriter) expire(k *savedKey) {
	w.done.Expired++
	if w.Replace && w.inBackup(k.db, k.targetKey) {
		w.use(k.db)
		w.b.unlink(nil, k.targetKey)
	}
}

// publish gives the draft the key's TTL and name.
func (w *keyWriter) publish(k *savedKey) {
	b, draft := w.b, w.draftName
	if w.to.measures && k.kind != kindString {
		b.add(draft, func(frame []byte) { w.excess += resp.Integer(frame) - k.size - int64(len(draft)-len(k.targetKey)) }, "MEMORY", "USAGE", draft, "SAMPLES", firstSamples)
	}
	if k.deadline != 0 {
		b.add(draft, nil, "PEXPIREAT", draft, w.to.at(draft, k.deadline))
	} else if !w.whole || k.kind == kindDump {
		b.add(draft, nil, "PERSIST", draft)
	}
	rename := "RENAMENX"
	if w.replaces(k) {
		rename = "RENAME"
	}
	b.try(draft, func(frame []byte) bool {
		if resp.IsError(frame) {
			w.done.Expired++
			return replaced(frame) && (k.deadline != 0 || k.kind == kindHash)
		}
		w.count(k, frame[0] == '+' || resp.Integer(frame) == 1)
		return true
	}, rename, draft, k.targetKey)
	if !w.replaces(k) {
		b.unlink(nil, draft)
	}
}

// dropOutdated comes just before the backup's code is loaded. A function may have gone from one library to another.
func (w *keyWriter) dropOutdated() error {
	for _, library := range w.outdated {
		err := w.dest.withCode(library.tenant, func(call caller) error {
			if library.name == "" {
				return call("SCRIPT", "FLUSH")
			}
			return call("FUNCTION", "DELETE", library.name)
		})
		if err != nil {
			return err
		}
	}
	w.outdated = nil
	return nil
}

func (w *keyWriter) code(kind, tenant, text string) error {
	tenant, err := w.dest.tenantOf(tenant)
	if err == nil {
		err = w.flush()
	}
	if err == nil {
		err = w.dropOutdated()
	}
	if err == nil {
		err = w.guard.admit(demand{stored: 2 * inFlight * int64(len(text))})
	}
	if err != nil {
		return err
	}
	command, count := []string{"SCRIPT", "LOAD", text}, &w.done.Scripts
	if kind == recordLibrary {
		command, count = []string{"FUNCTION", "LOAD", "REPLACE", text}, &w.done.Libraries
	}
	if err := w.dest.withCode(tenant, func(call caller) error { return call(command...) }); err != nil {
		return fmt.Errorf("load a %s: %w", kind, err)
	}
	*count++
	return nil
}
