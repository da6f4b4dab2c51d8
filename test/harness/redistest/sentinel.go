package redistest

import (
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/sublet/sublet/test/harness/proctest"
)

// Service is the name under which Sentinels know their primary.
const Service = "main"

// Sentinels are three Sentinels that watch a primary and its replica.
type Sentinels struct {
	Watchers []*Server
	Servers  []*Server // the first primary, and its replica

	t proctest.TB
}

// StartSentinels starts them all, and waits until they know each other. args are
// for the servers. A primary is taken for dead after downAfter milliseconds.
func StartSentinels(t proctest.TB, f Flavor, downAfter string, args ...string) *Sentinels {
	t.Helper()
	args = append([]string{"--repl-diskless-sync-delay", "0"}, args...)
	primary := Start(t, f, args...)
	host, port, _ := net.SplitHostPort(primary.Addr)
	s := &Sentinels{t: t, Servers: []*Server{primary, Start(t, f, args...)}}
	s.Servers[1].Do("REPLICAOF", host, port)
	s.AwaitReplica()
	for range 3 {
		file := filepath.Join(t.TempDir(), "sentinel.conf")
		settings := "sentinel monitor main " + host + " " + port + " 2\nsentinel down-after-milliseconds main " + downAfter + "\nsentinel failover-timeout main 3000\n"
		proctest.Must(t, os.WriteFile(file, []byte(settings), 0o600))
		sentinel := serve(t, f, "sentinel id is", []string{file, "--sentinel"}, func(string) []string { return nil })
		s.Watchers = append(s.Watchers, &Server{t: t, Server: sentinel})
	}
	for _, watcher := range s.Watchers {
		Eventually(t, "the Sentinels to meet", func() bool {
			state := watcher.Do("SENTINEL", "MASTER", Service)
			return state.Field("num-other-sentinels").Int() == 2 && state.Field("num-slaves").Int() == 1
		})
	}
	return s
}

// URL returns the backend's URL.
func (s *Sentinels) URL() string {
	return "redis+sentinel://" + strings.Join(s.Addrs(), ",") + "/" + Service
}

// Addrs returns the Sentinels' addresses.
func (s *Sentinels) Addrs() (addrs []string) {
	for _, watcher := range s.Watchers {
		addrs = append(addrs, watcher.Addr)
	}
	return addrs
}

// Primary returns the server that the last Sentinel takes for the primary.
func (s *Sentinels) Primary() *Server {
	address := s.Watchers[2].Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", Service).Texts()
	if net.JoinHostPort(address[0], address[1]) == s.Servers[0].Addr {
		return s.Servers[0]
	}
	return s.Servers[1]
}

// AwaitReplica waits until one of the servers follows the other.
func (s *Sentinels) AwaitReplica() {
	s.t.Helper()
	Eventually(s.t, "the replica to follow", func() bool {
		return strings.Contains(s.Servers[0].Do("INFO", "replication").Text+s.Servers[1].Do("INFO", "replication").Text, "master_link_status:up")
	})
}

// FailOver has the Sentinels promote the replica while the primary lives.
func (s *Sentinels) FailOver() {
	s.t.Helper()
	old := s.Primary()
	Eventually(s.t, "the failover", func() bool {
		s.Watchers[2].Do("SENTINEL", "FAILOVER", Service)
		proctest.Within(attemptTime, func() bool { return s.Primary() != old })
		return s.Primary() != old
	})
}
