package doctor

import (
	"cmp"
	"context"
	"time"
)

const (
	// maxCredit bounds how much idle time can be saved up, and then spent in one burst.
	maxCredit = 10 * time.Millisecond
	// Waking up is slow, so a shorter rest is put off until it has grown.
	minRest = 10 * time.Millisecond
)

// A pacer holds the time spent waiting for the server to a share of all time. So a
// server that is slow, because it is busy, is asked less often.
type pacer struct {
	percent int
	until   time.Time // when the work so far will have been paid for
}

func newPacer(percent int) pacer {
	return pacer{percent: cmp.Or(percent, DefaultPace), until: time.Now()}
}

func (p *pacer) worked(d time.Duration) {
	if earliest := time.Now().Add(-d - maxCredit); p.until.Before(earliest) {
		p.until = earliest
	}
	p.until = p.until.Add(d * 100 / time.Duration(p.percent))
}

func (p *pacer) rest(ctx context.Context) error {
	if wait := time.Until(p.until); wait >= minRest {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	return ctx.Err()
}
