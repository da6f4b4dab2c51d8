package slowlog

import (
	"strconv"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestLogsAreBounded(t *testing.T) {
	t.Parallel()
	logs := New(t.Context(), nil, func(keyspace.Name) string { return "main" })
	note := func(app, tenant string) keyspace.Name {
		name := keyspace.Name{Env: "prod", App: app, Tenant: tenant}
		logs.Note(name, &Entry{Args: [][]byte{[]byte("SORT"), []byte("list")}}, time.Second)
		return name
	}
	wantLen := func(name keyspace.Name, want int) {
		t.Helper()
		if got := logs.local(name, Request{}).Len; got != want {
			t.Errorf("%s has %d entries, want %d", name, got, want)
		}
	}
	app, neighbour, quiet := note("billing", ""), note("shop", "acme"), note("billing", "quiet")
	var noisy, last keyspace.Name
	for range 100_000 {
		noisy = note("billing", "noisy")
	}
	wantLen(noisy, MaxLen)
	wantLen(quiet, 1)

	for i := range 100_000 {
		last = note("billing", strconv.Itoa(i))
	}
	if kept := logs.apps[app]; kept.bytes > maxTenantBytes || len(kept.tenants) > maxTenantBytes/entryOverhead {
		t.Errorf("%d tenants' logs take %d bytes", len(kept.tenants), kept.bytes)
	}
	wantLen(quiet, 0)
	wantLen(last, 1)
	wantLen(app, 1)
	wantLen(neighbour, 1)
}
