package peers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	retryAfter = 500 * time.Millisecond
	// refusedRetryAfter is for a backend that does not allow pub/sub.
	refusedRetryAfter = 10 * time.Second
	// deafAfter is how many of its own messages a line may fail to hear before it is made anew.
	deafAfter = 5
)

// A line is the fleet's two connections to one backend.
type line struct {
	fleet *Fleet
	stop  context.CancelFunc
	tried chan struct{}

	mu      sync.Mutex // for the use of speaker
	speaker atomic.Pointer[client.Conn]
}

func (f *Fleet) newLine(dial Dialer) *line {
	l := &line{fleet: f, tried: make(chan struct{})}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(f.life)
	tried := sync.OnceFunc(func() { close(l.tried) })
	f.tasks.Go(func() {
		for ctx.Err() == nil {
			pause := l.hold(ctx, dial, tried)
			tried()
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
		tried()
	})
	return l
}

func (l *line) up() bool { return l.speaker.Load() != nil }

// publish takes the line down if it fails.
func (l *line) publish(channel, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.speaker.Load(); c != nil {
		if _, err := c.Call("PUBLISH", channel, text); err != nil {
			l.speaker.CompareAndSwap(c, nil)
		}
	}
}

// hold keeps the line up for as long as it can, and returns when to try again.
func (l *line) hold(ctx context.Context, dial Dialer, joined func()) time.Duration {
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, cancel := context.WithCancel(ctx) // which closes both consoles
	defer cancel()
	listener, err := dial(ctx)
	if err != nil {
		return retryAfter
	}
	// The shared channel is last, so that no message comes between the confirmations.
	for _, name := range []string{channel() + ":" + l.fleet.self.ID, channel()} {
		if reply, err := listener.Do("SUBSCRIBE", name); err != nil {
			return retryAfter
		} else if reply.IsError() {
			return refusedRetryAfter
		}
	}
	speaker, err := dial(ctx)
	if err != nil {
		return retryAfter
	}
	l.speaker.Store(speaker)
	defer l.speaker.Store(nil)

	var unheard atomic.Int32
	greet := make(chan struct{}, 1)
	listening.Go(func() {
		defer cancel()
		l.listen(listener, &unheard, greet)
	})
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	for unheard.Add(1) <= deafAfter {
		beat, _ := l.fleet.encode(new(message))
		l.publish(channel(), beat)
		if !l.up() {
			break
		}
		joined()
		select {
		case <-ticker.C:
		case <-greet:
		case <-ctx.Done():
			return retryAfter
		}
	}
	return retryAfter
}

// listen reads until the connection ends. It has a newcomer greeted, so that it need not wait for a beat.
func (l *line) listen(c *client.Conn, unheard *atomic.Int32, greet chan<- struct{}) {
	for {
		frame, err := c.Await()
		if err != nil {
			return
		}
		unheard.Store(0)
		_, values := resp.Elements(frame)
		_, values = resp.Cut(values)
		_, values = resp.Cut(values)
		text, _, _ := resp.CutBulk(values)
		if m, err := decode(text); err == nil && m.From != l.fleet.self.ID && l.fleet.hear(m, l) {
			select {
			case greet <- struct{}{}:
			default:
			}
		}
	}
}
