package gateway_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestInfoAndConfigShowNothingOfANeighbour(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		neighbour, a := w.login("prod.shop"), w.login("prod.auth")
		fill(neighbour, "k", 10)
		neighbour.Want("GET k1", `"v"`)
		pipeline(t, a, "SET k v", "+OK", "MGET k x y", `["v" nil nil]`, "GET k", `"v"`, "SHUTDOWN", "-NOPERM...")
		for name, want := range map[string]string{
			"redis_version": field(w.direct, "redis_version"), "maxmemory_policy": "noeviction", "loading": "0", "role": "master",
			"connected_clients": "1", "keyspace_hits": "2", "keyspace_misses": "2", "refused_commands": "1", "db0": "keys=1,expires=0,avg_ttl=0", "config_file": "",
		} {
			if got := field(a, name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
		pipeline(t, a, "INFO CLUSTER", `"# Cluster\r\ncluster_enabled:0\r\n"`, "INFO none", `""`, "ROLE", `["master" :0 []]`,
			"CONFIG GET Databases maxmemory-p*", `["databases" "16" "maxmemory-policy" "noeviction"]`, "CONFIG GET appendonly", `["appendonly" "no"]`,
			"CONFIG GET dir requirepass masterauth port", "[]", "CLUSTER SLOTS", "-ERR This instance has cluster support disabled")
	})
}

func TestClientCommandsReachOnlyTheSameLogin(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, worker := w.login("prod.billing.a"), w.login("prod.billing.a")
		neighbours := []*redistest.Client{w.login("prod.billing.b"), w.login("prod.billing"), w.login("prod.auth")}
		pipeline(t, worker, "CLIENT SETNAME worker", "+OK", "CLIENT GETNAME", `"worker"`)
		worker.Send("CLIENT", "SETNAME", "x\nid=1")
		worker.Expect("-ERR Client names cannot...")
		list := a.Do("CLIENT", "LIST").Text
		if strings.Count(list, "\n") != 2 || !strings.Contains(list, " name=worker ") || !strings.Contains(list, " addr="+worker.Conn.LocalAddr().String()+" ") {
			t.Fatalf("CLIENT LIST:\n%s", list)
		}

		id := worker.Do("CLIENT", "ID").Text
		worker.Write(commands("BLPOP q 0", "BLPOP q 0"))
		w.awaitBlocked(1)
		for _, neighbour := range neighbours {
			pipeline(t, neighbour, "CLIENT UNBLOCK "+id, ":0", "CLIENT KILL ID "+id, ":0", "CLIENT KILL TYPE normal", ":0",
				"CLIENT KILL "+worker.Conn.LocalAddr().String(), "-ERR No such client", "CLIENT LIST ID "+id, `""`)
		}
		a.Want("CLIENT UNBLOCK "+id+" ERROR", ":1")
		worker.Expect("-UNBLOCKED...")
		a.Want("CLIENT KILL ID "+id, ":1")
		wantClosed(t, worker)
		a.Want("CLIENT KILL TYPE normal SKIPME no", ":1")
		wantClosed(t, a)
	})
}

func TestClientReply(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		a := w.login("prod.auth")
		a.Write(commands("INCR n", "CLIENT REPLY OFF", "INCR n", "KEYS *", "NONE", "CLIENT REPLY ON", "CLIENT REPLY SKIP", "BLPOP q 0.01", "INCR n"))
		for _, want := range []string{":1", "+OK", ":3"} {
			a.Expect(want)
		}
	})
}

func TestNoTouchStaysWithItsClient(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		w := newWorld(t, redistest.Start(t, f, "--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0"))
		a, other := w.login("prod.auth"), w.login("prod.auth")
		if want := w.direct.Do("CLIENT", "NO-TOUCH", "ON"); want.IsError() {
			a.Want("CLIENT NO-TOUCH ON", want.String())
			return
		}
		pipeline(t, a, "SET k v", "+OK", "CLIENT NO-TOUCH ON", "+OK", "GET k", `"v"`, "OBJECT FREQ k", ":5")
		pipeline(t, other, "GET k", `"v"`, "OBJECT FREQ k", ":6")
		pipeline(t, a, "CLIENT NO-TOUCH OFF", "+OK", "GET k", `"v"`, "OBJECT FREQ k", ":7")
	})
}
