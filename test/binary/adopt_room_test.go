//go:build unix

package binary_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

// stock writes keys named prefix and a number into a database, with values of some size and the options of SET.
func (s *store) stock(db int, prefix string, keys, size int, options ...string) {
	const script = `redis.call('select', ARGV[1])
local value = string.rep('x', ARGV[4])
for i = 1, ARGV[3] do redis.call('set', ARGV[2] .. i, value, unpack(ARGV, 5)) end`
	words := []string{"EVAL", script, "0", strconv.Itoa(db), prefix, strconv.Itoa(keys), strconv.Itoa(size)}
	if reply := s.servers[0].Do(append(words, options...)...); reply.IsError() {
		panic(reply.Text)
	}
}

func (s *store) info(field string) string {
	return client.ParseInfo(s.servers[0].Do("INFO").Text)[field]
}

func (s *store) used() int {
	used, _ := strconv.Atoi(s.info("used_memory"))
	return used
}

func (s *store) bound(maxmemory int, policy string) {
	s.servers[0].Do("CONFIG", "SET", "maxmemory", strconv.Itoa(maxmemory), "maxmemory-policy", policy)
}

// holds checks how many keys a database has, and that the server has evicted none.
func (s *store) holds(t *testing.T, db, keys int) {
	t.Helper()
	equal(t, s.servers[0].Do("EVAL", "redis.call('select', ARGV[1]) return redis.call('dbsize')", "0", strconv.Itoa(db)).Int(), keys)
	equal(t, s.info("evicted_keys"), "0")
}

// upsetAt puts a relay before the store, which runs upset once, before it passes on some text for the nth time.
func (s *store) upsetAt(t *testing.T, text string, nth int, upset func()) {
	var mu sync.Mutex
	s.url = "redis://" + redistest.Relay(t, s.servers[0].Addr, func(sent []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		if nth > 0 {
			nth -= bytes.Count(sent, []byte(text)) - bytes.Count(sent[:redistest.Overlap], []byte(text))
			if nth <= 0 {
				upset()
			}
		}
		return true
	})
}

// oneServer is an estate in which only main is used.
func oneServer(t *testing.T, main *store, apps string) *estate {
	e := &estate{newSite(t), main, main}
	e.configure(anyPort, "timeouts: {backend: 60s}", "backends: {main: '"+main.url+"'}", "apps: "+apps)
	return e
}

const authAlone = "{prod.auth: {password: s3cret}}"

func TestAdoptALittleBesideOutsideKeys(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "volatile-lru", "noeviction"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			main, source := plain(t), plain(t)
			main.stock(0, "outside:", 12_000, 1000)
			main.bound(main.used()*100/88, policy)
			source.stock(0, "session:", 1000, 200, "EX", "5000")
			e := oneServer(t, main, authAlone)
			equal(t, e.adopt(0, "auth", source.url).Adopted, 1000)
			main.holds(t, 0, 13_000)

			source.stock(0, "more:", 2000, 1000)
			_, said := e.run(1, "adopt", "prod.auth", "--from", source.url)
			contains(t, said, "backend main has no room: the keys need about")
			lacks(t, said, "--take")
			main.holds(t, 0, 13_000)
		})
	}
}

func TestAdoptAndMoveLeaveNeighboursTheirKeys(t *testing.T) {
	e := twoServers(t)
	e.big.stock(0, "prod:cache:", 10_000, 1000)
	e.big.bound(e.big.used()*100/80, "allkeys-lru")
	e.main.stock(0, "prod:auth:", 1200, 1000)
	e.configure(e.config("apps: {prod.auth: {password: s3cret}, prod.cache: {password: s3cret, backend: big}, prod.shop: {password: s3cret, backend: big}}")...)
	for _, args := range [][]string{moveArgs("auth", "big"), {"adopt", "prod.shop", "--from", e.main.url, "--prefix", "prod:auth:"}} {
		_, said := e.run(1, args...)
		contains(t, said, "where the keys of prod.cache take")
		contains(t, said, "`sublet serve` would evict")
		e.big.holds(t, 0, 10_000)
	}
	e.big.bound(e.big.used()*100/70, "allkeys-lru")
	e.move("auth", "big")
}

func TestAdoptKeepsWithinLimits(t *testing.T) {
	t.Parallel()
	main, source := plain(t), plain(t)
	e := oneServer(t, main, `{prod.tiny: {password: s3cret, limits: {memory: 256kb, eviction: allkeys-lru}},
  prod.billing: {password: s3cret, limits: {memory: 1mb, eviction: allkeys-lru}, tenants: {secret: s3cret}}}`)

	// By MEMORY USAGE alone these would fit.
	source.stock(1, "k", 2500, 1, "EX", "5000")
	e.refuses("past its memory limit of 256.0 KiB", "adopt", "prod.tiny", "--from", source.url+"/1")

	// Tenants give way a little below their app's limit.
	main.stock(0, "prod:billing:t:globex:", 800, 1000)
	source.stock(2, "k", 115, 1000)
	e.refuses("too near or past its memory limit of 1.0 MiB", "adopt", "prod.billing.acme", "--from", source.url+"/2")
	main.holds(t, 0, 800)

	// These are several times as large in the backend's encoding.
	main.servers[0].Do("CONFIG", "SET", "set-max-intset-entries", "0")
	old := redistest.Dial(t, source.servers[0].Addr)
	all(t, old, numbered(200, "SADD set:# "+strings.Join(numbered(100, "#"), " "))...)
	main.servers[0].Do("CONFIG", "SET", "set-max-listpack-entries", "0")
	e.refuses("past its memory limit of 256.0 KiB", "adopt", "prod.tiny", "--from", source.url)
}

func TestMoveKeepsWithinLimits(t *testing.T) {
	e := twoServers(t)
	limit := func(size string) {
		e.configure(e.config("apps: {prod.auth: {password: s3cret, limits: {memory: " + size + ", eviction: allkeys-lru}}}")...)
	}
	all(t, redistest.Dial(t, e.main.servers[0].Addr), numbered(500, "HSET prod:auth:# "+strings.Join(numbered(50, "# v"), " "))...)
	limit("64kb")
	e.refuses("past its memory limit of 64.0 KiB", moveArgs("auth", "big")...)
	equal(t, len(e.big.keys("prod:*")), 0)

	// They fit as the source has them, but not in the target's encoding.
	e.big.servers[0].Do("CONFIG", "SET", "hash-max-listpack-entries", "0")
	limit("512kb")
	_, said := e.run(1, moveArgs("auth", "big")...)
	contains(t, said, "past its memory limit of 512.0 KiB")
	contains(t, said, "prod.auth still lives on main")
	limit("8mb")
	e.move("auth", "big")
}

// eachJob runs a test with each command that brings the keys of prod.auth from main to big.
func eachJob(t *testing.T, test func(t *testing.T, e *estate, args func() []string)) {
	t.Parallel()
	for _, command := range []string{"adopt", "move"} {
		t.Run(command, func(t *testing.T) {
			e := twoServers(t)
			test(t, e, func() []string {
				e.configure(e.config("apps: {prod.auth: {password: s3cret}, prod.shop: {password: s3cret, backend: big}}")...)
				if command == "move" {
					return moveArgs("auth", "big")
				}
				return []string{"adopt", "prod.shop", "--from", e.main.url, "--prefix", "prod:auth:"}
			})
		})
	}
}

func TestCopyStopsBeforeTheTargetEvicts(t *testing.T) {
	eachJob(t, func(t *testing.T, e *estate, args func() []string) {
		e.main.stock(0, "prod:auth:", 6000, 1000)
		e.big.bound(16<<20, "allkeys-lru")
		e.big.upsetAt(t, "RESTORE", 500, func() { e.big.stock(1, "outside:", 11_000, 1000) })
		_, said := e.run(1, args()...)
		contains(t, said, "Raise its maxmemory")
		lacks(t, said, "fresh pass")
		e.big.holds(t, 1, 11_000)

		e.big.bound(64<<20, "allkeys-lru")
		e.output(args()...)
		equal(t, len(e.big.keys("prod:*")), 6000)
	})
}

func TestCopyStopsInTheMiddleOfALargeKey(t *testing.T) {
	eachJob(t, func(t *testing.T, e *estate, args func() []string) {
		all(t, redistest.Dial(t, e.main.servers[0].Addr), numbered(6000, "RPUSH prod:auth:list #"+strings.Repeat("x", 1000))...)
		e.big.bound(16<<20, "allkeys-lru")
		e.big.upsetAt(t, "RPUSH", 2, func() { e.big.stock(1, "outside:", 11_000, 1000) })
		_, said := e.run(1, args()...)
		contains(t, said, "Raise its maxmemory")
		e.big.holds(t, 1, 11_000)
		equal(t, len(e.big.keys("prod:shop:*")), 0)
	})
}

func TestCopyStopsOnceEitherSideHasEvicted(t *testing.T) {
	t.Parallel()
	for _, which := range []string{"source", "target"} {
		t.Run(which, func(t *testing.T) {
			eachJob(t, func(t *testing.T, e *estate, args func() []string) {
				side := map[string]*store{"source": e.main, "target": e.big}[which]
				e.main.stock(0, "prod:auth:", 2000, 100)
				side.stock(1, "outside:", 10, 100, "EX", "5000")
				e.big.upsetAt(t, "RESTORE", 1999, func() {
					side.bound(1, "volatile-lru")
					side.bound(0, "volatile-lru")
				})
				_, said := e.run(1, args()...)
				contains(t, said, "has evicted 10 keys")
				lacks(t, said, "fresh pass")
			})
		})
	}
}

func TestCopyDoesNotMakeAFullSourceEvict(t *testing.T) {
	eachJob(t, func(t *testing.T, e *estate, args func() []string) {
		e.main.stock(0, "prod:auth:", 40, 200_000)
		e.main.bound(e.main.used()+300<<10, "allkeys-lru")
		e.refuses("has no room to work in", args()...)
		e.main.holds(t, 0, 40)
		equal(t, len(e.big.keys("prod:*")), 0)

		e.main.bound(e.main.used()+1500<<10, "allkeys-lru")
		e.output(args()...)
		equal(t, len(e.big.keys("prod:*")), 40)
		equal(t, e.main.info("evicted_keys"), "0")
	})
}

func TestAdoptLooksEveryKeyUpAgain(t *testing.T) {
	t.Parallel()
	main, source := plain(t), plain(t)
	source.stock(0, "k:", 2000, 10)
	main.upsetAt(t, "RESTORE", 1500, func() {
		for _, key := range main.keys("prod:auth:*") {
			main.do("DEL", key)
		}
	})
	e := oneServer(t, main, authAlone)
	e.refuses("adopted keys are going from prod.auth", "adopt", "prod.auth", "--from", source.url)
	e.adopt(0, "auth", source.url)

	// The third scan of the source is after the copy.
	source.stock(1, "k:", 100, 10)
	source.upsetAt(t, "SCAN", 3, func() {
		for _, key := range main.keys("prod:auth@1:*")[1:] {
			main.do("DEL", key)
		}
	})
	e.refuses("99 of 100 keys went missing from prod.auth", "adopt", "prod.auth", "--from", source.url+"/1", "--db", "1")
}

func TestAdoptTakesExpiryForNoLoss(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		main, source := standalone(t, f), standalone(t, f)
		source.do("SET", "lasting", "v")
		source.upsetAt(t, "SCAN", 3, func() {
			redistest.Eventually(t, "the keys to expire", func() bool { return len(main.keys("prod:*")) == 1 })
		})
		e := oneServer(t, main, authAlone)
		source.do("SET", "brief", "v", "PX", "1000")
		source.do("HSETEX", "fading", "PX", "1000", "FIELDS", "2", "a", "1", "b", "2") // Redis 7.0 has no such thing.
		equal(t, e.adopt(0, "auth", source.url).Changed.Count, 0)
	})
}

func TestAFewLargeElementsKeepAKeyFromBeingDumped(t *testing.T) {
	t.Parallel()
	main, source := plain(t), plain(t)
	old := redistest.Dial(t, source.servers[0].Addr)
	all(t, old, numbered(2000, "HSET skewed # v")...)
	all(t, old, numbered(4, "HSET skewed large:# "+strings.Repeat("x", 500_000))...)
	equal(t, oneServer(t, main, authAlone).adopt(0, "auth", source.url).Adopted, 1)
	lacks(t, fmt.Sprint(source.servers[0].Do("INFO", "commandstats")), "cmdstat_dump")
}
