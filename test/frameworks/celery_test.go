//go:build frameworks

package frameworks

import "testing"

func TestCelery(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const (
			app  = "/usr/bin/python3 celery/app.py " // Debian's Python, whichever is first on PATH
			once = "from COPY by COPY on attempt 1"
		)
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
	})
}
