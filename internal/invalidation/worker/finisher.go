package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/retry"
)

// A finisher does the jobs on an app's waiting list.
type finisher struct {
	applier

	statuses  []*sourceStatus
	onlyWatch bool
}

func (f *finisher) run(ctx context.Context) {
	defer f.close()
	for ctx.Err() == nil {
		began := time.Now()
		err := f.round(ctx)
		if err != nil {
			f.close()
		}
		if errors.Is(err, errUnreadableEntry) {
			f.statuses[0].fail(err)
		}
		if len(*f.waiting.oldest.Load()) > 0 {
			retry.Sleep(ctx, min(max(lastBackoff/2, 4*time.Since(began)), 4*lastBackoff))
			continue
		}
		f.close()
		select {
		case <-ctx.Done():
		case <-f.waiting.added:
		case <-time.After(retry.UntilNext(source.ReclaimAfter)): // Another worker may have added some, and died.
		}
	}
}

// round goes over the list once. It passes over the rest of a tenant's entries when a whole page of them fails.
func (f *finisher) round(ctx context.Context) error {
	if err := f.connect(ctx); err != nil {
		return err
	}
	p, before, oldest := &f.plan, f.waiting.oldest.Load(), map[string]time.Time{}
	var refusal error
	for from, size := "-", firstPage; ; {
		reply, err := f.conn.Call("ZRANGE", waitingKey, from, "+", "BYLEX", "LIMIT", "0", strconv.Itoa(size))
		if err != nil {
			return err
		}
		entries := reply.Texts()
		if len(entries) == 0 {
			break
		}
		if err := f.finish(entries); err != nil {
			return err
		}
		p.noteHeld(oldest)
		refusal = cmp.Or(refusal, p.refusal)
		last := p.jobs[len(p.jobs)-1].tenant
		if slices.ContainsFunc(p.jobs, func(j job) bool { return j.tenant == last && !j.held }) {
			from, size = "("+entries[len(entries)-1], max(min(2*size, lastPage, flushBytes*size/(p.size+1)), 1)
		} else {
			from, size = "["+last+"\x01", firstPage
		}
	}
	if err := f.finishCopies(oldest); err != nil {
		return err
	}
	f.waiting.mu.Lock()
	defer f.waiting.mu.Unlock()
	for tenant, published := range *f.waiting.oldest.Load() {
		if _, known := (*before)[tenant]; !known { // It was added meanwhile.
			oldest[tenant] = published
		}
	}
	f.waiting.publish(oldest, refusal)
	return nil
}

// finishCopies is for the tenants that have nothing left on the list. Either another worker has done their
// entries, and a repeat does no harm, or the backend has lost them. It adds those that still wait to oldest.
func (f *finisher) finishCopies(oldest map[string]time.Time) error {
	for _, tenant := range f.waiting.copies.tenants() {
		if _, waits := oldest[tenant]; waits {
			continue
		}
		for entries := range slices.Chunk(f.waiting.copies.of(tenant), lastPage) {
			if err := f.finish(entries); err != nil {
				return err
			}
			f.plan.noteHeld(oldest)
			if f.plan.refusal != nil {
				break
			}
		}
	}
	return nil
}

// finish tries some entries, and drops those that are done. It leaves their plan in place.
func (f *finisher) finish(entries []string) error {
	p := &f.plan
	p.reset()
	for i, entry := range entries {
		if err := p.addEntry(entry, f.rules); err != nil {
			return err
		}
		p.jobs[i].held = f.onlyWatch
	}
	if err := p.carryOut(f.conn, f.rules); err != nil {
		return err
	}
	var done []string
	var jobs []*job
	for i := range p.jobs {
		if !p.jobs[i].held {
			done = append(done, entries[i])
			jobs = append(jobs, &p.jobs[i])
		}
	}
	if done == nil {
		return nil
	}
	reply, err := f.conn.Call(waitingCommand(done, "drop")...)
	if err != nil {
		return err
	}
	f.waiting.copies.drop(done)
	for i, dropped := range reply.Elems {
		j := jobs[i]
		j.counts = j.counts && dropped.Int() == 1 // Otherwise another worker has counted it.
		at := slices.IndexFunc(f.statuses, func(s *sourceStatus) bool { return s.label == j.source })
		if j.counts && at >= 0 {
			f.statuses[at].countLate(time.Since(j.published))
		}
	}
	f.tally.count(p)
	return nil
}
