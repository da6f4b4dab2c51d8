package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// This file has what an app login's commands need to run across its tenants, as tenants.span allows.

// maxSpanSteps bounds the matching of one page of names, where the gateway does that itself.
const maxSpanSteps = 20_000_000

// routeAcross routes a command whose request Spans.
func (c *call) routeAcross() (refusal string) {
	ns := c.s.ns
	c.shard = ns.homeShard()
	switch {
	case !c.spec.Is(command.Splits): // A pass finds its own way.
		if c.queued {
			return "ERR " + c.spec.Title() + " across tenants is not allowed inside a transaction"
		}
	case ns.direct != nil && !c.spec.Is(command.Grows): // It goes whole, and stays atomic.
	case c.queued:
		return "CROSSSLOT " + c.spec.Title() + " across tenants goes in parts, which a transaction cannot: send it outside MULTI"
	default: // Each tenant has its own server, or pays for its own part.
		c.Split = true
	}
	return ""
}

// passForPattern returns the pass for a SCAN or KEYS. It takes the framed options that it is to have at a location.
func (c *call) passForPattern(options func(at *routing.Location) (int, []byte)) *keyPass {
	if !c.request.Spans {
		p := passOverOne(c.s, c.At, c.Slot)
		n, framed := options(c.At)
		p.options = func(*routing.Location) (int, []byte) { return n, framed }
		return p
	}
	p := passOverAll(c.s)
	counts, framed := map[*routing.Location]int{}, map[*routing.Location][]byte{}
	for _, at := range p.locations {
		counts[at], framed[at] = options(at)
		if at.Space.Layout == keyspace.PinnedTenants { // No one pattern covers both forms of name there. The last MATCH wins.
			counts[at] += 2
			framed[at] = resp.AppendBulk(resp.AppendBulk(framed[at], "MATCH"), at.Space.Everything())
		}
	}
	p.options = func(at *routing.Location) (int, []byte) { return counts[at], framed[at] }
	db, pattern := c.db, string(c.request.Pattern())
	p.sift = func(at *routing.Location, keys []foundKey) []foundKey {
		if at.Space.Layout != keyspace.PinnedTenants {
			return keys
		}
		steps := maxSpanSteps
		keys = slices.DeleteFunc(keys, func(f foundKey) bool { return f.db != db || !glob.MatchWithin(pattern, string(f.key), &steps) })
		if steps < 0 {
			p.failure = resp.AppendError(nil, "ERR this pattern takes too long to match across tenants: use a simpler one")
		}
		return keys
	}
	return p
}

// cancelTenantsLoads dooms the shield's loads of all an app's tenants, and then calls next.
// A load that this pass misses has either begun since, or ended before next begins.
func cancelTenantsLoads(s *session, next func(), failed onReply) {
	locations, cancelled := &s.ns.locations, map[string]bool{}
	p := passOverAll(s).match(func(at *routing.Location) string { return shield.Record(at.Space.Everything()) })
	p.writes, p.failed = true, failed
	p.visit = func(*routing.Location, []foundKey) bool { return true }
	p.others = func(record []byte) {
		stored, _ := shield.KeyOf(string(record))
		_, key, ok := locations.FindAnywhere([]byte(stored))
		tenant := locations.TenantOf(key)
		if !ok || tenant == nil || cancelled[string(tenant)] {
			return
		}
		cancelled[string(tenant)] = true
		at := locations.For(tenant)
		owner := at.Space
		owner.Tenant = string(tenant)
		s.backend.sendInternal(at.RouteToKey(shield.FlushMark(owner), upstream.Apart), shield.CancelAll(owner), 1, func(frame []byte) []byte {
			if resp.IsError(frame) {
				p.failure = bytes.Clone(frame)
			}
			return nil
		})
	}
	p.end = func() []byte {
		return p.afterReplies(func() []byte {
			if p.failure == nil {
				next()
			}
			return failed(p.failure)
		})
	}
	p.step()
}
