//go:build frameworks

package frameworks

import (
	"strings"
	"testing"
)

func TestCelery(t *testing.T) {
	eachWorldAndCluster(t, func(t *testing.T, w *world) {
		const (
			app  = "celery/.venv/bin/python -u celery/app.py "
			once = "from COPY by COPY on attempt 1"
		)
		// Celery counts on a SUBSCRIBE taking effect before a GET that it sends later on another
		// connection. The relay of watchErrors may swap the two, so refusals are counted instead.
		for _, c := range w.copies() {
			c.addr = w.gateway.Addr
			c.env = append(c.env, "REDIS_URL="+c.url())
		}

		w.start(app + "enqueue").want()
		w.wantStored(0, "celery")

		workers := w.start(app + "work")
		w.start(app+"results").want(
			"plain SUCCESS "+once,
			"delayed SUCCESS "+once,
			"retried SUCCESS from COPY by COPY on attempt 2",
			"failed FAILURE failing on purpose in COPY",
			"chord "+once+", "+once,
			"workers worker@COPY",
		)
		workers.stop()
		w.wantStored(0, "celery-task-meta-plain")
		for _, c := range w.copies() {
			if stats := w.gateway.Login(t, c.login).Do("INFO", "stats").Text; !strings.Contains(stats, "\nrefused_commands:0\r") {
				t.Errorf("%s was refused a command:\n%s", c.login, stats)
			}
		}
	})
}
