package routing_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// transact queues commands that are parted by semicolons, and returns the first that does not fit.
func transact(table *routing.Table, lines string) (tx routing.Transaction, misfit string) {
	for line := range strings.SplitSeq(lines, "; ") {
		r := parse(line)
		to, tenant, _ := table.Route(r, routing.Options{Queued: true})
		if !table.Join(&tx, r, to, tenant) {
			return tx, line
		}
	}
	table.Finish(&tx)
	return tx, ""
}

func TestTransaction(t *testing.T) {
	spread, tenants := newTable(clustered(keyspace.Plain)), newTable(clustered(keyspace.PinnedTenants))
	moved := newTable(lone(), lone())
	for _, tc := range []struct {
		table *routing.Table
		lines string
		want  string // where it goes, or the command that does not fit
	}{
		{spread, "TIME", "home shop"},
		{spread, "TIME; GET {a}x; TIME; GET {a}y", "home a"},
		{spread, "EVAL s 0; GET {b}x", "home b"},
		{spread, "PUBLISH c m; GET {a}x", "home a"},
		{spread, "GET {a}x; GET {b}x", "GET {b}x"},
		{spread, "PUBLISH c m; GET {a}x; GET {b}x", "GET {b}x"},
		{tenants, "GET t:a:x; EVAL s 0; GET t:a:y", "home a"},
		{tenants, "GET t:a:x; GET t:b:x", "GET t:b:x"},
		{tenants, "GET t:a:x; GET k", "GET k"},
		{moved, "GET t:a:x; GET k", "home"},
		{moved, "TIME; GET t:far:x; TIME; PUBLISH t:far:c m", "far"},
		{moved, "GET t:far:x; GET k", "GET k"},
		{moved, "GET t:far:x; PUBLISH c m", "PUBLISH c m"},
		{moved, "PUBLISH c m; GET t:far:x", "GET t:far:x"},
	} {
		tx, got := transact(tc.table, tc.lines)
		if got == "" {
			got = where(tc.table, tx.Route)
			if tx.Traits&upstream.Transaction == 0 || (tx.Traits&upstream.Script != 0) != strings.Contains(tc.lines, "EVAL") {
				t.Errorf("%s: the traits are %b", tc.lines, tx.Traits)
			}
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.lines, got, tc.want)
		}
	}
}

func TestScriptWithNoKeysFollowsItsTransaction(t *testing.T) {
	tenants, moved := newTable(clustered(keyspace.PinnedTenants)), newTable(lone(), lone())
	for _, tc := range []struct {
		table               *routing.Table
		first, line, tenant string
	}{
		{tenants, "GET t:a:k", "EVAL s 0", "a"},
		{tenants, "GET t:a:k", "TIME", ""},
		{tenants, "GET k", "EVAL s 0", ""},
		{moved, "GET t:far:k", "EVAL s 0", "far"},
	} {
		tx, _ := transact(tc.table, tc.first+"; "+tc.line)
		r := parse(tc.line)
		to, tenant, _ := tc.table.Route(r, routing.Options{Queued: true})
		tenant = tc.table.Follow(&tx, r, &to, tenant)
		if string(tenant) != tc.tenant || to.Slot != tx.Slot || to.At.Pools != tx.Pools {
			t.Errorf("%s after %s: tenant %q, slot %d, and the transaction's is %d", tc.line, tc.first, tenant, to.Slot, tx.Slot)
		}
	}
}
