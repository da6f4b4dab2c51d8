// Package source is what the invalidation worker needs of a broker. Each kind of
// broker has a package below this one, and all pass the suite in sourcetest. None
// knows what an event means.
package source

import (
	"context"
	"log/slog"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
)

// ReclaimAfter is how long events stay with a worker that has died or frozen,
// before others may take them.
const ReclaimAfter = 5 * time.Second

// MaxApplying is how many calls of apply a source may have under way.
const MaxApplying = 2

// An Event is one delivery. A source sets Type and Data if they are all that was sent, and
// otherwise Raw, from which the package format works them out.
type Event struct {
	ID   string // the broker's name for it
	Type string
	// Data may be cut to its first event.MaxData bytes, if Flaw says that it was.
	Data []byte
	Raw  *Message
	// Published is by this process's clock, as nearly as the source can tell.
	Published time.Time
	// Flaw, if set, is why the event could not be read.
	Flaw string
	// Advice, if set, is what to do should the rules fail on the event.
	Advice string
}

// A Backlog is the events that no worker has finished, whether or not one holds them.
type Backlog struct {
	Events int64
	Oldest time.Duration // the age of the first, or 0
}

// A Source gives each event to at least one of the workers that consume it.
type Source interface {
	// Consume gives batches to apply, up to MaxApplying at a time, until ctx ends or anything
	// fails. No call of apply outlasts it. It always returns an error, which holds no secret.
	// A batch is acknowledged only after apply has returned nil, and is otherwise delivered
	// again. Events that were published before any worker ran are delivered too.
	// However the broker fails, Consume returns in bounded time.
	Consume(ctx context.Context, apply func([]Event) error) error
	// Backlog may be called while Consume runs or is stuck, from one other goroutine.
	Backlog(ctx context.Context) (Backlog, error)
	// Close comes after the last call of the other methods.
	Close()
}

// A Spec is a source's configuration. Specs that are deeply equal are the same source.
type Spec interface {
	// Kind is the source's field in the configuration, such as stream.
	Kind() string
	// Open does no I/O: a broker that is down must not keep a gateway from starting.
	Open(env Env) Source
}

// An Env is what a source is told of its worker.
type Env struct {
	App    keyspace.Name
	Worker string // a name that no other worker has, of letters, digits and -
	Redis  operator.Opener
	Logger *slog.Logger
}
