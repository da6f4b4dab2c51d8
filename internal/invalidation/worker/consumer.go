package worker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/retry"
)

// A consumer is one source at work.
type consumer struct {
	source source.Source
	format format.Format
	rules  *rule.Set
	status *sourceStatus
	logger *slog.Logger

	mu sync.Mutex
	// idle are the appliers that have no batch. The last is taken first, so only a backlog connects the others.
	idle   []*applier
	warned time.Time // of a dead letter
}

func (f *consumer) borrowApplier() *applier {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := f.idle[len(f.idle)-1]
	f.idle = f.idle[:len(f.idle)-1]
	return a
}

func (f *consumer) returnApplier(a *applier) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.idle = append(f.idle, a)
}

// mayWarn reports true at most once a minute.
func (f *consumer) mayWarn() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.warned) <= time.Minute {
		return false
	}
	f.warned = time.Now()
	return true
}

func (f *consumer) consume(ctx context.Context) {
	for _, a := range f.idle {
		defer a.close()
	}
	backoff := retry.Backoff{First: firstBackoff, Max: lastBackoff}
	logged := ""
	retry.Loop(ctx, func() time.Duration {
		began := time.Now()
		var worked atomic.Bool
		err := f.source.Consume(ctx, func(events []source.Event) error {
			err := f.take(ctx, f.format.Decode(events, f.rules))
			if err == nil {
				worked.Store(true)
			}
			return err
		})
		if ctx.Err() != nil {
			return 0
		}
		if worked.Load() || time.Since(began) > recoveredAfter {
			backoff.Reset()
			logged = ""
		}
		f.status.fail(err)
		if err.Error() != logged {
			logged = err.Error()
			f.logger.Warn("invalidation is held up; retrying", "error", err)
		}
		return backoff.Next()
	})
}

func (f *consumer) take(ctx context.Context, events []source.Event) error {
	a := f.borrowApplier()
	defer f.returnApplier(a)
	outcomes, err := a.apply(ctx, events)
	if err != nil {
		return err
	}
	done := time.Now()
	var letters []DeadLetter
	for i, o := range outcomes {
		if e := &events[i]; o.flaw != "" {
			letters = append(letters, newDeadLetter(f.status.label, e, o.flaw))
		}
	}
	dropped, err := storeDeadLetters(a.conn, letters)
	if err != nil {
		a.close()
		return err
	}
	if len(letters) > 0 && f.mayWarn() {
		f.logger.Warn("an event could not be applied; see `sublet dead-letters list`", "event", letters[0].Event, "older_letters_dropped", dropped)
	}
	f.status.count(events, outcomes, done, dropped)
	return nil
}

func lagOf(e *source.Event, done time.Time) time.Duration { return max(done.Sub(e.Published), 0) }

// measureBacklog measures the backlog apart from consume, so that it shows when that is stuck.
func (f *consumer) measureBacklog(ctx context.Context) {
	retry.Loop(ctx, func() time.Duration {
		bounded, cancel := context.WithTimeout(ctx, backlogPatience)
		defer cancel()
		backlog, err := f.source.Backlog(bounded)
		if err != nil && bounded.Err() != nil { // Then err may speak only of the connection that the deadline closed.
			err = fmt.Errorf("the source did not answer within %v", backlogPatience)
		}
		f.status.measure(backlog, err)
		return retry.UntilNext(watchEvery)
	})
}
