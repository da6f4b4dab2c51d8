// Package inbox puts events on an app's stream for those who cannot reach Redis. It knows nothing of HTTP.
package inbox

import (
	"cmp"
	"context"
	"errors"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
)

// No limit of the app's holds for an operator's connection, so the stream has its own.
const (
	maxBytes  = 64 << 20
	maxEvents = 100_000
)

// ErrFull means that nothing was published, since too much waits already.
var ErrFull = errors.New("too many events wait on the app's stream: check that a worker runs, and send these again")

// An Inbox is where one app's posted events go.
type Inbox struct {
	App    keyspace.Name
	Tokens []string
	Stream string // empty if the app has none
	Memory int64  // the app's limit, or 0
}

// Publish returns once the events are on the stream. With an error, some may be.
func (b Inbox) Publish(ctx context.Context, open operator.Opener, events []source.Event) error {
	conn, err := open(ctx, b.App)
	if err != nil {
		return err
	}
	defer conn.Close()
	waiting, err := conn.Call("XLEN", b.Stream)
	if err != nil {
		return err
	}
	if waiting.Int() > 0 {
		size, _ := conn.Call("MEMORY", "USAGE", b.Stream) // Some hosts refuse it, which leaves the count.
		if waiting.Int() >= maxEvents || int64(size.Int()) >= min(cmp.Or(b.Memory, maxBytes), maxBytes) {
			return ErrFull
		}
	}
	var batch client.Batch
	for _, e := range events {
		batch.Add(b.Stream, nil, "XADD", b.Stream, "*", "type", e.Type, "data", string(e.Data))
	}
	return batch.Run(conn)
}
