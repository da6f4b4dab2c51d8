package linearizable

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// hold waits for the writes under way, and keeps further ones back until release is called.
func hold(writes *sync.RWMutex) (release func()) {
	writes.Lock()
	return writes.Unlock
}

// wipe records that a fault empties the backend at some moment while it runs.
func (w *world) wipe(fault func()) {
	from := w.history.now()
	fault()
	w.history.record(step{commands: []command{{name: "FLUSHALL"}}, connection: faultConnection}, from, resp.Value{Kind: '+', Text: "OK"})
}

func follow(replica *redistest.Server, primary string) {
	replica.Do("REPLICAOF", "127.0.0.1", proctest.Port(primary))
}

// killConnections has the server hang up on the gateways, a few times and with their caches at work.
func (w *world) killConnections() {
	for range 3 {
		w.awaitStretch()
		w.home.Load().Do("CLIENT", "KILL", "TYPE", "normal")
	}
}

func replication(s *redistest.Server) map[string]string {
	return client.ParseInfo(s.Do("INFO", "replication").Text)
}

// stopWrites has a primary take no more writes, and waits until its replica has them all. Reads go on.
func (w *world) stopWrites(primary, replica *redistest.Server) {
	offset := func(s *redistest.Server) int {
		n, _ := strconv.Atoi(replication(s)["master_repl_offset"])
		return n
	}
	redistest.Eventually(w, "the replica to follow", func() bool { return replication(replica)["master_link_status"] == "up" })
	primary.Do("CLIENT", "PAUSE", "60000", "WRITE")
	redistest.Eventually(w, "the replica to catch up", func() bool { return offset(replica) >= offset(primary) })
}

func TestFaultsOfOneServer(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f)
		w := newWorld(t, server.Addr, server)
		w.playThrough("killed connections", tenant(), mixed(), w.killConnections)
		w.playThrough("a frozen server", app(), mixed(), func() {
			server.Freeze()
			time.Sleep(5 * timeToLive)
			server.Thaw()
		})
		w.playThrough("a restart that loses all", app(), mixed(), func() { w.wipe(server.Restart) })
		w.playThrough("a full tracking table", app(), mixed(), func() {
			server.Do("CONFIG", "SET", "tracking-table-max-keys", "1")
			time.Sleep(2 * timeToLive)
			server.Do("CONFIG", "SET", "tracking-table-max-keys", "0")
		})
	})
}
