package share

import (
	"math/rand/v2"
	"testing"
)

const mb = 1 << 20

func TestLevels(t *testing.T) {
	claims := []Claim{{Size: 10}, {Size: 50, Fixed: 50}, {Size: 100}}
	for _, c := range []struct {
		level          func([]Claim, int64) int64
		capacity, want int64
	}{
		{equalLevel, 160, Unbounded}, {equalLevel, 130, 70}, {equalLevel, 90, 40}, {equalLevel, 15, 5},
		{level, 90, 30}, {level, 40, 0}, {level, -1, 0}, {sparingLevel, 90, 15},
	} {
		if got := c.level(claims, c.capacity); got != c.want {
			t.Errorf("in %d: got %d, want %d", c.capacity, got, c.want)
		}
	}
}

// A world is a server on which namespaces write, and are evicted or refused as a leader would have it.
type world struct {
	Server

	// spaces has each app's own keys, and then its tenants'.
	spaces [][]Claim
}

func newWorld(random *rand.Rand) *world {
	w := &world{Server: Server{MaxMemory: 32 * mb << random.IntN(12), Overhead: mb, Evicts: random.IntN(2) == 0}}
	if random.IntN(3) > 0 {
		w.Outside.Size = random.Int64N(w.MaxMemory - w.Overhead)
	}
	if !w.Evicts || random.IntN(2) == 0 {
		w.Outside.Fixed = w.Outside.Size
	}
	for range 1 + random.IntN(6) {
		w.spaces = append(w.spaces, make([]Claim, 1+random.IntN(2)*random.IntN(8)))
	}
	return w
}

func appOf(spaces []Claim) App {
	a := App{Own: spaces[0]}
	for _, tenant := range spaces[1:] {
		a.Tenants = a.Tenants.Add(tenant)
	}
	if len(spaces) > 1 {
		a.Each = func() []Claim { return spaces[1:] }
	}
	return a
}

func (w *world) apps() (apps []App) {
	for _, spaces := range w.spaces {
		apps = append(apps, appOf(spaces))
	}
	return apps
}

func (w *world) total() (total Claim) {
	for _, a := range w.apps() {
		total = total.Add(a.Total())
	}
	return total
}

func ceilingOf(c Ceilings, space int) int64 {
	if space == 0 {
		return c.Own
	}
	return c.Tenant
}

// write adds to a namespace, unless that is full, and evicts.
func (w *world) write(app, space int, size int64, fixed bool) (admitted bool) {
	c, mine := &w.spaces[app][space], w.Divide(w.apps())[app]
	if fixed && c.Fixed == c.Size && c.Size >= ceilingOf(mine.Min(mine.Fixed), space) {
		return false
	}
	c.Size += size
	if fixed {
		c.Fixed += size
	}
	for i, allotment := range w.Divide(w.apps()) {
		for j, c := range w.spaces[i] {
			ceiling := ceilingOf(allotment.Ceilings, j)
			if c.Fixed >= ceilingOf(allotment.Fixed, j) {
				ceiling = 0
			}
			w.spaces[i][j].Size = c.at(ceiling)
		}
	}
	return true
}

// flood has a namespace try to take the whole server.
func (w *world) flood(app, space int, fixed bool) {
	for range 400 {
		if !w.write(app, space, w.Size()/400, fixed) {
			return
		}
	}
}

func eachWorld(t *testing.T, test func(w *world, random *rand.Rand) (fault string)) {
	t.Helper()
	for seed := range 150 {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		w := newWorld(random)
		if fault := test(w, random); fault != "" {
			t.Fatalf("seed %d: %s: %+v", seed, fault, w)
		}
	}
}

func TestNoFloodsTakeAnotherAppsFloor(t *testing.T) {
	eachWorld(t, func(w *world, random *rand.Rand) string {
		for range 3 * (len(w.spaces) - 1) {
			app := 1 + random.IntN(len(w.spaces)-1)
			w.flood(app, random.IntN(len(w.spaces[app])), random.IntN(3) > 0)
		}
		w.spaces[0] = w.spaces[0][:1]
		floor, fixed := w.Floor(len(w.spaces)), random.IntN(2) == 0
		for range 20 {
			if !w.write(0, 0, floor/20, fixed) {
				return "a write within the floor was refused"
			}
		}
		if w.spaces[0][0].Size < floor/20*20 {
			return "keys within the floor were evicted"
		}
		if w.total().Size > w.Size()-w.Size()/1000 && w.MaxMemory < 2<<30 {
			return "the apps hold more than there is"
		}
		return ""
	})
}

func TestNoCacheFloodCostsANamespaceWithinItsShareAnything(t *testing.T) {
	eachWorld(t, func(w *world, random *rand.Rand) string {
		// Where the outside keys cannot go, the shares are of the room that they leave.
		equal := min(w.EqualShare(len(w.spaces)), w.Marks().Soft/int64(len(w.spaces)+1))
		type place struct{ app, space int }
		quiet := map[place]int64{}
		for app, spaces := range w.spaces {
			for space := range spaces {
				share := equal
				if len(spaces) > 1 {
					share /= 2
				}
				if space > 0 {
					share /= int64(len(spaces) - 1)
				}
				if random.IntN(2) == 0 {
					w.flood(app, space, false)
					continue
				}
				quiet[place{app, space}] = random.Int64N(share*99/100 + 1)
				if !w.write(app, space, quiet[place{app, space}], random.IntN(2) == 0) {
					return "a write was refused"
				}
			}
		}
		for at, size := range quiet {
			if w.spaces[at.app][at.space].Size < size {
				return "keys were evicted"
			}
		}
		if w.total().Size > w.Top()+w.Size()/100 {
			return "the floods were not held"
		}
		return ""
	})
}

func TestOutsideKeysNeverCutAnAppWithinItsShare(t *testing.T) {
	eachWorld(t, func(w *world, random *rand.Rand) string {
		w.Outside = Claim{Size: w.MaxMemory}
		equal := w.EqualShare(len(w.spaces))
		for _, spaces := range w.spaces {
			spaces[0].Size = random.Int64N(equal)
		}
		before := w.total()
		w.Kept, w.Outside.Size = before.Size, w.MaxMemory-w.Overhead-before.Size
		if random.IntN(2) == 0 {
			w.Outside.Fixed = w.Outside.Size
		} else {
			w.Kept = 0
		}
		w.write(0, 0, 0, false)
		if w.total() != before {
			return "keys were evicted"
		}
		return ""
	})
}

func TestATenantThatCannotBeEvictedLeavesRoomForEachNextOne(t *testing.T) {
	const limit, step = 64 * mb, 4 << 10
	spaces := make([]Claim, 6)
	for tenant := 1; tenant < len(spaces); tenant++ {
		for a := appOf(spaces); spaces[tenant].Size < a.Within(limit).Tenant; a = appOf(spaces) {
			spaces[tenant] = spaces[tenant].Add(Claim{step, step})
		}
		if least := int64(limit / 16 >> tenant); spaces[tenant].Size < least {
			t.Errorf("tenant %d got %d bytes, want %d", tenant, spaces[tenant].Size, least)
		}
	}
	if a := appOf(spaces); a.Total().Size > limit {
		t.Errorf("they hold %d bytes", a.Total().Size)
	}
}

func TestSharedKeysRankWithAllTenantsTogether(t *testing.T) {
	const limit = 128 * mb
	tenants := make([]Claim, 400)
	for i := range tenants {
		tenants[i].Size = mb
	}
	for _, c := range []struct {
		own           Claim
		keeps, tenant int64
	}{
		{Claim{Size: 40 * mb}, 40 * mb, 80 * mb / 400},
		{Claim{Size: 100 * mb}, 60 * mb, 60 * mb / 400},
		{Claim{Size: 110 * mb, Fixed: 100 * mb}, 110 * mb, 10 * mb / 400},
	} {
		a := appOf(append([]Claim{c.own}, tenants...))
		got := a.Within(limit)
		if keeps := c.own.at(got.Own); keeps < c.keeps*99/100 || keeps > c.keeps || got.Tenant < c.tenant*98/100 || got.Tenant > c.tenant*102/100 {
			t.Errorf("shared keys of %+v keep %d, and each tenant %d", c.own, keeps, got.Tenant)
		}
	}
}

func TestWhatTheServerCanEvictFollowsItsPolicy(t *testing.T) {
	for policy, want := range map[string]int64{"noeviction": 80 * mb, "allkeys-lfu": 0, "volatile-ttl": 48 * mb} {
		info := ReadInfo(map[string]string{
			"maxmemory": "104857600", "maxmemory_policy": policy, "used_memory": "95420416", "used_memory_startup": "1048576",
			"db0": "keys=600,expires=150,avg_ttl=1", "db2": "keys=500,expires=0,avg_ttl=0",
		})
		s := info.Beside(Held{Bytes: 10 * mb, Keys: 100, Expiring: 50})
		if s.Outside != (Claim{80 * mb, want}) || s.Overhead != mb {
			t.Errorf("under %s: %+v", policy, s)
		}
	}
}
