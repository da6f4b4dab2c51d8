package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// pollEvery is how often changes are taken from the feeds while keys are copied.
	pollEvery = 20 * time.Millisecond
	// maxMismatches is how often the copy of a key that has not changed may come out wrong.
	maxMismatches = 5
)

var (
	errOverrun  = errors.New("the last changes took too long to copy")
	errMismatch = errors.New("does not come out the same on the target")
)

// A mapping says which of one side's keys are mirrored, and what the other side calls them.
type mapping interface {
	// pattern matches all of them, and maybe others.
	pattern() string
	// rename reports false for a key that is not mirrored.
	rename(name string) (string, bool)
}

// pairsOf returns those of some names that are mirrored.
func pairsOf(m mapping, names []string) []pair {
	pairs := make([]pair, 0, len(names))
	for _, name := range names {
		if other, ok := m.rename(name); ok {
			pairs = append(pairs, pair{name, other})
		}
	}
	return pairs
}

// A mirror keeps a key set at the target in step with the source. It holds for as long as
// neither changes shape and no connection is lost.
type mirror struct {
	*copier

	// forth is from the source's names, and back from the target's.
	forth, back mapping
	// mend makes some of the target's keys the same as the source's, or leaves them dirty.
	mend func([]*keyInfo) error
	// syncLibraries is nil where functions are not mirrored.
	syncLibraries func() error

	ctx            context.Context //nolint:containedctx // It ends the work between two exchanges.
	source, target *client.Client
	feeds          feeds
	report         func(Progress)

	// dirty are the source's keys that may differ from the target's.
	dirty      map[string]struct{}
	mismatches map[string]int
	streams    map[string]fingerprint
	// rareCalls is how often the source had run the commands that can change a stream without groups unseen.
	rareCalls string
	polled    time.Time
	// until is set while the namespace is paused.
	until time.Time
	// heaviest is the largest key of the last round, which had that many.
	heaviest keyInfo
	changes  int
}

// newMirror returns one that overwrites the target's keys. The caller gives it its mappings and feeds.
func newMirror(ctx context.Context, source, target *client.Client, from, to *endpoint, report func(Progress)) *mirror {
	m := &mirror{
		ctx: ctx, source: source, target: target, report: report,
		dirty: map[string]struct{}{}, mismatches: map[string]int{}, streams: map[string]fingerprint{},
	}
	m.copier = newCopier(from, to, m.betweenExchanges)
	m.mend = m.copyAndCompare
	return m
}

func (m *mirror) changed(name string) {
	if _, ok := m.forth.rename(name); ok {
		m.dirty[name] = struct{}{}
		delete(m.mismatches, name)
		if f := m.streams[name]; f.groupless { // It may have been replaced.
			m.streams[name] = fingerprint{sum: f.sum}
		}
	}
}

func (m *mirror) isDirty(it *keyInfo) bool {
	_, dirty := m.dirty[it.name]
	return dirty
}

func (m *mirror) betweenExchanges() error {
	switch now := time.Now(); {
	case m.ctx.Err() != nil:
		return context.Cause(m.ctx)
	case !m.until.IsZero() && now.After(m.until):
		return errOverrun
	case m.until.IsZero() && now.Sub(m.polled) > pollEvery:
		m.polled = now
		return m.feeds.poll(1, m.changed)
	}
	return nil
}

func (m *mirror) look(names []string) ([]*keyInfo, error) {
	items, err := m.from.inspect(pairsOf(m.forth, names))
	m.noteStreams(items)
	return items, err
}

func (m *mirror) noteStreams(items []*keyInfo) {
	for _, it := range items {
		if _, known := m.streams[it.name]; it.kind != kindStream {
			delete(m.streams, it.name)
		} else if !known {
			m.streams[it.name] = fingerprint{}
		}
	}
}

// scan gives visit the names of all the source's keys.
func (m *mirror) scan(stage Stage, visit func([]pair) error) error {
	done := 0
	return m.source.Scan(m.forth.pattern(), m.from.guard.keysPerStep, func(names []string) error {
		pairs := pairsOf(m.forth, names)
		done += len(pairs)
		err := visit(pairs)
		m.report(Progress{stage, done})
		if err != nil {
			return err
		}
		return m.betweenExchanges()
	})
}

// walk gives visit all the source's keys that are not dirty.
func (m *mirror) walk(stage Stage, visit func([]*keyInfo) error) error {
	return m.scan(stage, func(pairs []pair) error {
		items, err := m.from.inspect(pairs)
		m.noteStreams(items)
		if err != nil {
			return err
		}
		return visit(slices.DeleteFunc(items, m.isDirty))
	})
}

// mendClean compares those of some keys that are not dirty, and copies any that differs.
func (m *mirror) mendClean(pairs []pair) error {
	items, found, err := m.inspectBoth(pairs)
	m.noteStreams(items)
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(it *keyInfo) bool {
		_, dirty := m.dirty[it.targetKey]
		return dirty
	})
	verdicts, err := m.compareWith(slices.DeleteFunc(items, m.isDirty), found)
	if err != nil {
		return err
	}
	return m.copyAndCompare(slices.Collect(maps.Keys(verdicts)))
}

// sweep marks the keys that only the target has, and returns how many it has in all. It calls between after each step.
func (m *mirror) sweep(between func() error) (found int, err error) {
	b := m.from.batch()
	err = m.target.Scan(m.back.pattern(), fullStep, func(names []string) error {
		for _, p := range pairsOf(m.back, names) {
			found++
			b.add(p.to, func(frame []byte) {
				if resp.Integer(frame) == 0 {
					m.dirty[p.to] = struct{}{}
				}
			}, "EXISTS", p.to)
		}
		if err := b.run(); err != nil {
			return err
		}
		return between()
	})
	return found, err
}

// fill leaves every key either compared and found the same, or dirty.
func (m *mirror) fill() error {
	found, err := m.sweep(m.betweenExchanges)
	if err == nil && found == 0 {
		err = m.walk(Copying, m.copy)
	}
	if err == nil { // What a source no longer has may be taking up the room.
		err = m.catchUp()
	}
	if err == nil {
		err = m.scan(Comparing, m.mendClean)
	}
	if err == nil {
		_, err = m.sweep(m.betweenExchanges)
	}
	return err
}

// copyAndCompare copies keys and compares them. Any that differs then is dirty.
func (m *mirror) copyAndCompare(items []*keyInfo) error {
	if err := m.copy(items); err != nil {
		return err
	}
	if m.until.IsZero() {
		items = slices.DeleteFunc(slices.Clone(items), m.isDirty)
	}
	verdicts, err := m.compare(items)
	for it, verdict := range verdicts {
		if verdict != unreadable { // RESTORE has checked its sum.
			m.dirty[it.name] = struct{}{}
			m.mismatches[it.name]++
		}
	}
	return err
}

// catchUp copies all that has changed before the call.
func (m *mirror) catchUp() error {
	if err := m.feeds.drain(m.changed); err != nil {
		return err
	}
	changed, err := m.findChangedStreams()
	if err == nil && len(changed) > 0 && m.until.IsZero() {
		time.Sleep(2 * time.Millisecond) // A consumer that acts after the copy then has a later time than in the fingerprint.
	}
	if err == nil {
		err = m.flush()
	}
	if err == nil && m.until.IsZero() { // The copy may hold a change that is then undone.
		err = m.fingerprint(changed, func(name string, f fingerprint) {
			if known, ok := m.streams[name]; ok && f.sum != known.sum {
				m.streams[name] = fingerprint{}
			}
		})
	}
	if err != nil {
		for _, name := range changed {
			m.streams[name] = fingerprint{}
		}
		return err
	}
	if m.syncLibraries == nil {
		return nil
	}
	return m.syncLibraries()
}

// flush mends the keys that are dirty now. Those that it does not get to stay so.
func (m *mirror) flush() error {
	names := slices.Collect(maps.Keys(m.dirty))
	m.heaviest, m.changes = keyInfo{}, len(names)
	for step := range slices.Chunk(names, keysPerStep) {
		for _, name := range step {
			if m.mismatches[name] >= maxMismatches {
				return fmt.Errorf("the key %.200q %w", name, errMismatch)
			}
			delete(m.dirty, name)
			if m.mismatches[name] > 0 {
				delete(m.grown, name)
			}
		}
		items, err := m.look(step)
		for _, it := range items {
			if it.size > m.heaviest.size {
				m.heaviest = *it
			}
		}
		if err == nil {
			err = m.mend(items)
		}
		if err != nil {
			for _, name := range step {
				m.dirty[name] = struct{}{}
			}
			return err
		}
	}
	m.dirty = maps.Collect(maps.All(m.dirty)) // A map never shrinks, and walking it takes as long as when it was full.
	return nil
}

// finish leaves the target the same as the source, which no gateway may be writing to.
// Keys still expire meanwhile, but at the same time on both.
func (m *mirror) finish(until time.Time) error {
	m.until = until
	defer func() { m.until = time.Time{} }()
	err := m.catchUp()
	for err == nil && len(m.dirty) > 0 {
		err = m.flush()
	}
	if err != nil {
		return err
	}
	return m.betweenExchanges()
}
