package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
)

const (
	// How often an idle worker looks, with and without LISTEN.
	pollListening = 250 * time.Millisecond
	pollDeaf      = 50 * time.Millisecond

	// A sweep, which is a look from the table's start, passes over every deleted row
	// that vacuum has not removed, and one long transaction anywhere in the database
	// keeps them all. So after a slow sweep, a worker looks only past the last row that
	// it took, for sweepRest times as long. Late commits wait for the next sweep.
	cheapSweep   = 2 * time.Millisecond
	sweepRest    = 8
	maxSweepRest = source.ReclaimAfter / 2
)

// A consumer is one connection's share of a call of Consume.
type consumer struct {
	*outbox

	conn    *pgx.Conn
	poll    time.Duration
	woken   bool // by a notification, since the last look began
	last    int64
	sweepAt time.Time
}

// errLapsed is no failure of the source: see settle.
var errLapsed = errors.New("the transaction lapsed")

func (o *outbox) Consume(ctx context.Context, apply func([]source.Event) error) error {
	for {
		if err := (&consumer{outbox: o, poll: pollDeaf}).run(ctx, apply); !errors.Is(err, errLapsed) {
			return err
		}
	}
}

func (c *consumer) run(ctx context.Context, apply func([]source.Event) error) (err error) {
	if c.conn, err = c.connect(ctx, func() { c.woken = true }); err != nil {
		return c.explain(err)
	}
	defer hangUp(c.conn)
	c.listen(ctx)
	if err := c.settle(ctx); err != nil {
		return c.explain(err)
	}
	for {
		h, swept, err := c.look(ctx)
		if err != nil {
			return c.explain(err)
		}
		began := time.Now()
		if len(h.events) > 0 {
			if err := apply(h.events); err != nil {
				return err
			}
		}
		if err := c.exec(ctx, "COMMIT"); err != nil {
			// The server's clock started a little before this one.
			c.applied = h.ids
			if time.Since(began) > source.ReclaimAfter/2 {
				return errLapsed
			}
			return c.explain(err)
		}
		if !h.full() {
			if err := c.wait(ctx, swept); err != nil {
				return c.explain(err)
			}
		}
	}
}

// listen subscribes if it can. A pooler, which gives itself away by a process id of
// its own making, would take the command and hand the notifications to other clients.
func (c *consumer) listen(ctx context.Context) {
	var pid uint32
	batch := &pgx.Batch{}
	batch.Queue("SELECT pg_backend_pid()").QueryRow(func(row pgx.Row) error { return row.Scan(&pid) })
	if send(ctx, c.conn, batch) != nil || pid != c.conn.PgConn().PID() {
		return
	}
	// A frozen listener must be cut off, or the server's queue of notifications would fill.
	if c.exec(ctx, fmt.Sprintf("SET tcp_user_timeout = '%v'; LISTEN %s", source.ReclaimAfter, outboxsql.Identifier(c.Table.Table))) == nil {
		c.poll = pollListening
	}
}

func (c *consumer) exec(ctx context.Context, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.conn.PgConn().Exec(ctx, sql).Close()
}

// look takes a batch, by a sweep if one is due.
func (c *consumer) look(ctx context.Context) (h rowBatch, swept bool, err error) {
	began, from := time.Now(), c.last
	swept = !began.Before(c.sweepAt)
	if swept {
		from = math.MinInt64
	}
	c.woken = false
	h, err = c.take(ctx, from)
	if swept {
		c.sweepAt = time.Now().Add(min(sweepRest*(time.Since(began)-cheapSweep), maxSweepRest))
	}
	if h.full() || h.last > c.last {
		c.last = h.last
	}
	return h, swept, err
}

// wait returns when it is time to look again.
func (c *consumer) wait(ctx context.Context, swept bool) error {
	if c.woken {
		return nil
	}
	pause := c.poll
	if !swept { // The last notification may have been for a row that only a sweep finds.
		pause = min(pause, time.Until(c.sweepAt))
	}
	bounded, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	if err := c.conn.PgConn().WaitForNotification(bounded); err != nil && bounded.Err() == nil {
		return err
	}
	return ctx.Err()
}
