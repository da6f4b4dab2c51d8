package stampede

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

// An actor is one client in a history.
type actor struct {
	read          func(row) (int, error)
	invalidations []invalidation
}

// An invalidation is a way to outdate a row, and the others of its tenant that it covers.
type invalidation struct {
	run    func(row) error
	covers func(target, other row) bool
}

func sameRow(a, b row) bool    { return a == b }
func sameTag(a, b row) bool    { return sameTenant(a, b) && tagOf(a.id) == tagOf(b.id) }
func sameTenant(a, b row) bool { return a.tenant == b.tenant }

func tagOf(id int) string { return "customer:" + strconv.Itoa(id%2) }

func (w *world) connect(n int) *redis.Client {
	client, err := newRedis(w.url(n))
	must(w.t, err)
	w.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (w *world) plainActor(n int, key func(string, int) string, load func(row) int) actor {
	ctx, client := w.t.Context(), w.connect(n)
	conn := client.Conn()
	return actor{
		read: func(r row) (int, error) {
			return getThenSet(ctx, conn, key(r.tenant, r.id), time.Hour, func() (int, error) { return load(r), nil })
		},
		invalidations: []invalidation{{func(r row) error { return client.Del(ctx, key(r.tenant, r.id)).Err() }, sameRow}},
	}
}

func (w *world) libraryActor(n int, load func(row) int) actor {
	client, err := sublet.Open(w.t.Context(), sublet.Config{URL: w.url(n), App: app, Timeout: redistest.Patience})
	must(w.t, err)
	w.t.Cleanup(client.Close)
	cache, err := sublet.New(client, "invoice", sublet.Options[int, int]{
		TTL:  time.Hour,
		Load: func(ctx context.Context, id int) (int, error) { return load(row{sublet.Tenant(ctx), id}), nil },
		Tags: func(id, _ int) []string { return []string{tagOf(id)} },
	})
	must(w.t, err)
	key := appKey
	if w.route == libraryOnRedis {
		key = storedKey
	}
	of := func(r row) context.Context { return sublet.WithTenant(w.t.Context(), r.tenant) }
	return actor{
		read: func(r row) (int, error) { return cache.Get(of(r), r.id) },
		invalidations: append(w.plainActor(n, key, load).invalidations,
			invalidation{func(r row) error { return cache.Invalidate(of(r), r.id) }, sameRow},
			invalidation{func(r row) error { return cache.InvalidateTags(of(r), tagOf(r.id)) }, sameTag},
			invalidation{func(r row) error { return cache.InvalidateTenant(of(r)) }, sameTenant},
		),
	}
}

// actors returns eight actors. Those of the library share clients in pairs, so
// that they wait both for their own client's loads and for those of others.
func (w *world) actors(load func(row) int) (actors []actor) {
	for n := range 4 {
		if w.route == shielded {
			actors = append(actors, w.plainActor(n, appKey, load), w.plainActor(n, appKey, load))
			continue
		}
		a := w.libraryActor(n, load)
		actors = append(actors, a, a)
	}
	return actors
}
