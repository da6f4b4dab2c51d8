package upstream

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/topology"
)

// askAtMostEvery keeps a storm of redirections from becoming one of questions.
const askAtMostEvery = 25 * time.Millisecond

func (b *Backend) rest() (hurried bool) {
	start := time.Now()
	if sleep(b.life, nil, askAtMostEvery) {
		sleep(b.life, b.hurry, probeEvery)
	}
	return time.Since(start) < probeEvery
}

// followCluster keeps to one node's view, since views differ while news spreads. It
// turns to the next if that one fails, or has no news though something is amiss.
func (b *Backend) followCluster() {
	for turn, failures := 0, 0; b.life.Err() == nil; turn++ {
		e := b.settings.Load().Endpoint
		candidates := e.candidates(b.Shape().Map)
		err := b.followNode(e.At(candidates[turn%len(candidates)]))
		failures++
		if err == nil {
			failures = 0
		} else if failures%len(candidates) == 0 {
			b.miss(err)
			sleep(b.life, nil, retryEvery)
		}
	}
}

func (b *Backend) followNode(node *Endpoint) error {
	c, err := node.Open(b.life, min(askWithin, b.Timeout()))
	if err != nil {
		return err
	}
	defer c.Close()
	for unexplained := 0; unexplained < 8 && b.life.Err() == nil; {
		m, err := askCluster(c, node)
		if err != nil && strings.Contains(err.Error(), "cluster support disabled") {
			return errNoCluster
		} else if err != nil {
			return err
		}
		unexplained++
		if b.adopt(m) {
			unexplained = 0
		}
		if !b.rest() {
			unexplained = 0
		}
	}
	return nil
}

func (b *Backend) followSentinels() {
	e := b.settings.Load().Endpoint
	var listening sync.WaitGroup
	defer listening.Wait()
	for _, address := range e.addresses() {
		listening.Go(func() {
			for b.listenTo(address); sleep(b.life, nil, probeEvery); {
				b.listenTo(address)
			}
		})
	}
	for epoch, doubted := 0, (time.Time{}); b.life.Err() == nil; b.rest() {
		e = b.settings.Load().Endpoint
		switch v := e.askSentinels(b.life); {
		case v.err != nil:
			b.miss(v.err)
		case v.epoch < epoch && doubted.IsZero():
			doubted = time.Now()
		// Those that know better may be out of reach for a while, or all may have been set up anew.
		case v.epoch >= epoch || time.Since(doubted) > 30*time.Second:
			epoch, doubted = v.epoch, time.Time{}
			b.adopt(topology.Single(v.address))
		}
	}
}

// listenTo hears of a failover at once: writes to the old primary are lost.
func (b *Backend) listenTo(sentinel string) {
	c, err := b.settings.Load().Endpoint.sentinelAt(sentinel).Open(b.life, askWithin)
	if err != nil {
		return
	}
	defer c.Close()
	for _, err = c.Do("SUBSCRIBE", "+switch-master", "+failover-state-reconf-slaves"); err == nil; _, err = c.Await() {
		b.Hurry()
	}
}

// shareLibraries gives a Cluster's new primaries the namespaces' function libraries,
// which Redis keeps for each shard. A replica that was promoted has them already.
func (b *Backend) shareLibraries(old *Shape, fresh []*Node) {
	fresh = slices.DeleteFunc(slices.Clone(fresh), func(n *Node) bool { return slices.Contains(old.Replicas, n.Address) })
	if len(fresh) == 0 {
		return
	}
	from, err := old.lead().endpoint().Open(b.life, askWithin)
	if err != nil {
		return
	}
	defer from.Close()
	libraries, _ := from.Do("FUNCTION", "LIST", "LIBRARYNAME", "sublet1_*", "WITHCODE")
	for _, n := range fresh {
		to, err := n.endpoint().Open(b.life, askWithin)
		if err != nil {
			continue
		}
		for _, library := range libraries.Elems { // It refuses those that it has.
			if _, err := to.Do("FUNCTION", "LOAD", library.Field("library_code").Text); err != nil {
				break
			}
		}
		to.Close()
	}
}
