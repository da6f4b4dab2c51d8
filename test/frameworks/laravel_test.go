//go:build frameworks

package frameworks

import "testing"

const artisan = "php laravel/artisan "

// usePasswordOnly puts the login in the password, since Laravel 8 sends no user name.
func (c *instance) usePasswordOnly() {
	c.env = append(c.env, "REDIS_URL=redis://:"+c.login+":"+c.password+"@"+c.addr)
}

func TestLaravel(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		const cached = `cache "COPY" "a of COPY" "b of COPY"`
		w.app.usePasswordOnly()
		w.tenant.usePasswordOnly()

		w.start(artisan+"fill").want("add true false", "increment 2", "lock true false")
		w.start(artisan + "enqueue").want()
		w.wantStored(0, "laravel_database_queues:default")
		w.wantStored(1, "laravel_database_laravel_cache:owner")

		w.tenant.start(artisan + "cache:clear --tags=authors").succeed()
		w.app.start(artisan+"look").want(cached, `tags "COPY" "COPY"`, "queue 3")

		// Without tags, this is FLUSHDB.
		w.app.start(artisan + "cache:clear").succeed()
		w.app.start(artisan+"look").want("cache null null null", "tags null null", "queue 3")
		w.tenant.start(artisan+"look").want(cached, `tags null "COPY"`, "queue 3")
		w.tenant.start(artisan + "cache:clear").succeed()
		w.tenant.start(artisan+"look").want("cache null null null", "tags null null", "queue 3")

		w.start(artisan + "unlock").want("release false true")

		workers := w.start(artisan + "queue:work --tries=2 --sleep=0")
		w.start(artisan+"results").want(
			"delayed from COPY by COPY on attempt 1",
			"plain from COPY by COPY on attempt 1",
			"retried from COPY by COPY on attempt 2",
		)
		workers.stop()
	})
}
