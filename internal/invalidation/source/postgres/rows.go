package postgres

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// A batch ends at maxBatch rows, or with the row that brings it to batchBytes.
const (
	maxBatch   = 1024
	batchBytes = 1 << 20
)

// stampSQL tells apart two rows that have had the same id, which a failover or a
// restarted sequence can cause.
const stampSQL = "extract(epoch FROM created_at)::text"

// A rowID names a row outside the transaction that took it.
type rowID struct {
	id    int64
	stamp string
}

const takeSQL = `WITH held AS (
  SELECT id, size FROM %[1]s WHERE id >= $1 ORDER BY id LIMIT %[2]d FOR UPDATE SKIP LOCKED
), placed AS (
  SELECT id, sum(size) OVER (ORDER BY id) - size AS start FROM held
)
DELETE FROM %[1]s WHERE id = ANY (ARRAY(SELECT id FROM placed WHERE start < %[3]d))
RETURNING id, %[4]s, %[5]s, version, %[6]s, %[7]s`

// cutSQL is a column's text, up to one byte past limit. It is sent as bytes because
// a SQL_ASCII database may hold some that are not UTF-8, which would fail the batch.
func cutSQL(column string, limit int) string {
	const encoding = "CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END"
	return fmt.Sprintf("substr(convert_to(left(%s::text, %d), %s), 1, %[2]d)", column, limit+1, encoding)
}

// A rowBatch is the rows that one transaction has taken.
type rowBatch struct {
	events []source.Event
	ids    []rowID
	bytes  int
	last   int64 // the highest id
}

func (h *rowBatch) full() bool { return len(h.events) == maxBatch || h.bytes >= batchBytes }

// take opens a transaction, and deletes in it the first free rows from an id on.
func (c *consumer) take(ctx context.Context, from int64) (h rowBatch, err error) {
	batch := begin()
	batch.Queue(fmt.Sprintf(takeSQL, c.Table.SQL(), maxBatch, batchBytes, stampSQL, ageSQL("created_at"),
		cutSQL("type", event.MaxType), cutSQL("data", event.MaxData)), from).Query(h.read)
	err = send(ctx, c.conn, batch)
	return h, err
}

func (h *rowBatch) read(rows pgx.Rows) error {
	now := time.Now()
	for rows.Next() {
		var r rowID
		var age float64
		var version int
		var eventType, data []byte
		if err := rows.Scan(&r.id, &r.stamp, &age, &version, &eventType, &data); err != nil {
			return err
		}
		e := source.Event{ID: strconv.FormatInt(r.id, 10), Type: string(eventType), Data: data, Published: now.Add(-seconds(age))}
		switch {
		case version != outboxsql.Version:
			e.Flaw = fmt.Sprintf("its row is of version %d, and this sublet reads only version %d", version, outboxsql.Version)
		case len(data) > event.MaxData:
			e.Flaw = fmt.Sprintf("its data is larger than %d bytes", event.MaxData)
		case len(eventType) > event.MaxType:
			e.Flaw = fmt.Sprintf("its type is longer than %d bytes", event.MaxType)
		}
		e.Data = data[:min(len(data), event.MaxData)]
		h.events = append(h.events, e)
		h.ids = append(h.ids, r)
		h.bytes += len(data)
		h.last = max(h.last, r.id)
	}
	return rows.Err()
}

const settleSQL = `DELETE FROM %[1]s WHERE id = ANY (ARRAY(
  SELECT id FROM %[1]s WHERE id = ANY ($1::bigint[]) AND %[2]s = ($2::text[])[array_position($1::bigint[], id)] ORDER BY id FOR UPDATE
))`

// settle deletes rows that were applied in a transaction that did not commit. That
// is what lets a batch take longer than ReclaimAfter, and still finish:
//
//  1. A takes a batch. Its transaction lapses while it applies, as a frozen worker's would.
//  2. B takes the same rows, and is as slow.
//  3. A finishes, and waits here for B's locks.
//  4. B's transaction lapses. A deletes the rows, and nobody takes them a third time.
func (c *consumer) settle(ctx context.Context) error {
	if len(c.applied) == 0 {
		return nil
	}
	ids, stamps := make([]int64, len(c.applied)), make([]string, len(c.applied))
	for i, r := range c.applied {
		ids[i] = r.id
		stamps[i] = r.stamp
	}
	batch := begin()
	batch.Queue(fmt.Sprintf(settleSQL, c.Table.SQL(), stampSQL), ids, stamps)
	batch.Queue("COMMIT")
	// If this fails the rows are only applied again, whereas insisting could hold up all others.
	c.applied = nil
	return send(ctx, c.conn, batch)
}
