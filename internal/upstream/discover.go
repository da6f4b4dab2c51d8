package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/topology"
)

// askWithin bounds a question to one node or Sentinel, since others can be asked.
const askWithin = time.Second

// A Sentinel says that an endpoint's addresses are those of Sentinels.
type Sentinel struct {
	Service            string
	Username, Password string // for the Sentinels themselves
}

// At returns the endpoint of one of the backend's servers.
func (e *Endpoint) At(address string) *Endpoint {
	at := *e
	at.Address, at.Others, at.Sentinel = address, nil, nil
	if address != e.Address && e.Network == "unix" {
		at.Network = "tcp" // A Cluster's nodes name each other so.
	}
	return &at
}

func (e *Endpoint) addresses() []string { return append([]string{e.Address}, e.Others...) }

func (e *Endpoint) host() string {
	if host, _, err := net.SplitHostPort(e.Address); err == nil && e.Network != "unix" {
		return host
	}
	return "127.0.0.1"
}

func (e *Endpoint) sentinelAt(address string) *Endpoint {
	at := e.At(address)
	at.Username, at.Password, at.toSentinel = e.Sentinel.Username, e.Sentinel.Password, true
	return at
}

// askCluster returns the map that one node has.
func askCluster(c *Console, node *Endpoint) (*topology.Map, error) {
	nodes, err := c.Call("CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	slots, err := c.Call("CLUSTER", "SLOTS")
	if err != nil {
		return nil, err
	}
	return topology.Parse(nodes.Text, slots, node.host())
}

// A verdict is one Sentinel's word on where the primary is.
type verdict struct {
	address string
	epoch   int
	err     error
}

func askSentinel(c *Console, service string) (v verdict) {
	var replies []resp.Value
	// The epoch rises when the address changes, so read first it is never too high.
	request := resp.AppendCommand(resp.AppendCommand(nil, "SENTINEL", "MASTER", service), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
	v.err = c.Pipeline(request, 2, func(frame []byte) { replies = append(replies, resp.Decode(frame)) })
	switch {
	case v.err != nil:
	case len(replies[1].Elems) != 2:
		v.err = fmt.Errorf("a Sentinel, asked for the service %q, says: %s", service, replies[0].Text)
	default:
		v.address, v.epoch = net.JoinHostPort(replies[1].Elems[0].Text, replies[1].Elems[1].Text), replies[0].Field("config-epoch").Int()
	}
	return v
}

// askSentinels asks all, and believes the one that has seen the latest failover.
func (e *Endpoint) askSentinels(ctx context.Context) verdict {
	verdicts := make([]verdict, len(e.addresses()))
	var asking sync.WaitGroup
	for i, address := range e.addresses() {
		asking.Go(func() {
			c, err := e.sentinelAt(address).Open(ctx, askWithin)
			verdicts[i].err = err
			if err == nil {
				verdicts[i] = askSentinel(c, e.Sentinel.Service)
				c.Close()
			}
		})
	}
	asking.Wait()
	best := verdict{epoch: -1, err: verdicts[0].err}
	for _, v := range verdicts {
		if v.err == nil && v.epoch > best.epoch {
			best = v
		}
	}
	return best
}

// Discover finds a backend's primaries. known is an earlier result, or nil.
func (e *Endpoint) Discover(ctx context.Context, timeout time.Duration, known *topology.Map) (*topology.Map, error) {
	if e.Sentinel != nil {
		v := e.askSentinels(ctx)
		if v.err != nil {
			return nil, v.err
		}
		return topology.Single(v.address), nil
	}
	var first error
	for _, address := range e.candidates(known) {
		m, err := e.At(address).describe(ctx, timeout)
		if err == nil {
			return m, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// candidates lists the nodes that may know a Cluster's map.
func (e *Endpoint) candidates(known *topology.Map) []string {
	all := e.addresses()
	if known != nil {
		for _, p := range known.Primaries {
			all = append(all, p.Address)
		}
		all = append(all, known.Replicas...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(address string) bool {
		again := seen[address]
		seen[address] = true
		return again
	})
}

func (e *Endpoint) describe(ctx context.Context, timeout time.Duration) (*topology.Map, error) {
	c, err := e.Open(ctx, timeout)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	info, err := c.Call("INFO", "cluster")
	switch {
	case err != nil:
		return nil, err
	case ParseInfo(info.Text)["cluster_enabled"] != "1":
		return topology.Single(e.Address), nil
	}
	return askCluster(c, e)
}

var errNoCluster = errors.New("its URL lists several hosts, which is for a Cluster, and it is not one")
