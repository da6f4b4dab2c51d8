package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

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
	batch.Queue("COMMIT")
	if err := send(ctx, o.watcher, batch); err != nil {
		hangUp(o.watcher)
		o.watcher = nil
		return source.Backlog{}, o.explain(err)
	}
	if backlog.Events > 0 {
		backlog.Oldest = max(seconds(age), time.Millisecond)
	}
	return backlog, nil
}
