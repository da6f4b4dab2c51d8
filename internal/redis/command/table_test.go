package command

import (
	"bytes"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestEveryServerCommandIsClassed(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		rows := serverRows(t, f)
		if len(rows) < 300 {
			t.Fatalf("read only %d commands", len(rows))
		}
		dialect := Builtin().Dialect(rows)
		for _, row := range rows {
			switch spec := Builtin().Named(row.Name); {
			case spec == nil:
				t.Errorf("%s is not in the table: run make generate, and check its class", row.Name)
			case spec.Reason == unclassed:
				t.Errorf("%s has no class: name it in the overlay", row.Name)
			case dialect.Foreign(spec):
				t.Errorf("%s has keys at %q, and the table says %q", row.Name, row.Layout, spec.layout)
			}
		}
	})
}

func TestLookup(t *testing.T) {
	for line, want := range map[string]string{
		"GeT k":             "get",
		"xgroup CREATE s g": "xgroup|create",
		"xgroup nonesuch":   "xgroup",
		"xgroup":            "xgroup",
		"xgroup|create s g": "",
		"get\x00x k":        "",
		"\u212Aeys *":       "", // The Kelvin sign folds to k in Unicode, but not in Redis.
	} {
		got := ""
		if spec := Builtin().Lookup(bytes.Fields([]byte(line))); spec != nil {
			got = spec.Name
		}
		if got != want {
			t.Errorf("Lookup(%q) = %q, want %q", line, got, want)
		}
	}
}

func TestDialectDistrustsMovedKeys(t *testing.T) {
	table := Builtin()
	dialect := table.Dialect([]Row{{Name: "get", Arity: -2, Layout: "1:1:1 ?"}, {Name: "set", Arity: -3, Layout: "1:1:1"}})
	if !dialect.Foreign(table.Named("get")) || dialect.Foreign(table.Named("set")) {
		t.Error("only GET has gained a key")
	}
	if dialect.Knows(table.Named("hset")) || !dialect.Knows(table.Named("config|get")) {
		t.Error("a data command needs the backend, and a local one does not")
	}
}
