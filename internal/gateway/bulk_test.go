//go:build !race

package gateway_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestBulkWorkGrowsInLineWithTheRequest(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) { s.Driver = eventloop.Portable })
	a, pusher := w.login("prod.auth"), w.login("prod.auth")
	manyLarge := commands("EXISTS" + strings.Repeat(" "+strings.Repeat("k", 128<<10), 200))
	if got := allocatedBy(func() { a.Write(manyLarge); a.Expect(":0") }); got > 20*len(manyLarge) {
		t.Errorf("a request of %d MiB allocated %d MiB", len(manyLarge)>>20, got>>20)
	}

	// A request that waits for a long reply is not parsed again for each part of it.
	w.direct.Want("SETRANGE prod:auth:big 16000000 x", ":16000001")
	a.Write(commands("BLPOP q 0", "GET big", "EXISTS"+strings.Repeat(" k", 250_000)))
	w.awaitBlocked(1)
	if got := allocatedBy(func() {
		pusher.Want("RPUSH q x", ":1")
		a.Receive()
		a.Receive()
		a.Expect(":0")
	}); got > 500<<20 {
		t.Errorf("it allocated %d MiB", got>>20)
	}
}

func TestBulkAClientThatNeverReadsCostsLittle(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	a, b := w.login("prod.auth"), w.login("prod.shop")
	a.Send("SET", "big", strings.Repeat("x", 1<<20))
	a.Expect("+OK")
	for range 200 { // Small replies open the window as far as it goes.
		a.Want("PING", "+PONG")
	}
	a.Write(strings.Repeat(commands("GET big"), 3000))
	for range 200 {
		b.Want("INCR n", ":...")
	}
	if heap, backend := liveHeap(), number(w.direct, "used_memory_peak"); heap > 200<<20 || backend > 200<<20 {
		t.Fatalf("the gateway holds %d MiB, and the backend held %d MiB", heap>>20, backend>>20)
	}
	for range 300 { // It has only been made to wait.
		if got := a.Receive(); len(got.Text) != 1<<20 {
			t.Fatalf("got %.50s", got)
		}
	}
}

func TestBulkTheScriptsOfATransactionAreBounded(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	a := w.login("prod.auth")
	large := "--" + strings.Repeat("x", 3<<20)
	a.Write(commands("MULTI") + strings.Repeat(commands("EVALSHA "+digestOf(large)+" 0"), 100))
	for range 101 {
		a.Expect("+...")
	}
	load(w.login("prod.auth"), large)
	a.Want("EXEC", "-EXECABORT Transaction discarded because of: the scripts of one transaction may total at most 256 MiB")
}
