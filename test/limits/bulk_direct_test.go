//go:build !race

package limits

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	directMemory = 24 * mb
	// footprint is what the gateway's own connections and scripts may take of the backend.
	footprint = 400 * kb
)

// A scene is a backend in use, and some modest namespaces.
type scene struct {
	policy      string
	full        int // percent, of outside keys
	outsideTTLs bool
	writers     []writer
}

type writer struct {
	login, prefix string
	size          int // of a value
	ttl           bool
	part          float64 // of its share, that it writes
	earlier       float64 // of that, which is there before the gateway
}

// A harm is what a namespace has suffered.
type harm struct {
	keys, errors, lost int
	brimmed            bool // the backend has been all but full
}

func newScene(random *rand.Rand, policy string) scene {
	s := scene{policy: policy, full: []int{random.IntN(80), 80 + random.IntN(20), 100}[random.IntN(3)], outsideTTLs: random.IntN(2) == 0}
	for _, login := range []string{"prod.auth", "prod.shop.a", "prod.billing.a", "prod.billing.b"} {
		prefix := strings.Replace(strings.Replace(login, ".", ":", 1), ".", ":t:", 1) + ":"
		s.writers = append(s.writers, writer{login, prefix, 100 << random.IntN(8), random.IntN(2) == 0, random.Float64(), random.Float64()})
	}
	return s
}

// share returns a little less than what each writer may hold.
func (s scene) share() int {
	room, claimants := directMemory-2*mb, 4
	if settings.EvictionLike(s.policy) == settings.NoEviction || (strings.HasPrefix(s.policy, "volatile") && !s.outsideTTLs) {
		room, claimants = min(room, directMemory*(100-s.full)/100-footprint), 3
	}
	return max(room*3/4/claimants/2, 0) // Two of the writers are tenants of one app.
}

// play runs the scene on a new backend, which keeps no histogram of 24 KB for each command that it has seen.
// connect gives each writer its client, and the prefix that it must add.
func (s scene) play(t *testing.T, f redistest.Flavor, connect func(*redistest.Server) func(writer) (*client, string)) []harm {
	backend := redistest.Start(t, f, "--maxmemory", key("", directMemory), "--maxmemory-policy", s.policy, "--latency-tracking", "no")
	direct, harms := redistest.Dial(t, backend.Addr), make([]harm, len(s.writers))
	store := func(n int, c *client, prefix string, from, to int) {
		w := s.writers[n]
		harms[n].errors += run(t, []*client{c}, to-from, 20, func(i int) []string {
			command := []string{"SET", key(prefix+"k", from+i), strings.Repeat("v", w.size)}
			if w.ttl {
				command = append(command, "EX", "5000")
			}
			return command
		})
	}
	for n, w := range s.writers {
		harms[n].keys = max(int(w.part*float64(s.share()))/(w.size*5/4+150), 3)
		store(n, direct, w.prefix, 0, int(w.earlier*float64(harms[n].keys)))
	}
	if s.outsideTTLs {
		fill(t, direct, s.full, "EX", "1000")
	} else {
		fill(t, direct, s.full)
	}
	login := connect(backend)
	for n, w := range s.writers {
		c, prefix := login(w)
		store(n, c, prefix, int(w.earlier*float64(harms[n].keys)), harms[n].keys)
	}
	for n, w := range s.writers {
		if c, prefix := login(w); prefix == "" && number(c, "evicted_keys") > number(direct, "evicted_keys") {
			t.Errorf("%s has lost %d keys, and the backend evicted only %d", w.login, number(c, "evicted_keys"), number(direct, "evicted_keys"))
		}
		harms[n].lost = harms[n].keys - count(direct, w.prefix+"k", harms[n].keys)
		harms[n].brimmed = number(direct, "used_memory_peak") > directMemory-footprint
	}
	return harms
}

func TestBulkANamespaceWithinItsShareIsNoWorseOffThanWithoutAGateway(t *testing.T) {
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	policies := strings.Fields("noeviction allkeys-lru volatile-lru allkeys-lfu volatile-ttl allkeys-random volatile-lfu volatile-random")
	for seed := range 40 {
		t.Run(key("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s, f := newScene(rand.New(rand.NewPCG(uint64(seed), 12)), policies[seed%len(policies)]), flavors[seed%len(flavors)]
			without := s.play(t, f, func(backend *redistest.Server) func(writer) (*client, string) {
				return func(w writer) (*client, string) { return redistest.Dial(t, backend.Addr), w.prefix }
			})
			var log func() string
			through := s.play(t, f, func(backend *redistest.Server) func(writer) (*client, string) {
				g := start(t, backend, nil)
				log = g.Log
				return func(w writer) (*client, string) { return g.Login(t, w.login), "" }
			})
			scene := fmt.Sprintf("%+v\nwithout %+v\nthrough %+v", s, without, through)
			if strings.Contains(log(), "for a fair share") && s.share() > 0 {
				t.Errorf("the gateway took from a namespace: %s", scene)
			}
			for n, w := range s.writers {
				// A backend that is full picks its victims by chance.
				noise := 0
				if without[n].brimmed {
					noise = through[n].keys/5 + 10
				}
				if through[n].errors > without[n].errors+noise || through[n].lost > without[n].lost+noise {
					t.Errorf("%s is worse off: %s", w.login, scene)
				}
			}
		})
	}
}
