package format

import (
	"cmp"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/source"
)

var errNotMaxwell = errors.New("it is not a row of Maxwell's, which has database, table, type and data: check the source's `format`")

func (d *decoder) maxwell(m *source.Message) error {
	if isEmpty(m) {
		return errNoChange
	}
	_, value := content(m)
	message, err := Maxwell.parse(value)
	if err != nil {
		return err
	}
	t := table{schema: message.Get("database").Str, name: message.Get("table").Str}
	kind, row := message.Get("type").Str, message.Get("data")
	switch {
	case kind == "heartbeat":
		return errNoChange
	case t.schema == "":
		return errNotMaxwell
	case kind == "table-drop":
		d.truncated(t)
		return nil
	case kind == "bootstrap-start", kind == "bootstrap-complete", strings.HasPrefix(kind, "table-"), strings.HasPrefix(kind, "database-"):
		return errNoChange
	case t.name == "" || !row.IsObject():
		return errNotMaxwell
	}
	var before []byte
	if old := message.Get("old"); old.IsObject() { // It has only the columns that changed.
		changes := old.Map()
		before = t.data(row, func(column string, value gjson.Result) string {
			was := changes[column].Raw
			delete(changes, column)
			return cmp.Or(was, value.Raw)
		})
		before = withRest(before, old, changes)
	}
	d.changed(t, before, t.data(row, func(_ string, value gjson.Result) string { return value.Raw }), "")
	return nil
}

// withRest adds the old values of columns that the new row lacks, as it does null ones with output_nulls=false.
func withRest(data []byte, old gjson.Result, rest map[string]gjson.Result) []byte {
	o := object(data[:len(data)-1])
	old.ForEach(func(column, value gjson.Result) bool {
		if rest[column.Str].Exists() {
			o.add(column.Raw, value.Raw)
		}
		return true
	})
	return o.close()
}
