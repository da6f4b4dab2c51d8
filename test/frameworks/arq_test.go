//go:build frameworks

package frameworks

import "testing"

func TestArq(t *testing.T) {
	eachWorldAndCluster(t, func(_ *testing.T, w *world) {
		const app = "arq/.venv/bin/python arq/app.py "
		w.start(app+"enqueue").want("duplicate None", "queued 3")
		w.wantStored(0, "arq:queue")

		workers := w.start(app + "work")
		w.start(app+"results").want(
			"plain from COPY by COPY on attempt 1",
			"delayed from COPY by COPY on attempt 1",
			"retried from COPY by COPY on attempt 2",
			"results 3",
		)
		workers.stop()
	})
}
