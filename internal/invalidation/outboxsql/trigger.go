package outboxsql

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/event"
)

// MaxValue is the longest value, in bytes of JSON, that a trigger carries unasked. A
// row holds about 450 long values at most, which then stay within event.MaxData.
const MaxValue = 2000

// A Trigger emits an event for each row that a write to Table changes.
type Trigger struct {
	Table, Outbox Name
	Event         string   // by default TABLE.changed
	Columns       []string // by default all whose values are within MaxValue
}

// One DO statement takes effect whole or not at all. Its first line finds a
// misspelled column now, rather than at the app's next write. Partitions
// get the row trigger from their parent, and other children need their own.
const triggerSQL = `
DECLARE
  watched regclass;
BEGIN
PERFORM %[1]s FROM %[2]s AS t, %[3]s LIMIT 0;
CREATE OR REPLACE FUNCTION %[4]s() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS %[5]s;
FOR watched IN
  WITH RECURSIVE family(member) AS (
    SELECT %[8]s::regclass::oid
    UNION SELECT inhrelid FROM family, pg_inherits, pg_class WHERE inhparent = member AND pg_class.oid = inhrelid AND NOT relispartition
  ) SELECT member FROM family
LOOP
  EXECUTE format('CREATE OR REPLACE TRIGGER %%I AFTER INSERT OR UPDATE OR DELETE ON %%s FOR EACH ROW EXECUTE FUNCTION %%s()',
    %[6]s, watched, %[9]s);
  EXECUTE format('CREATE OR REPLACE TRIGGER %%I BEFORE TRUNCATE ON %%s FOR EACH STATEMENT EXECUTE FUNCTION %%s()',
    %[7]s, watched, %[9]s);
END LOOP;
END
`

// These give the fields _schema and _table: in a row's trigger, and for a row t that a truncate reads.
const (
	triggerOriginSQL = `SELECT TG_TABLE_SCHEMA AS _schema, TG_TABLE_NAME AS _table`
	rowOriginSQL     = `SELECT nspname AS _schema, relname AS _table FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace WHERE c.oid = t.tableoid`
)

// Rows are compared as text, since 1.0 and 1.00 make different keys.
const functionSQL = `
DECLARE
  event_type CONSTANT text := %[1]s;
  old_data text;
  new_data text;
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    IF row_security_active(TG_RELID) THEN
      RAISE EXCEPTION 'row security hides rows of %%, whose cached data would stay', TG_RELID::regclass
        USING HINT = 'Use DELETE, or truncate as a role that bypasses row security.';
    END IF;
    EXECUTE %[2]s || (SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END FROM pg_class WHERE oid = TG_RELID)
      || TG_RELID::regclass || ' AS t' USING event_type;
    RETURN NULL;
  END IF;
  IF TG_OP <> 'INSERT' THEN
    old_data := %[3]s;
    %[5]s VALUES (%[6]d, event_type, old_data::json);
  END IF;
  IF TG_OP <> 'DELETE' THEN
    new_data := %[4]s;
    IF new_data IS DISTINCT FROM old_data THEN
      %[5]s VALUES (%[6]d, event_type, new_data::json);
    END IF;
  END IF;
  RETURN NULL;
END
`

// A json column may hold \u0000 or half a surrogate pair. json_each refuses those,
// which would fail the app's write, so they are dropped first.
const shortColumnsSQL = `(SELECT json_object_agg(key, value) FROM (
      SELECT key, value FROM json_each(regexp_replace(row_to_json(%s.*)::text, $re$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$re$, $re$\1$re$, 'gi')::json)
      WHERE octet_length(value::text) <= %d
      UNION ALL SELECT key, value FROM (%s) AS origin, json_each(row_to_json(origin.*))) AS carried)`

// SQL returns the statement that creates the trigger, or replaces the one that the
// same table has for the same outbox.
func (t Trigger) SQL() (string, error) {
	eventType := cmp.Or(t.Event, t.Table.Table+".changed")
	if len(eventType) > event.MaxType || !IsText(eventType) || eventType == event.Direct {
		return "", fmt.Errorf("an event's type is 1 to %d bytes of text, other than %s", event.MaxType, event.Direct)
	}
	if t.Table.Table == t.Outbox.Table {
		return "", errors.New("the table has the outbox's own name, and events would emit events")
	}
	for _, column := range t.Columns {
		if !validName(column) {
			return "", errors.New("a column's name is 1 to 63 bytes of text")
		}
	}
	insert := "INSERT INTO " + t.Outbox.SQL() + " (version, type, data)"
	truncate := fmt.Sprintf("%s SELECT %d, $1, %s FROM ", insert, Version, t.data("t", rowOriginSQL))
	function := fmt.Sprintf(functionSQL, dollarQuoted("type", eventType), dollarQuoted("all", truncate), t.data("OLD", triggerOriginSQL), t.data("NEW", triggerOriginSQL), insert, Version)
	emit := Name{t.Table.Schema, derived(owner(t.Outbox), t.Table.Table)}.SQL()
	body := fmt.Sprintf(triggerSQL, cmp.Or(t.fields("t"), "1"), t.Table.SQL(), t.Outbox.SQL()+" AS outbox", emit, dollarQuoted("emit", function),
		dollarQuoted("name", RowTrigger(t.Outbox)), dollarQuoted("name", derived(owner(t.Outbox), "truncate")),
		dollarQuoted("name", t.Table.SQL()), dollarQuoted("name", emit))
	return "-- Emits an event for the old and the new row of each write.\nDO " + dollarQuoted("sublet", body) + ";\n", nil
}

// RowTrigger returns the name of the trigger by which a table's rows reach an outbox.
func RowTrigger(outbox Name) string { return derived(owner(outbox), "rows") }

func owner(outbox Name) string {
	if outbox.Schema == "" {
		return outbox.Table
	}
	return outbox.Schema + "." + outbox.Table
}

// data returns an expression for the event's data, given the name of a row and a query for its origin.
func (t Trigger) data(row, origin string) string {
	if len(t.Columns) == 0 {
		return fmt.Sprintf(shortColumnsSQL, row, MaxValue, origin)
	}
	return "(SELECT row_to_json(carried.*) FROM (SELECT " + t.fields(row) + ", origin.* FROM (" + origin + ") AS origin) AS carried)"
}

func (t Trigger) fields(row string) string {
	fields := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		fields[i] = row + "." + Identifier(column)
	}
	return strings.Join(fields, ", ")
}
