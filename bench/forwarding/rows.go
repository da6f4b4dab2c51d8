package forwarding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
)

// A row is one kind of work, where it is done, and what the gateway should reach.
type row struct {
	// name is what -rows matches.
	name, title string

	clients, pipeline int // 50 and 1 if left out
	data
	// command is what redis-benchmark sends, unless there is a load. KEY stands for a random key, and VALUE for a value.
	command string
	load    load
	// writes is the share of the requests that must be seen to change Redis.
	writes float64
	// misses is how many look-ups in a request may find no key.
	misses float64

	setting
	// without lists the routes that cannot do the work.
	without []string
	targets
}

// A setting is how a row's servers differ from the plainest.
type setting struct{ limited, tenants, tls, reconnects, cluster, distant bool }

// targets are the least multiples of other routes' throughput, or 0 for none.
type targets struct {
	ofRedis, ofTwemproxy, ofUncached float64
	// backendCommands is the most that Redis may run for a request.
	backendCommands float64
}

// ofAlone is the target of every row against the same with no second app.
const ofAlone = 0.9

const getScript = "return(redis.call('GET',KEYS[1]))"

// joinScript makes a key's name, and so needs the prelude that keeps a script in its namespace.
const joinScript = "return(redis.call('GET',KEYS[1]..''))"

func rows() []row {
	const get, set = "GET KEY", "SET KEY VALUE"
	var (
		hot      = data{keys: 1_000, size: 224}
		cold     = data{keys: 100_000, size: 64}
		large    = data{keys: 1_000, size: 16 << 10}
		hashes   = data{keys: 10_000, size: 64, hashes: true}
		tenants  = data{keys: 1_000, size: 64, key: "t:" + random + ":k"}
		mget     = "MGET" + strings.Repeat(" KEY", 10)
		noTwem   = []string{twemproxy}
		noRivals = []string{twemproxy, predixy}
	)
	all := []row{
		{name: "hot", title: "Hot GET", data: hot, command: get, targets: targets{backendCommands: 0.1}},
		{name: "hot-p16", title: "Hot GET", pipeline: 16, data: hot, command: get, targets: targets{ofRedis: 1, ofTwemproxy: 1.8, backendCommands: 0.1}},
		{name: "hot-p64", title: "Hot GET", pipeline: 64, data: hot, command: get, targets: targets{ofRedis: 1.4, backendCommands: 0.1}},
		{name: "hot-16k", title: "Hot GET of 16 KiB", data: large, command: get, targets: targets{ofTwemproxy: 1.15, backendCommands: 0.1}},
		{name: "hot-mget", title: "Hot MGET of 10", data: hot, command: mget, targets: targets{backendCommands: 0.1}},
		{name: "zipf-p16", title: "Zipf 1.2, 86% reads", pipeline: 16, data: data{keys: 1_000_000, size: 64}, load: zipf(0.86), writes: 0.1, targets: targets{ofUncached: 1.3}},
		{name: "zipf", title: "Zipf 1.2, 86% reads", data: data{keys: 1_000_000, size: 64}, load: zipf(0.86), writes: 0.1, targets: targets{ofUncached: 0.97}},
		{name: "zipf-reads-p16", title: "Zipf 1.2, only reads", pipeline: 16, data: data{keys: 1_000_000, size: 64}, load: zipf(1), targets: targets{ofUncached: 0.97}},

		{name: "get", title: "GET", data: cold, command: get, targets: targets{ofTwemproxy: 1}},
		{name: "set", title: "SET", data: cold, command: set, writes: 1, targets: targets{ofTwemproxy: 1}},
		{name: "get-p16", title: "GET", pipeline: 16, data: cold, command: get, targets: targets{ofRedis: 0.7, ofTwemproxy: 1.8, ofUncached: 0.97}},
		{name: "set-p16", title: "SET", pipeline: 16, data: cold, command: set, writes: 1, targets: targets{ofRedis: 0.75, ofTwemproxy: 1.8, ofUncached: 0.97}},
		{name: "latency", title: "GET, by the median round trip", clients: 1, data: cold, load: roundTrips, targets: targets{ofTwemproxy: 0.91}},
		{name: "deep", title: "GET", clients: 1, pipeline: 1000, data: cold, command: get, targets: targets{ofRedis: 0.6}},
		{name: "limited", title: "SET under a memory limit", data: cold, command: set, writes: 1, setting: setting{limited: true}, targets: targets{ofRedis: 0.85}},
		{name: "limited-p16", title: "SET under a memory limit", pipeline: 16, data: cold, command: set, writes: 1, setting: setting{limited: true}, targets: targets{ofRedis: 0.6}},
		{name: "set-16k", title: "SET of 16 KiB", data: large, command: set, writes: 1, targets: targets{ofTwemproxy: 1.15}},
		{name: "get-1m", title: "GET of 1 MiB", clients: 10, data: data{keys: 100, size: 1 << 20}, command: get},
		{name: "mget", title: "MGET of 10", data: cold, command: mget},
		{name: "hset-p16", title: "HSET", pipeline: 16, data: hashes, command: "HSET KEY field0 VALUE", writes: 1},
		{name: "hgetall-p16", title: "HGETALL of 10 fields", pipeline: 16, data: hashes, command: "HGETALL KEY"},

		{name: "eval-p16", title: "EVAL of one GET", pipeline: 16, data: hot, command: "EVAL " + getScript + " 1 KEY", targets: targets{ofRedis: 0.5}},
		{name: "evalsha-p16", title: "EVALSHA of one GET", pipeline: 16, data: hot, load: loadingScript(getScript), targets: targets{ofRedis: 0.55}},
		{name: "eval-prelude-p16", title: "EVAL that makes a key's name", pipeline: 16, data: hot, command: "EVAL " + joinScript + " 1 KEY"},
		{name: "evalsha-prelude-p16", title: "EVALSHA that makes a key's name", pipeline: 16, data: hot, load: loadingScript(joinScript)},
		{name: "multi", title: "MULTI, SET, GET, EXEC", data: cold, load: transactions, writes: 1, without: noTwem},
		{name: "blpop", title: "BLPOP on a list that has elements", data: data{size: 64}, load: blockingPops, writes: 1, without: noTwem, targets: targets{ofRedis: 0.8}},
		{name: "pubsub", title: "Messages to 50 subscribers", pipeline: 16, data: data{size: 64}, load: fanOut, without: noTwem},
		{name: "lease-hit-p16", title: "CACHE.GET that hits", pipeline: 16, data: hot, load: leaseHits, without: noRivals},
		{name: "lease-load", title: "CACHE.GET, CACHE.FILL, DEL", data: data{size: 224}, load: leaseLoads, writes: 1, misses: 2, without: noRivals},

		// redis-benchmark would time its handshakes too.
		{name: "tls", title: "GET over TLS", data: cold, load: uniform(get), setting: setting{tls: true}, without: noRivals},
		{name: "tls-p16", title: "GET over TLS", pipeline: 16, data: cold, load: uniform(get), setting: setting{tls: true}, without: noRivals},
		{name: "connect", title: "A new connection for each GET", data: cold, command: get, setting: setting{reconnects: true}, targets: targets{ofRedis: 0.8}},
		{name: "tenants", title: "SET for 1,000 tenants on one login", data: tenants, command: set, writes: 1, setting: setting{tenants: true}},
		{name: "tenants-p16", title: "SET for 1,000 tenants on one login", pipeline: 16, data: tenants, command: set, writes: 1, setting: setting{tenants: true}},
		// To learn that a slot has not moved, a gateway may ask for a key there that does not exist.
		{name: "cluster-hot-p16", title: "Cluster: hot GET", pipeline: 16, data: hot, load: uniform(get), misses: 0.1, setting: setting{cluster: true}, without: noTwem, targets: targets{backendCommands: 0.1}},
		{name: "cluster-set-p16", title: "Cluster: SET for 1,000 tenants", pipeline: 16, data: tenants, load: uniform(set), writes: 1, setting: setting{cluster: true, tenants: true}, without: noTwem},
		// With more clients the relay would be the bottleneck of Redis directly, for which it carries a connection each.
		{name: "distant", title: "GET, backend 1 ms away", clients: 10, data: cold, command: get, setting: setting{distant: true}},
		{name: "distant-p16", title: "GET, backend 1 ms away", clients: 10, pipeline: 16, data: cold, command: get, setting: setting{distant: true}},
	}
	for i := range all {
		w := &all[i]
		switch {
		case w.clients == 1:
			w.title += ", one client"
		case w.clients > 1:
			w.title += fmt.Sprintf(", %d clients", w.clients)
		}
		if w.pipeline > 1 {
			w.title += fmt.Sprintf(", pipeline %d", w.pipeline)
		}
		w.clients = cmp.Or(w.clients, 50)
		w.pipeline = cmp.Or(w.pipeline, 1)
		if w.load == nil {
			w.load = repeated(w.command)
		}
	}
	return all
}

// RowNames lists what -rows chooses from.
func RowNames() (names []string) {
	for _, w := range rows() {
		names = append(names, w.name)
	}
	return names
}

// takes reports whether the row is measured by a route. A rival needs its program, and
// the gateway is run without its read cache only where a target speaks of that cache.
func (w row) takes(name string, o rig.Options) bool {
	switch {
	case name == gateway:
		return true
	case name == baseline:
		return o.Baseline != ""
	case !slices.Contains(o.Routes, name), slices.Contains(w.without, name):
		return false
	case name == predixy:
		return o.Predixy != ""
	case name == uncached:
		return w.ofUncached > 0 || w.backendCommands > 0
	}
	return true
}
