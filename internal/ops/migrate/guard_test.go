package migrate

import (
	"errors"
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/limits/share"
)

// guarding returns a guard of one server of 8 MiB.
func guarding(policy string, free int64, target bool) *memoryGuard {
	info := share.Info{Policy: policy, MaxMemory: 8 << 20, Used: 8<<20 - free}
	return &memoryGuard{servers: []*serverMemory{{Info: info, target: target}}}
}

func TestAnExchangeMustFit(t *testing.T) {
	for name, test := range map[string]struct {
		guard  *memoryGuard
		demand demand
		fits   bool
	}{
		"room for a write":                  {guarding("noeviction", 1<<20, true), demand{stored: 900 << 10}, true},
		"the reserve stays free":            {guarding("noeviction", 1<<20, true), demand{stored: 1000 << 10}, false},
		"new keys need larger tables":       {guarding("noeviction", 1<<20, true), demand{stored: 1, keys: 100_000}, false},
		"a full source that does not evict": {guarding("noeviction", 0, false), demand{replies: 1 << 20}, true},
		"replies would make a source evict": {guarding("allkeys-lru", 1<<20, false), demand{replies: 1 << 20}, false},
		"a source has nothing to evict":     {guarding("volatile-lru", 0, false), demand{replies: 1 << 20}, true},
	} {
		if err := test.guard.fits(test.demand); errors.As(err, new(*RoomError)) == test.fits {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStepsShrinkWithTheRoom(t *testing.T) {
	var keys []*keyInfo
	for _, size := range []int64{30 << 10, 30 << 10, 30 << 10, 1 << 20, 1} {
		keys = append(keys, &keyInfo{size: size})
	}
	for free, want := range map[int64][]int{8 << 20: {3, 1, 1}, 512 << 10: {2, 1, 1, 1}, 0: {1, 1, 1, 1, 1}} {
		var got []int
		for step := range guarding("allkeys-lru", free, false).steps(keys) {
			got = append(got, len(step))
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %d bytes free, the steps have %v keys, want %v", free, got, want)
		}
	}
}

func TestTablesDoubleWhereEitherServerWould(t *testing.T) {
	for _, test := range []struct{ entries, more, bytes int64 }{
		{600, 0, 0},
		{600, 296, 0},
		{600, 297, 16 << 10},   // Valkey, past 7/8 of 1024
		{1000, 24, 0},          // Valkey has doubled, and Redis is yet to.
		{1000, 25, 16 << 10},   // Redis, past 1024
		{0, 10_000, 128 << 10}, // Only the last table counts.
	} {
		if got := doubling(test.entries, test.more); got != test.bytes {
			t.Errorf("%d more than %d entries: got %d bytes, want %d", test.more, test.entries, got, test.bytes)
		}
	}
}
