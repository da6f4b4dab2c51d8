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
// misspelled column now, rather than at the app's next write.
const triggerSQL = `
BEGIN
PERFORM %[1]s FROM %[2]s AS t, %[3]s LIMIT 0;
CREATE OR REPLACE FUNCTION %[4]s() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS %[5]s;
CREATE OR REPLACE TRIGGER %[6]s AFTER INSERT OR UPDATE OR DELETE ON %[2]s
  FOR EACH ROW EXECUTE FUNCTION %[4]s();
CREATE OR REPLACE TRIGGER %[7]s BEFORE TRUNCATE ON %[2]s
  FOR EACH STATEMENT EXECUTE FUNCTION %[4]s();
END
`

// Rows are compared as text, since 1.0 and 1.00 make different keys.
const functionSQL = `
DECLARE
  event_type CONSTANT text := %[1]s;
  old_data text;
  new_data text;
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    EXECUTE %[2]s || TG_RELID::regclass || ' AS t' USING event_type;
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
const shortColumnsSQL = `(SELECT coalesce(json_object_agg(key, value), '{}')
      FROM json_each(regexp_replace(row_to_json(%s.*)::text, $re$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$re$, $re$\1$re$, 'gi')::json)
      WHERE octet_length(value::text) <= %d)`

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
	truncate := fmt.Sprintf("%s SELECT %d, $1, %s FROM ", insert, Version, t.data("t"))
	function := fmt.Sprintf(functionSQL, dollarQuoted("type", eventType), dollarQuoted("all", truncate), t.data("OLD"), t.data("NEW"), insert, Version)
	owner := t.Outbox.Table
	if t.Outbox.Schema != "" {
		owner = t.Outbox.Schema + "." + owner
	}
	body := fmt.Sprintf(triggerSQL, cmp.Or(t.fields("t"), "1"), t.Table.SQL(), t.Outbox.SQL()+" AS outbox",
		Name{t.Table.Schema, derived(owner, t.Table.Table)}.SQL(), dollarQuoted("emit", function),
		Identifier(derived(owner, "rows")), Identifier(derived(owner, "truncate")))
	return "-- Emits an event for the old and the new row of each write.\nDO " + dollarQuoted("sublet", body) + ";\n", nil
}

// data returns an expression for the event's data, given the name of a row.
func (t Trigger) data(row string) string {
	if len(t.Columns) == 0 {
		return fmt.Sprintf(shortColumnsSQL, row, MaxValue)
	}
	return "(SELECT row_to_json(carried.*) FROM (SELECT " + t.fields(row) + ") AS carried)"
}

func (t Trigger) fields(row string) string {
	fields := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		fields[i] = row + "." + Identifier(column)
	}
	return strings.Join(fields, ", ")
}
