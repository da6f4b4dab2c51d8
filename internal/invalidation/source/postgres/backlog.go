package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// Past maxCounted rows the backlog is reckoned from the ids, which rollbacks use up too.
const maxCounted = 10_000

const backlogSQL = `SELECT counted + CASE WHEN counted = %[2]d THEN (SELECT max(id) FROM %[1]s) - last ELSE 0 END, %[3]s
FROM (SELECT count(*) AS counted, max(id) AS last, min(created_at) AS oldest
      FROM (SELECT id, created_at FROM %[1]s ORDER BY id LIMIT %[2]d) AS head) AS summary`

func (o *outbox) Backlog(ctx context.Context) (backlog source.Backlog, err error) {
	if o.watcher == nil {
		if o.watcher, err = o.connect(ctx, func() {}); err != nil {
			return backlog, o.explain(err)
		}
	}
	var age float64
	batch := begin()
	batch.Queue(fmt.Sprintf(backlogSQL, o.Table.SQL(), maxCounted, ageSQL("oldest"))).QueryRow(func(row pgx.Row) error {
		return row.Scan(&backlog.Events, &age)
	})
	o.checkChildren(batch)
	batch.Queue("COMMIT")
	if err := send(ctx, o.watcher, batch); err != nil {
		hangUp(o.watcher)
		o.watcher = nil
		return source.Backlog{}, o.explain(err)
	}
	if backlog.Events > 0 {
		backlog.Oldest = max(seconds(age), time.Millisecond)
	}
	return backlog, o.unwatched
}

// A table does not inherit triggers, unless it is a partition.
const childSQL = `SELECT inhrelid::regclass::text, inhparent::regclass::text
FROM pg_trigger AS t JOIN pg_inherits ON inhparent = t.tgrelid
WHERE t.tgname IN ($1, $2) AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = inhrelid AND tgname = t.tgname) LIMIT 1`

const checkChildrenEvery = 10 * time.Second

// checkChildren looks, now and then, for a table that inherits from a watched one and emits no events.
func (o *outbox) checkChildren(batch *pgx.Batch) {
	if time.Since(o.checkedAt) < checkChildrenEvery {
		return
	}
	bare := outboxsql.Name{Table: o.Table.Table}
	batch.Queue(childSQL, outboxsql.RowTrigger(o.Table), outboxsql.RowTrigger(bare)).Query(func(rows pgx.Rows) error {
		var child, parent string
		var found error
		_, err := pgx.ForEachRow(rows, []any{&child, &parent}, func() error {
			found = fmt.Errorf("the table %s inherits from %s, and emits no events: run the output of `sublet outbox sql` for the parent again", child, parent)
			return nil
		})
		if err == nil {
			o.noteUnwatched(found)
		}
		return err
	})
}

func (o *outbox) noteUnwatched(found error) {
	if found != nil && o.unwatched == nil {
		o.logger.Warn("changes are being missed", "error", found)
	}
	o.unwatched, o.checkedAt = found, time.Now()
}
