//go:build frameworks

package frameworks

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// These tests take the ways in docs/moving-in.md for an app that already has data.

// beforeGateway returns the app as it ran straight against the backend.
func (w *world) beforeGateway(env ...string) *instance {
	return &instance{t: w.t, login: w.app.login, env: append(env, "COPY="+w.app.login, "REDIS_URL=redis://"+w.backend.Addr)}
}

// adopt moves the keys of database db into the app's namespace, less the prefix old.
func (w *world) adopt(db int, old string) {
	direct := redistest.Dial(w.t, w.backend.Addr)
	direct.Want("SELECT "+strconv.Itoa(db), "+OK")
	for _, key := range direct.Do("KEYS", old+"*").Texts() {
		direct.Want("COPY "+key+" "+w.app.prefixes[db]+strings.TrimPrefix(key, old)+" DB 0", ":1")
		direct.Want("DEL "+key, ":1")
	}
}

func TestAMatchingPrefixIsDroppedInPlace(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		w.beforeGateway("BULLMQ_PREFIX=prod:shop:bull").start(bullmq + "enqueue").want("queued 4")
		w.app.start(bullmq+"work plain later").want(
			"plain completed from COPY by COPY on attempt 1",
			"later completed from COPY by COPY on attempt 1",
		)
	})
}

func TestAnotherPrefixIsDroppedByCopying(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		w.beforeGateway().start(artisan + "fill").succeed()
		w.beforeGateway().start(artisan + "enqueue").succeed()
		w.adopt(0, "laravel_database_")
		w.adopt(1, "laravel_database_")

		w.app.usePasswordOnly()
		w.app.env = append(w.app.env, "REDIS_PREFIX=")
		w.app.start(artisan+"look").want(`cache "COPY" "a of COPY" "b of COPY"`, `tags "COPY" "COPY"`, "queue 3")
		w.app.start(artisan + "unlock").want("release false true")
	})
}

func TestAFlowSurvivesIfItsPrefixIsKept(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const once = "from COPY by COPY on attempt 1"
		w.beforeGateway().start(bullmq + "flow").succeed()
		w.adopt(0, "")
		w.app.start(bullmq + "work flow").want("flow completed " + once + ", child " + once + ", child " + once)
	})
}
