package limits

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// fill writes keys of no app, of 8 KiB each, until the backend is so many percent full. It returns how many.
func fill(t *testing.T, direct *client, percent int, options ...string) (keys int) {
	t.Helper()
	value, goal := strings.Repeat("o", 8000), number(direct, "maxmemory")*percent/100
	for number(direct, "evicted_keys") == 0 {
		n := min((goal-number(direct, "used_memory"))/(9*kb), 200)
		if percent == 100 {
			n = 50
		}
		if n <= 0 {
			break
		}
		oom := run(t, []*client{direct}, n, n, func(i int) []string { return append([]string{"SET", key("outside", keys+i), value}, options...) })
		keys += n - oom
		if oom > 0 {
			break
		}
	}
	return keys
}

// alone leaves a gateway with prod.auth as its only app.
func alone(s *setup) {
	delete(s.Apps, "prod.shop")
	delete(s.Apps, "prod.billing")
}

func awaitLog(t *testing.T, g *gatewaytest.Gateway, texts ...string) {
	t.Helper()
	for _, text := range texts {
		redistest.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(g.Log(), text) })
	}
}

const exposed = "namespaces are not protected from each other's memory use"

func TestAnAppKeepsItsKeysOnABackendThatOthersFill(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		for _, policy := range []string{"allkeys-lru", "volatile-lru", "noeviction"} {
			t.Run(policy, func(t *testing.T) {
				t.Parallel()
				backend := redistest.Start(t, f, "--maxmemory", "32mb", "--maxmemory-policy", policy)
				direct := redistest.Dial(t, backend.Addr)
				write(t, direct, "prod:auth:k", 2000, "EX", "1000")
				outside := fill(t, direct, 88)
				g := start(t, backend, nil)
				a := g.Login(t, "prod.auth")
				awaitUsage(t, a, func() int { return 2000 * 1150 })
				oom := write(t, a, "new", 200, "EX", "1000")
				awaitUsage(t, a, func() int { return 2200 * 1150 })
				if old, fresh, theirs := count(a, "k", 2000), count(a, "new", 200), count(direct, "outside", outside); oom > 0 || old < 2000 || fresh < 200 || theirs < outside {
					t.Errorf("%d writes were refused; %d old, %d new and %d of %d outside keys are left", oom, old, fresh, theirs, outside)
				}
				if policy == "allkeys-lru" {
					awaitLog(t, g, exposed, "keys of no app fill the backend")
				} else if strings.Contains(g.Log(), exposed) {
					t.Error("the backend counts as exposed")
				}
			})
		}
	})
}

func TestAFullBackendMakesRoomForAnAppsShareAndNoMore(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		backend := redistest.Start(t, f, "--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru")
		direct := redistest.Dial(t, backend.Addr)
		outside := fill(t, direct, 100)
		g := gatewaytest.Start(t, backend.Addr, with(nil), alone)
		a := g.Login(t, "prod.auth")
		const own = 5 // Redis 8.8 itself refuses a write now and then, while it evicts.
		if oom := write(t, a, "k", 2000); oom > own || count(a, "k", 2000) < 1700 || strings.Contains(g.Log(), "evicting keys for") {
			t.Errorf("%d writes were refused, and %d are left", oom, count(a, "k", 2000))
		}
		if oom := write(t, a, "flood", 20_000); oom > own || strings.Contains(g.Log(), "refusing") {
			t.Errorf("%d writes were refused", oom)
		}
		// The backend's own eviction takes the coldest keys, which are the outside ones, but only while the app grows.
		if ours, theirs := held(direct, "prod:auth:*"), count(direct, "outside", outside); ours < 5*mb || ours > 8*mb || theirs < outside/4 {
			t.Errorf("the app holds %d bytes, and %d of %d outside keys are left", ours, theirs, outside)
		}
		awaitLog(t, g, exposed, `msg="evicting keys for a fair share" backend=main login=prod.auth`, "raise the backend's maxmemory")
	})
}

func TestAnOutsideWriterDoesNotEmptyACache(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "16mb")
	g, direct := start(t, backend, limits{"prod.auth": {Limits: lru(0)}}), redistest.Dial(t, backend.Addr)
	a := g.Login(t, "prod.auth")
	write(t, a, "k", 2000)
	fill(t, direct, 60)
	awaitLog(t, g, "memory ledger built")
	fill(t, direct, 100)
	redistest.Eventually(t, "the backend to count as exposed", func() bool {
		direct.Do("APPEND", "outside:more"+key("", number(direct, "used_memory")), strings.Repeat("o", 8000))
		return strings.Contains(g.Log(), "leaves the backend next to no room")
	})
	if left := count(a, "k", 2000); left < 2000 {
		t.Errorf("%d of 2,000 keys are left", left)
	}
	run(t, []*client{direct}, 1000, 100, func(i int) []string { return []string{"DEL", key("outside", i)} })
	awaitLog(t, g, "protected from each other's memory use again")
}

func TestAnOnlyAppHasAllOfABackendThatDoesNotEvict(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "8mb")
	a := gatewaytest.Start(t, backend.Addr, with(nil), alone).Login(t, "prod.auth")
	oom := write(t, a, "k", 8000)
	if used := number(redistest.Dial(t, backend.Addr), "used_memory"); oom == 0 || used < 8*mb*97/100 {
		t.Errorf("%d writes were refused, with %d bytes used", oom, used)
	}
}

func TestEachAppHasAFloorBesideNeighboursThatCannotEvict(t *testing.T) {
	const floor = 1500 // keys: a quarter of a third of what 32 MB leave, less some
	for name, neighbours := range map[string]settings.Limits{
		"noeviction": {}, "no TTLs": {Eviction: settings.Volatile}, "kept": {Eviction: settings.AllKeys, Keep: []string{"k*"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "32mb")
			g := start(t, backend, limits{"prod.billing": {Limits: neighbours}, "prod.shop": {Limits: neighbours}})
			first, second, queue := g.Login(t, "prod.billing.a"), g.Login(t, "prod.shop.a"), g.Login(t, "prod.auth")
			if write(t, first, "k", 30_000) == 0 || write(t, second, "k", 30_000) == 0 {
				t.Fatal("the floods were not refused")
			}
			job := strings.Repeat("j", 1000)
			if oom := run(t, []*client{queue}, floor, 1, func(int) []string { return []string{"RPUSH", "q", job} }); oom > 0 || count(second, "k", floor) < floor {
				t.Errorf("%d pushes were refused, and the second app has %d keys", oom, count(second, "k", floor))
			}
			g.Login(t, "prod.billing.b").Want("SET k v", "+OK")
			awaitLog(t, g, `msg="refusing writes for a fair share" backend=main login=prod.billing.a`)
		})
	}
}

func TestSharedKeysOutlastTheTenantsCaches(t *testing.T) {
	for name, c := range map[string]struct {
		keep   []string
		shared int
	}{"evictable": {nil, 3000}, "kept": {[]string{"plans:*"}, 6000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own := lru(8 * mb)
			own.Keep = c.keep
			g := start(t, redistest.Start(t, redistest.Default(t)), limits{"prod.billing": {Limits: own, Tenants: lru(128 * kb)}})
			app, value := g.Login(t, "prod.billing"), strings.Repeat("v", 1000)
			oom := run(t, []*client{app}, 5*c.shared, 100, func(i int) []string {
				if i%5 == 0 {
					return []string{"SET", key("plans:", i/5), value}
				}
				return []string{"SET", key(key("t:", i%199)+":k", i), value}
			})
			if left := count(app, "plans:", c.shared); oom > 0 || left < c.shared || number(app, "used_memory") < 7*mb {
				t.Errorf("%d writes were refused, and %d of %d shared keys are left in %d bytes", oom, left, c.shared, number(app, "used_memory"))
			}
		})
	}
}

func TestABackendMakesRoomOutOfAFewLargeKeysWithATTL(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		backend := redistest.Start(t, f, "--maxmemory", "24mb", "--maxmemory-policy", "volatile-lru")
		direct, large := redistest.Dial(t, backend.Addr), strings.Repeat("v", 100*kb)
		run(t, []*client{direct}, 100, 10, func(i int) []string { return manyKeys(i, 150) })
		run(t, []*client{direct}, 250, 1, func(i int) []string { return []string{"SET", key("page", i), large, "EX", "1000"} })
		g := start(t, backend, nil)
		awaitLog(t, g, "memory ledger built")
		if oom := write(t, g.Login(t, "prod.auth"), "k", 3500); oom > 5 || strings.Contains(g.Log(), "refusing") {
			t.Errorf("%d writes were refused", oom)
		}
	})
}
