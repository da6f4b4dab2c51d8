//go:build frameworks

package frameworks

import "testing"

func TestRQ(t *testing.T) {
	eachWorldAndCluster(t, func(_ *testing.T, w *world) {
		const app = "rq/.venv/bin/python rq/app.py "
		w.start(app + "enqueue").want("queued 3 deferred 1 scheduled 1")
		w.wantStored(0, "rq:queue:default")

		// The exit is not awaited: on any Redis, a worker that has stopped may wait a minute for its own pub/sub thread.
		w.start(app + "work")
		w.start(app+"results").want(
			"plain from COPY by COPY on attempt 1",
			"dependent from COPY by COPY on attempt 1",
			"delayed from COPY by COPY on attempt 1",
			"retried from COPY by COPY on attempt 2",
			"failed RuntimeError: failing on purpose in COPY",
			"workers worker",
			"stopped",
		)
	})
}
