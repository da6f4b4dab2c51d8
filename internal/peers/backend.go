package peers

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/retry"
)

const (
	retryAfter = 500 * time.Millisecond
	// refusedRetryAfter is for a backend that does not allow pub/sub.
	refusedRetryAfter = 10 * time.Second
	// deafAfter is how many of its own beats a transport may fail to hear before it is made anew.
	deafAfter = 5
)

// A backend keeps up the group's transport through one backend.
type backend struct {
	group     *Group
	name      string
	stop      context.CancelFunc
	tried     chan struct{}
	transport atomic.Pointer[Transport] // nil while it is down
}

func (g *Group) connect(name string, dial Dialer) *backend {
	ctx, stop := context.WithCancel(g.life)
	b := &backend{group: g, name: name, stop: stop, tried: make(chan struct{})}
	tried := sync.OnceFunc(func() { close(b.tried) })
	g.tasks.Go(func() {
		defer tried()
		retry.Loop(ctx, func() time.Duration {
			defer tried()
			return b.run(ctx, dial, tried)
		})
	})
	return b
}

func (b *backend) up() bool { return b.transport.Load() != nil }

// publish takes the backend down if it fails.
func (b *backend) publish(channel, text string) {
	if t := b.transport.Load(); t != nil {
		if _, err := t.Publish(channel, text); err != nil {
			b.transport.CompareAndSwap(t, nil)
		}
	}
}

// run keeps one transport up for as long as it can, and returns when to try again.
func (b *backend) run(ctx context.Context, dial Dialer, joined func()) time.Duration {
	ctx, cancel := context.WithCancel(ctx) // which closes both connections
	defer cancel()
	subscriber, err := dial(ctx)
	if err != nil {
		return retryAfter
	}
	publisher, err := dial(ctx)
	if err != nil {
		return retryAfter
	}
	t, err := Subscribe(publisher, subscriber, Channels{Shared: sharedChannel(), Own: ownChannel(b.group.self.ID)})
	if errors.As(err, new(*client.ReplyError)) {
		return refusedRetryAfter
	}
	if err != nil {
		return retryAfter
	}
	defer t.Close()
	b.transport.Store(t)
	defer b.transport.Store(nil)
	b.beat()
	joined()
	b.listen(t)
	return retryAfter
}

func (b *backend) beat() {
	text, _ := b.group.encode(new(message))
	b.publish(sharedChannel(), text)
}

// listen beats and takes in messages, until the transport fails or has gone deaf.
func (b *backend) listen(t *Transport) {
	timer := time.NewTimer(retry.UntilNext(beatEvery))
	defer timer.Stop()
	for unheard := 1; b.up(); {
		select {
		case <-timer.C:
			timer.Reset(retry.UntilNext(beatEvery))
			if unheard == deafAfter {
				return
			}
			unheard++
			b.beat()
		case <-t.Arrived():
			unheard = 0
			texts, err := t.Take()
			if b.group.receive(texts, b) { // A newcomer need not wait for the next beat.
				b.beat()
			}
			if err != nil {
				return
			}
		}
	}
}
