package gateway

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keyCounts is INFO's section Keyspace.
type keyCounts [keyspace.Databases]struct {
	keys, expires int
	ttls          float64
}

func (k *keyCounts) add(db int, ttl int64) {
	k[db].keys++
	if ttl >= 0 {
		k[db].expires++
		k[db].ttls += float64(ttl)
	}
}

func (k *keyCounts) lines() string {
	if k == nil {
		return ""
	}
	var r report
	for db, count := range k {
		if count.keys > 0 {
			mean := count.ttls / float64(max(count.expires, 1))
			r.field(fmt.Sprint("db", db), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%.0f", count.keys, count.expires, mean))
		}
	}
	return r.text.String()
}

func hasSection(sections [][]byte, names ...string) bool {
	return slices.ContainsFunc(sections, func(section []byte) bool {
		return slices.ContainsFunc(names, func(name string) bool { return resp.IsKeyword(section, name) })
	})
}

// namesKeyspace reports whether an INFO asks for key counts in so many words.
func namesKeyspace(sections [][]byte) bool {
	return hasSection(sections, "keyspace")
}

// answerInfo answers from what the gateway already knows, so it costs the backend nothing.
func answerInfo(s *session, out []byte, args [][]byte) []byte {
	return s.proto.AppendVerbatim(out, infoText(s, texts(args[1:]), ""))
}

// smallBackend is how many keys a backend may have for a pass over them to be of no account.
const smallBackend = 20_000

// cmdInfo adds key counts. Many clients send INFO as they connect, and monitors all the time. So unless it names
// that section, it counts only a small namespace whose keys are cheap to find, and otherwise takes those of a census.
func cmdInfo(c *call) outcome {
	s, sections := c.s, c.args[1:]
	named, wanted := namesKeyspace(sections), texts(sections)
	if !named && len(sections) > 0 && !hasSection(sections, "default", "all", "everything") {
		s.out.reply(s.infoReply(wanted, ""))
		return done
	}
	p := passOverAll(s).indexed(nil).match(func(at *routing.Location) string { return at.Space.Everything() })
	sources, _ := p.sources()
	switch {
	case sources == nil || (!named && (s.isOperator || s.ns.paused)):
		s.replyWithCensus(wanted, renewNever)
		return done
	case s.ns.paused:
		return s.thread.paused.add(s)
	case !s.backend.mayBeginPass(false):
		return s.suspend(waitReplies)
	}
	indexed := p.walk != nil && s.thread.gateway.indexes.Built(sources)
	small := s.ns.direct != nil && client.Info(c.serverInfo().Fields).Part("db0", "keys") <= smallBackend
	if small && !indexed && (!named || s.isOperator) { // An index would go on costing after the count.
		p.walk = nil
	}
	renew, cheap := renewIfDue, indexed || small
	if c.isInfoGreeting() {
		renew, cheap = renewNever, indexed
		if small {
			renew = renewAtLeisure
		}
	}
	if !named && (!cheap || s.thread.now < s.ns.tooManyUntil) {
		s.replyWithCensus(wanted, renew)
		return done
	}
	p.count(named, func(counts *keyCounts) []byte {
		if counts == nil && !named {
			s.suspend(waitCommand)
			s.thread.loop.Post(func() { s.replyAfterPass(wanted, renew) })
			return nil
		}
		return s.infoReply(wanted, counts.lines())
	})
	return done
}

// replyAfterPass is replyWithCensus for a pass that has given up, once its last step is out of the way.
func (s *session) replyAfterPass(wanted []string, renew renewal) {
	if s.state != closed {
		s.resume(waitCommand)
		s.replyWithCensus(wanted, renew)
	}
}

// isInfoGreeting reports whether an INFO seems to be part of a client's setting up of its connection.
func (c *call) isInfoGreeting() bool {
	last := c.s.client.lastCommand
	return len(c.args) == 1 && (last == nil || (last.Group == "connection" && last.Name != "ping"))
}

// count runs the pass, and gives reply the counts, or nil if they cannot be had.
func (p *keyPass) count(named bool, reply func(*keyCounts) []byte) {
	s, counts, seen := p.s, new(keyCounts), newSeenKeys()
	if !named && p.walk != nil {
		p.walk.IfBuilt = true
		p.walk.otherwise = func() []byte { return reply(nil) }
	}
	tooMany := func() bool { return !named && len(seen.digests) > lua.MaxNames }
	p.visit = func(at *routing.Location, keys []foundKey) bool {
		for _, f := range keys {
			switch {
			case !seen.add(f.stored):
				continue
			case p.walk != nil:
				counts.add(f.db, f.ttl)
			default:
				p.askTTL(at, f, counts)
			}
			p.kept += seenBytes
		}
		return !tooMany()
	}
	p.failed = func([]byte) []byte { return reply(nil) }
	p.end = func() []byte {
		switch {
		case tooMany():
			s.ns.tooManyUntil = s.thread.now + tooManyFor
			return reply(nil)
		case p.walk != nil:
			return reply(counts)
		}
		return p.afterReplies(func() []byte {
			if p.failure != nil {
				return reply(nil)
			}
			return reply(counts)
		})
	}
	p.step()
}

func (p *keyPass) askTTL(at *routing.Location, f foundKey, counts *keyCounts) {
	p.chargeStep(keysTime(at.Pools.Info(), 1))
	route := at.RouteToKey(string(f.stored), upstream.Reads|upstream.Apart)
	p.s.backend.sendInternal(route, resp.AppendCommand(nil, []byte("PTTL"), f.stored), 1, func(frame []byte) []byte {
		if resp.IsError(frame) {
			p.failure = bytes.Clone(frame)
		} else if ttl := resp.Decode(frame).Int(); ttl != -2 {
			counts.add(f.db, int64(ttl))
		}
		return nil
	})
}
