//go:build frameworks

package frameworks

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestLaravelRememberIsShielded(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		w.app.usePasswordOnly()
		w.tenant.usePasswordOnly()
		w.checkShield(artisan, "laravel_database_laravel_cache:invoice:*", "laravel_database_")
	})
}

func TestDjangoGetOrSetIsShielded(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		w.checkShield("/usr/bin/python3 django/app.py ", ":1:invoice:*", "") // Debian's Python, whichever is first on PATH
	})
}

// checkShield drives an app whose "remember" prints a cached value, and whose
// "forget" deletes it. Its loader reads the key "row", counts itself in "loads",
// and waits for an element in "gate", all behind prefix.
func (w *world) checkShield(app, match, prefix string) {
	w.gateway.Reload(func(s *gatewaytest.Setup) {
		for _, a := range s.Apps {
			a.Shield = []shield.Rule{{Match: match, MaxWait: shield.LongestMaxWait}}
		}
	})
	db := database{w, prefix, []*redistest.Client{w.gateway.Login(w.t, w.app.login), w.gateway.Login(w.t, w.tenant.login)}}

	// Four processes miss at once, and one of them loads.
	db.write("first")
	var readers []pair
	for range 4 {
		readers = append(readers, w.start(app+"remember"))
	}
	db.awaitLoads(1)
	db.awaitWaiters(len(readers) - 1)
	db.finishLoad()
	for _, reader := range readers {
		reader.want("first of COPY")
	}
	db.wantLoads(1)

	// A delete overtakes a load, whose value only its own caller may see.
	w.start(app + "forget").want()
	overtaken := w.start(app + "remember")
	db.awaitLoads(2)
	db.write("second")
	w.start(app + "forget").want()
	db.finishLoad()
	overtaken.want("first of COPY")

	// The next reader loads again, and what it loads is cached.
	db.finishLoad()
	w.start(app + "remember").want("second of COPY")
	w.start(app + "remember").want("second of COPY")
	db.wantLoads(3)
}

// A database is what the loaders of both copies read.
type database struct {
	*world

	prefix  string
	clients []*redistest.Client // of each copy
}

func (db database) write(value string) {
	for i, c := range db.copies() {
		db.clients[i].Send("SET", db.prefix+"row", value+" of "+c.login)
		db.clients[i].Expect("+OK")
	}
}

func (db database) finishLoad() {
	for _, c := range db.clients {
		c.Want("RPUSH "+db.prefix+"gate open", ":1")
	}
}

func (db database) wantLoads(n int) {
	db.t.Helper()
	for _, c := range db.clients {
		c.Want("GET "+db.prefix+"loads", fmt.Sprintf(`"%d"`, n))
	}
}

func (db database) awaitLoads(n int) {
	db.t.Helper()
	for _, c := range db.clients {
		redistest.Eventually(db.t, "a load", func() bool {
			loads, _ := strconv.Atoi(c.Do("GET", db.prefix+"loads").Text)
			return loads >= n
		})
	}
	db.wantLoads(n)
}

func (db database) awaitWaiters(n int) {
	db.t.Helper()
	for _, c := range db.clients {
		redistest.Eventually(db.t, "the other readers to wait", func() bool {
			return strings.Contains(c.Do("INFO").Text, fmt.Sprintf("\nshield_waits:%d\r", n))
		})
	}
}
