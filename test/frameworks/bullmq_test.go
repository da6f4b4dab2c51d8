//go:build frameworks

package frameworks

import "testing"

const bullmq = "node bullmq/app.js "

func TestBullMQ(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const once = "from COPY by COPY on attempt 1"
		w.start(bullmq + "enqueue").want("queued 4")
		w.start(bullmq + "flow").want("flow waiting-children")
		w.start(bullmq+"work plain later retried doomed flow").want(
			"plain completed "+once,
			"later completed "+once,
			"retried completed from COPY by COPY on attempt 3",
			"doomed failed failing on purpose in COPY",
			"flow completed "+once+", child "+once+", child "+once,
		)
		w.wantStored(0, "bull:invoices:flow:processed") // A script computed this name.
	})
}
