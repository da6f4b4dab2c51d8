package outboxsql

import "fmt"

const (
	// DefaultTable is the outbox unless another is named.
	DefaultTable = "sublet_outbox"
	// Version is the format of the rows that this build writes and reads.
	Version = 1
)

// The data is json, not jsonb, which would respell numbers and refuse \u0000. Its
// size is stored so that a worker can bound a batch without reading the data.
// Vacuum runs by a count of rows, since all of them die, and does not truncate the
// file, which would lock writers out.
const tableSQL = `-- The outbox. Workers delete each row once they have applied it.
CREATE TABLE IF NOT EXISTS %[1]s (
  id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  version    smallint NOT NULL DEFAULT %[2]d,
  type       text NOT NULL,
  data       json NOT NULL,
  size       integer GENERATED ALWAYS AS (octet_length(data::text)) STORED,
  created_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

-- Wakes the workers at commit. They also poll.
CREATE OR REPLACE FUNCTION %[3]s() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify(TG_TABLE_NAME, '');
  RETURN NULL;
END
$$;
CREATE OR REPLACE TRIGGER sublet_wake AFTER INSERT ON %[1]s
  FOR EACH STATEMENT EXECUTE FUNCTION %[3]s();
`

// Table returns the statements that create an outbox. They may be run again. An
// insert notifies the channel that has the table's name, without its schema.
func Table(outbox Name) string {
	return fmt.Sprintf(tableSQL, outbox.SQL(), Version, Name{outbox.Schema, derived("sublet_wake", outbox.Table)}.SQL())
}

// UndefinedTable is the SQLSTATE of a missing table.
const UndefinedTable = "42P01"

// Remedy says what to do about a missing outbox.
func Remedy(outbox Name) string {
	if outbox == (Name{Table: DefaultTable}) {
		return "create the table with the output of `sublet outbox sql`"
	}
	return "create the table with the output of `sublet outbox sql --outbox NAME`"
}
