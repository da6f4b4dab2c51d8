package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sublet/sublet/internal/invalidation/source"
)

const (
	// While a batch is being applied, the server is told so every signalEvery, up to
	// maxSignals times. After that the worker counts as stuck, and others get the
	// batch too. Its acknowledgements still count however late they are, so even the
	// slowest batch is finished once.
	signalEvery = source.ReclaimAfter / 3
	maxSignals  = 3

	readClockEvery = time.Minute
)

func (b *broker) Consume(ctx context.Context, apply func([]source.Event) error) error {
	l, err := b.connect(ctx)
	if err != nil {
		return err
	}
	defer l.conn.Close() // This sends the last acknowledgements.
	return l.explain(b.consume(ctx, l, apply))
}

func (b *broker) consume(ctx context.Context, l *connection, apply func([]source.Event) error) error {
	stream, skew, err := b.findStream(ctx, l)
	if err != nil {
		return err
	}
	info, err := b.ensureConsumer(ctx, stream)
	if err != nil {
		return err
	}
	p, err := newPuller(l, info)
	if err != nil {
		return err
	}
	for {
		for due := time.Now().Add(readClockEvery); time.Now().Before(due); {
			batch, err := p.pull(ctx)
			if err != nil {
				answer(batch, (*nats.Msg).Nak)
				return fmt.Errorf("read the NATS stream %s: %w", b.Stream, err)
			}
			if err := deliver(batch, skew, apply); err != nil {
				return err
			}
			// The server says so only in passing, and would deliver the same messages for ever.
			if refusal := l.conn.LastError(); errors.Is(refusal, nats.ErrPermissionViolation) {
				return fmt.Errorf("acknowledge a message: allow publishing to $JS.ACK.%[1]s.> and $JS.ACK.*.*.%[1]s.>: %[2]w", b.Stream, refusal)
			}
		}
		if _, skew, err = b.findStream(ctx, l); err != nil {
			return err
		}
	}
}

func deliver(batch []*nats.Msg, skew time.Duration, apply func([]source.Event) error) error {
	if len(batch) == 0 {
		return nil
	}
	events := eventsOf(batch, skew)
	release := hold(batch)
	err := apply(events)
	release()
	if err != nil {
		answer(batch, (*nats.Msg).Nak)
		return err
	}
	answer(batch, (*nats.Msg).Ack)
	return nil
}

// hold keeps a batch from other workers until release is called, or the signals run out.
func hold(batch []*nats.Msg) (release func()) {
	released := make(chan struct{})
	var signalling sync.WaitGroup
	signalling.Go(func() {
		for range maxSignals {
			select {
			case <-released:
				return
			case <-time.After(signalEvery):
				answer(batch, (*nats.Msg).InProgress)
			}
		}
	})
	return func() {
		close(released)
		signalling.Wait()
	}
}

// answer reports no failure: the next pull meets the same one, and what has no
// answer is delivered again.
func answer(batch []*nats.Msg, with func(*nats.Msg, ...nats.AckOpt) error) {
	for _, m := range batch {
		if with(m) != nil {
			return
		}
	}
}
