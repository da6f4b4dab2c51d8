//go:build chaos && unix

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A staleRead gave less than an increment that had been acknowledged before the read was sent.
type staleRead struct {
	got            int
	increment      *write
	sent, answered time.Time
}

func (w *writer) counter() string { return w.prefix + w.name + ":count" }

// read has the writer's counter read through any gateway, far more often than it changes.
func (w *writer) read(ctx context.Context, r *rand.Rand) {
	request := resp.AppendCommand(nil, "GET", w.counter())
	request = resp.AppendCommand(request, "MGET", w.counter(), w.prefix+"owner")
	for rest(ctx, r, 50*time.Millisecond) {
		console, err := w.open(r)
		if err != nil {
			continue
		}
		for err == nil && rest(ctx, r, 40*time.Millisecond) {
			increment, sent := w.increment.Load(), time.Now()
			err = console.Pipeline(request, 2, func(frame []byte) { w.noteRead(resp.Decode(frame), increment, sent) })
		}
		console.Close()
	}
}

func (w *writer) noteRead(reply resp.Value, increment *write, sent time.Time) {
	if reply.IsError() {
		return
	}
	w.reads++
	if len(reply.Elems) == 2 {
		if reply.Elems[1].Text != w.owner {
			w.Errorf("a reader of %s got the wrong owner: %s", w.owner, reply)
		}
		reply = reply.Elems[0]
	}
	if increment != nil && reply.Int() < increment.position {
		w.staleReads = append(w.staleReads, staleRead{got: reply.Int(), increment: increment, sent: sent, answered: time.Now()})
	}
}

// checkReads excuses only what Redis itself does: it loses a crashed primary's last writes, and a
// primary that has been replaced answers reads until it hears of that.
func (w *writer) checkReads(total *tally) {
	total.reads += w.reads
	for _, read := range w.staleReads {
		if overlaps(w.losses, read.increment.sent, read.increment.answered) || overlaps(slices.Concat(w.losses, w.handovers), read.sent, read.answered) {
			total.staleByRedis++
			continue
		}
		w.Errorf("at %s, %s of %s was read as %d, though it had reached %d at %s",
			read.sent.Sub(w.began), w.counter(), w.owner, read.got, read.increment.position, read.increment.answered.Sub(w.began))
	}
}

func overlaps(spans [][2]time.Time, from, to time.Time) bool {
	return slices.ContainsFunc(spans, func(span [2]time.Time) bool { return to.After(span[0]) && from.Before(span[1]) })
}
