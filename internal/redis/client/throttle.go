package client

import (
	"context"
	"time"

	"github.com/sublet/sublet/internal/retry"
)

// Waking up is slow, so a shorter wait than this is put off until it has grown.
const minWait = 10 * time.Millisecond

// A Throttle holds the time that a job spends waiting for a server to a share of all
// time. So a server that is slow, because it is busy, is asked less often.
type Throttle struct {
	// Share is above 0, and at most 1.
	Share float64
	// Burst is how much work is left that costs no pause.
	Burst time.Duration
	// MaxSaved is how much idle time can be saved up, and then spent at once.
	MaxSaved time.Duration

	paidAt time.Time // when the work so far will have been paid for
}

// Worked notes work that took d, and has just ended.
func (t *Throttle) Worked(d time.Duration) { t.worked(d, time.Now()) }

func (t *Throttle) worked(d time.Duration, now time.Time) {
	free := min(d, t.Burst)
	t.Burst -= free
	d -= free
	if earliest := now.Add(-d - t.MaxSaved); t.paidAt.Before(earliest) {
		t.paidAt = earliest
	}
	t.paidAt = t.paidAt.Add(time.Duration(float64(d) / t.Share))
}

// Pause returns how long the job has to rest, for one that cannot block in Wait.
func (t *Throttle) Pause() time.Duration { return max(time.Until(t.paidAt), 0) }

// Wait rests for as long as the work so far calls for, or until ctx ends.
func (t *Throttle) Wait(ctx context.Context) error {
	if pause := t.Pause(); pause >= minWait {
		retry.Sleep(ctx, pause)
	}
	return ctx.Err()
}
