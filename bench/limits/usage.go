package limits

import (
	"math"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

// A shape is 10 MB or more of one kind of data, beside which Redis's own buffers are small.
type shape struct {
	title        string
	limits       string
	writes, keys int
	command      func(i int) []string
}

func shapes() []shape {
	set := func(size int, options ...string) func(int) []string {
		value := strings.Repeat("v", size)
		return func(i int) []string { return append([]string{"SET", key("k", i), value}, options...) }
	}
	value := strings.Repeat("v", 50)
	return []shape{
		{"Strings of 10 B", roomyLimits, 150_000, 150_000, set(10)},
		{"Strings of 10 B with a TTL", roomyLimits, 150_000, 150_000, set(10, "EX", "3600")},
		{"Strings of 1 KB", roomyLimits, 20_000, 20_000, set(1000)},
		{"Strings of 100 KB", roomyLimits, 300, 300, set(100_000)},
		{"Hashes of 10 fields", roomyLimits, 200_000, 20_000, func(i int) []string { return []string{"HSET", key("k", i/10), key("f", i%10), value} }},
		{"One hash", roomyLimits, 150_000, 1, func(i int) []string { return []string{"HSET", "k", key("f", i), value} }},
		{"One sorted set", roomyLimits, 150_000, 1, func(i int) []string { return []string{"ZADD", "k", key("", i), key("member", i)} }},
		{"One stream", roomyLimits, 200_000, 1, func(int) []string { return []string{"XADD", "k", "*", "f", value} }},
		{"Strings of 10 KB, by census", noLimits, 2000, 2000, set(10_000)},
	}
}

// Usage sets what INFO tells a tenant against how much the backend's used_memory grew.
func Usage(r *rig.Rig) {
	r.Table.Heading("Usage\tKeys\tRedis grew by\tsublet reports\tError\tTarget within 10%%")
	for _, s := range shapes() {
		var truth, reported float64
		r.Run(s.title, func(r *rig.Rig) { truth, reported = weigh(r, s) })
		off := 100 * (reported/truth - 1)
		r.Table.Row("%s\t%d\t%.1f MB\t%.1f MB\t%+.1f%%\t%s", s.title, s.keys, truth/mb, reported/mb, off, stat.Verdict(math.Abs(off) <= 10))
	}
}

func weigh(r *rig.Rig, s shape) (truth, reported float64) {
	backend := r.StartRedis()
	direct, tenant := r.Dial(backend), r.Dial(startGateway(r, backend, s.limits).tenant("prod.billing.acme"))
	direct.Info() // The first INFO allocates.
	before := direct.Info()["used_memory"]
	tenant.Load(s.writes, s.command)
	r.Await("every key to be counted", func() bool { return int(tenant.Info()["sublet_keys"]) == s.keys })
	time.Sleep(time.Second) // for the last writes to be measured, and for Redis to finish rehashing
	return direct.Info()["used_memory"] - before, tenant.Info()["used_memory"]
}
