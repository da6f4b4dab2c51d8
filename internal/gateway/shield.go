package gateway

import (
	"hash/maphash"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// maxShieldedKey keeps matching cheap. Longer keys are not shielded.
	maxShieldedKey = 4 << 10
)

// threadShield is what one thread's sessions know together of shielded keys.
type threadShield struct {
	seed     maphash.Seed
	unfilled unfilled
	habits   map[uint64]*habit // by the hash of the stored key
	waits    map[string]*waitQueue
	// rereadsUntil is set for an app whose reader has waited in vain for its own connection.
	rereadsUntil map[keyspace.Name]time.Duration
}

func newThreadShield() threadShield {
	return threadShield{
		seed: maphash.MakeSeed(), unfilled: unfilled{}, habits: map[uint64]*habit{},
		waits: map[string]*waitQueue{}, rereadsUntil: map[keyspace.Name]time.Duration{},
	}
}

// shieldState is a session's part in the shield.
type shieldState struct {
	s *session

	loads  *loads  // that it has begun, and not filled
	misses []*miss // that wait
	runs   *runs   // nil until its first shielded read
}

// shieldKey returns one of the command's keys if it is shielded, or nil.
func (c *call) shieldKey(key []byte) *shield.Key {
	s, seen, owner := c.s, key, c.At.Space
	if tenant, rest := s.ns.locations.Cut(key); tenant != nil {
		seen, owner.Tenant = rest, string(tenant)
	}
	if len(key) > maxShieldedKey || s.readOnly { // Nobody must wait for a reader who cannot fill.
		return nil
	}
	if rule := shield.Find(s.ns.policy.Shield(), seen); rule != nil {
		return &shield.Key{Stored: c.stored(key), Owner: owner, Rule: rule}
	}
	return nil
}

// shieldKeys returns those of the command's keys that are shielded.
func (c *call) shieldKeys() (keys []*shield.Key) {
	for key := range c.request.Keys {
		if shielded := c.shieldKey(key); shielded != nil {
			keys = append(keys, shielded)
		}
	}
	return keys
}

// translate returns what is sent in place of a command, or a request of nil.
func (sh *shieldState) translate(c *call) translation {
	switch {
	case c.spec.Is(command.Fills):
		return sh.fill(c)
	case c.queued || sh.s.out.muted:
	case c.spec.Name == "mget":
		return sh.readMany(c)
	case c.spec.Name == "get":
		if key := c.shieldKey(c.request.Args[1]); key != nil {
			return sh.read(c, key)
		}
	}
	return translation{}
}

// shieldRoute returns where the shield's own commands about the command's keys go.
func (c *call) shieldRoute() upstream.Route {
	return upstream.Route{Pools: c.At.Pools, Slot: c.Slot, Traits: upstream.Script}
}

// shield is the stage that dooms the loads of the keys that a command may delete.
func (c *call) shield() {
	if !c.forwarded || len(c.s.ns.policy.Shield()) == 0 || c.s.readOnly {
		return
	}
	c.eachPart(func(part *call) {
		route := part.Route
		if c.handler.exec {
			route = c.Route
		}
		if cancellation := part.cancellation(); cancellation != nil {
			c.s.backend.sendGuard(route, cancellation)
		}
	})
}

// cancellation returns what must precede a command that may delete
// shielded keys, or nil. A script is taken to delete those that it declares.
func (c *call) cancellation() []byte {
	r := &c.request
	if c.lists()&lua.Flushes != 0 && !c.s.ns.rules.Pooled {
		return shield.CancelAll(c.At.Space)
	}
	deletes := r.Spec.Is(command.Deletes) || (r.Spec.Is(command.Expires) && expiresNow(r.Spec.Name, r.Args))
	if !deletes || c.libraryScript != nil {
		return nil
	}
	var stored []string
	for _, key := range c.shieldKeys() {
		stored = append(stored, key.Stored)
	}
	if stored == nil {
		return nil
	}
	return shield.Cancel(stored)
}

// expiresNow reports whether a command that sets a TTL sets one that has passed.
func expiresNow(name string, args [][]byte) bool {
	if name == "getex" {
		if len(args) != 4 {
			return false
		}
		name, args = strings.ToLower(quote(args[2], 8)), args[1:]
	}
	when, ok := resp.ParseInt(args[2])
	switch name {
	case "expireat", "exat":
		return ok && when <= time.Now().Unix()
	case "pexpireat", "pxat":
		return ok && when <= time.Now().UnixMilli()
	}
	return ok && when <= 0
}
