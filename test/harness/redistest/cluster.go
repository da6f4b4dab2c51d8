package redistest

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/client"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A Cluster is three shards that end with their test.
type Cluster struct {
	// Nodes are the first primaries, and then their replicas, if any, in the same order.
	Nodes []*Server

	t proctest.TB
}

// StartCluster starts three primaries, each with a replica if replicated is set,
// and waits until all are in step. args are added to each node's command line. A
// node is taken for dead after a minute unless they set cluster-node-timeout.
func StartCluster(t proctest.TB, f Flavor, replicated bool, args ...string) *Cluster {
	t.Helper()
	c, nodes := &Cluster{t: t}, 3
	if replicated {
		nodes = 6
	}
	var clients []*Client
	for i := range nodes {
		c.Nodes = append(c.Nodes, c.StartNode(f, args...))
		clients = append(clients, Dial(t, c.Nodes[i].Addr))
		defer clients[i].Close()
		clients[i].Want("CLUSTER SET-CONFIG-EPOCH "+strconv.Itoa(i+1), "+OK")
		if i < 3 {
			clients[i].Want("CLUSTER ADDSLOTSRANGE "+strconv.Itoa(i*hashslot.Count/3)+" "+strconv.Itoa((i+1)*hashslot.Count/3-1), "+OK")
		}
	}
	for i, client := range clients {
		for _, other := range c.Nodes[:i] {
			meet(client, other)
		}
	}
	for i := 3; i < nodes; i++ {
		id := clients[i-3].Do("CLUSTER", "MYID").Text
		Eventually(t, "a replica to know its primary", func() bool { return !clients[i].Do("CLUSTER", "REPLICATE", id).IsError() })
	}
	for i, client := range clients {
		Eventually(t, "the Cluster to form", func() bool {
			known := client.Do("CLUSTER", "NODES").Text
			replicas := strings.Count(known, "slave") - strings.Count(known, "slave -") // One that gossip told of has no primary yet, and gets no vote.
			info := client.Do("CLUSTER", "INFO").Text                                   // Without full coverage required, the state is ok from the start.
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_assigned:16384") && replicas == nodes-3 &&
				(i < 3 || strings.Contains(client.Do("INFO", "replication").Text, "master_link_status:up"))
		})
	}
	return c
}

// StartNode starts a node that has not joined.
func (c *Cluster) StartNode(f Flavor, args ...string) *Server {
	c.t.Helper()
	node := &Server{t: c.t}
	var triedAt string
	node.Server = serve(c.t, f, serverReady, nil, func(addr string) []string {
		if addr != triedAt { // A restart keeps both ports.
			triedAt = addr
			node.busPort = proctest.Port(FreeAddr(c.t))
		}
		return slices.Concat([]string{"--cluster-enabled", "yes", "--cluster-port", node.busPort, "--cluster-node-timeout", "60000", "--cluster-allow-replica-migration", "no",
			"--cluster-replica-validity-factor", "0", "--repl-diskless-sync-delay", "0", "--hz", "50"}, args)
	})
	return node
}

func meet(client *Client, other *Server) {
	client.Want("CLUSTER MEET 127.0.0.1 "+proctest.Port(other.Addr)+" "+other.busPort, "+OK")
}

// Join adds a node from StartNode, as a primary with no slots.
func (c *Cluster) Join(node *Server) {
	c.t.Helper()
	client := Dial(c.t, node.Addr)
	defer client.Close()
	id := client.Do("CLUSTER", "MYID").Text
	for _, other := range c.Nodes {
		meet(client, other)
	}
	for _, other := range c.Nodes {
		Eventually(c.t, "the node to be known", func() bool { return strings.Contains(other.Do("CLUSTER", "NODES").Text, id) })
	}
	Eventually(c.t, "the node to join", func() bool { return strings.Contains(client.Do("CLUSTER", "INFO").Text, "cluster_state:ok") })
	c.Nodes = append(c.Nodes, node)
}

// Addr returns the address of one node.
func (c *Cluster) Addr() string { return c.Nodes[0].Addr }

// Primaries returns the running nodes that take themselves for primaries.
func (c *Cluster) Primaries() []*Server {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(s *Server) bool { return !s.Running() || s.Do("ROLE").Elems[0].Text != "master" })
}

// Owner returns the primary that has a slot, waiting for one if need be.
func (c *Cluster) Owner(slot int) (owner *Server) {
	c.t.Helper()
	Eventually(c.t, "the slot to have an owner", func() bool {
		for _, owner = range c.Primaries() {
			if reply := owner.Do("EXISTS", keyspace.Anchor(slot)); !reply.IsError() || strings.HasPrefix(reply.Text, "ASK") {
				return true
			}
		}
		return false
	})
	return owner
}

// ReplicaOf returns the running node that follows a primary, waiting for one if need be.
func (c *Cluster) ReplicaOf(primary *Server) *Server {
	c.t.Helper()
	at := -1
	Eventually(c.t, "the primary to have a replica", func() bool {
		at = slices.IndexFunc(c.Nodes, func(s *Server) bool {
			return s.Running() && strings.Contains(s.Do("INFO", "replication").Text, "master_port:"+proctest.Port(primary.Addr)+"\r")
		})
		return at >= 0
	})
	return c.Nodes[at]
}

// A Migration is a slot on its way from one primary to another.
type Migration struct {
	c        *Cluster
	slot     string
	From, To *Server
}

// Open begins to migrate a slot.
func (c *Cluster) Open(slot int, to *Server) *Migration {
	c.t.Helper()
	m := &Migration{c: c, slot: strconv.Itoa(slot), From: c.Owner(slot), To: to}
	m.setSlot(to, "IMPORTING", m.From)
	m.setSlot(m.From, "MIGRATING", to)
	return m
}

func (m *Migration) setSlot(on *Server, state string, node *Server) {
	m.c.t.Helper()
	Eventually(m.c.t, "CLUSTER SETSLOT "+state, func() bool {
		return !on.Do("CLUSTER", "SETSLOT", m.slot, state, node.Do("CLUSTER", "MYID").Text).IsError()
	})
}

// Step migrates up to n keys, and reports whether there were any.
func (m *Migration) Step(n int) bool {
	m.c.t.Helper()
	keys := m.From.Do("CLUSTER", "GETKEYSINSLOT", m.slot, strconv.Itoa(n)).Texts()
	if len(keys) == 0 {
		return false
	}
	host, port, _ := net.SplitHostPort(m.To.Addr)
	if reply := m.From.Do(append([]string{"MIGRATE", host, port, "", "0", "60000", "KEYS"}, keys...)...); reply.IsError() {
		m.c.t.Fatalf("MIGRATE: %s", reply)
	}
	return true
}

// Finish migrates the rest, and hands the slot over.
func (m *Migration) Finish() {
	m.c.t.Helper()
	for m.Step(100) {
		continue
	}
	// The target takes an epoch above all that it knows. If the source's were no lower, gossip that is
	// still on its way would take the slot back, and the target would delete the keys.
	Eventually(m.c.t, "the target to know the source's epoch", func() bool {
		return clusterInfo(m.To).Int("cluster_current_epoch") >= clusterInfo(m.From).Int("cluster_current_epoch")
	})
	m.setSlot(m.To, "NODE", m.To)
	for _, node := range m.c.Primaries() {
		m.setSlot(node, "NODE", m.To)
	}
}

func clusterInfo(node *Server) client.Info { return client.ParseInfo(node.Do("CLUSTER", "INFO").Text) }

// Reshard migrates a slot to some other primary.
func (c *Cluster) Reshard(slot int) {
	c.t.Helper()
	primaries := c.Primaries()
	c.Open(slot, primaries[(slices.Index(primaries, c.Owner(slot))+1)%len(primaries)]).Finish()
}

// FailOver has the replica of a slot's owner take its place, with no write lost.
func (c *Cluster) FailOver(slot int) {
	c.t.Helper()
	old := c.Owner(slot)
	port := proctest.Port(old.Addr)
	// A replica with a stale epoch loses the vote, and asks again only in four node timeouts.
	Eventually(c.t, "the nodes to agree", c.agreed)
	Eventually(c.t, "the failover", func() bool {
		for _, node := range c.Nodes {
			if !node.Running() {
				continue
			}
			if role := node.Do("ROLE").Texts(); role[0] == "slave" && role[2] == port && role[3] == "connected" {
				node.Do("CLUSTER", "FAILOVER")
				proctest.Within(attemptTime, func() bool { return old.Do("ROLE").Elems[0].Text == "slave" })
			}
		}
		return old.Do("ROLE").Elems[0].Text == "slave"
	})
}

// agreed reports whether the running nodes see the same primaries, each with its own epoch and the same slots.
func (c *Cluster) agreed() bool {
	views := map[string]bool{}
	for _, node := range c.Nodes {
		if !node.Running() {
			continue
		}
		byEpoch := map[string][]string{}
		for line := range strings.Lines(node.Do("CLUSTER", "NODES").Text) {
			if fields := strings.Fields(line); len(fields) > 8 {
				if byEpoch[fields[6]] != nil {
					return false
				}
				byEpoch[fields[6]] = append(fields[:1], fields[8:]...)
			}
		}
		views[fmt.Sprint(byEpoch)] = true
	}
	return len(views) == 1
}
