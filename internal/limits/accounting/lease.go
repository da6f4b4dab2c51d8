package accounting

import (
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/cluster"
)

// leaseKey holds the leader's name.
func (a *agent) leaseKey() string { return keyspace.Record("quota", "1", "leader") + a.tag }

// vetoKey is touched, for a millisecond, to abort an eviction.
func vetoKey() string { return keyspace.Record("quota", "1", "veto") }

// leaseScript takes or renews the lease, also when memory is full. A holder that
// no longer hears its own channel has died, and need not be waited for. A full backend
// may have evicted the lease: its holder is then taken to be the last that this agent has heard.
const leaseScript = `#!lua flags=allow-oom
local holder = redis.call('get', KEYS[1]) or ARGV[2]
if holder ~= ARGV[1] and redis.call('pubsub', 'numsub', holder)[2] > 0 then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'px', 2000)
return 1`

func (a *agent) contend() (err error) {
	if a.controller.Front() {
		return nil
	}
	if a.tag, err = localTag(a.node); err != nil {
		return err
	}
	holder := a.name
	if a.leader == nil && time.Since(a.grantedAt) < 3*idleRound {
		holder = a.grantedBy
	}
	held, err := a.conn.Call("EVAL", leaseScript, "1", a.leaseKey(), a.name, holder)
	a.renewed = time.Now()
	switch {
	case redirected(held.Text) && held.IsError(): // The lease's slot is migrating, and another is chosen when it has gone.
	case err != nil:
		return err
	case held.Int() == 1 && a.leader == nil:
		a.leader = newLeader(a)
		a.logger.Info("leading memory accounting")
	case held.Int() == 0 && a.leader != nil:
		a.logger.Info("another gateway leads memory accounting")
		return errStartOver
	}
	return nil
}

// renewIfDue keeps the lease, and the others' trust, through a long round.
func (a *agent) renewIfDue() error {
	if time.Since(a.renewed) < 2*beatEvery {
		return nil
	}
	if _, err := a.publish(&message{}); err != nil {
		return err
	}
	return a.contend()
}

func redirected(refusal string) bool {
	kind, _ := cluster.Refused([]byte("-" + refusal))
	return kind == cluster.Moved || kind == cluster.Ask
}
