package migrate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

var errFlushed = errors.New("the source was flushed")

// A feed names the keys that change on a backend's primaries. It misses changes to a
// stream's groups and counters. Each connection redirects to itself, so no part of it
// can be lost unnoticed.
type feed struct{ consoles []*client.Conn }

func openFeed(ctx context.Context, c *client.Client, timeout time.Duration, starts []string) (*feed, error) {
	f := new(feed)
	for _, p := range c.Servers().Primaries {
		console, err := c.Endpoint(p.Address).Open(ctx, timeout)
		if err == nil {
			f.consoles = append(f.consoles, console)
			words := []string{"CLIENT", "TRACKING", "ON", "REDIRECT", strconv.Itoa(console.ID()), "BCAST"}
			for _, start := range starts {
				words = append(words, "PREFIX", start)
			}
			_, err = console.Call(words...)
		}
		if err == nil {
			_, err = console.Call("SUBSCRIBE", "__redis__:invalidate")
		}
		if err != nil {
			f.close()
			return nil, fmt.Errorf("follow changes with CLIENT TRACKING: %w", err)
		}
	}
	return f, nil
}

func (f *feed) close() {
	for _, console := range f.consoles {
		console.Close()
	}
}

// poll gives changed the names that the servers have sent.
func (f *feed) poll(changed func(name string)) error {
	for _, console := range f.consoles {
		for request := resp.AppendCommand(nil, "PING"); ; request = nil {
			var m resp.Value
			if err := console.Pipeline(request, 1, func(frame []byte) { m = resp.Decode(frame) }); err != nil {
				return fmt.Errorf("the feed of changes was lost: %w", err)
			}
			if m.IsError() {
				return &client.ReplyError{Command: "PING", Text: m.Text}
			} else if len(m.Elems) != 3 { // The answer to PING.
				break
			}
			if m.Elems[2].Null {
				return errFlushed
			}
			for _, name := range m.Elems[2].Elems {
				changed(name.Text)
			}
		}
	}
	return nil
}

// drain is poll for every change made before the call. A server broadcasts at the end
// of a turn of its loop, and so after its answer to a PING in the same turn.
func (f *feed) drain(changed func(name string)) error {
	if err := f.poll(changed); err != nil {
		return err
	}
	return f.poll(changed)
}
