//go:build frameworks

package frameworks

import "testing"

func TestSidekiq(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const app = "/usr/bin/ruby sidekiq/app.rb " // Debian's Ruby, whichever is first on PATH
		w.start(app+"enqueue").want("default 1", "low 1")
		w.wantStored(0, "queue:low")

		workers := w.start("/usr/bin/sidekiq -r ./sidekiq/app.rb -c 2 -q default -q low")
		w.start(app+"results").want(
			"delayed from COPY by COPY on attempt 1",
			"plain from COPY by COPY on attempt 1",
			"retried from COPY by COPY on attempt 2",
			"processed 4, failed 1, left 0",
			"workers COPY",
		)
		workers.stop()
	})
}
