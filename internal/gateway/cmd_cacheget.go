package gateway

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// noLease is the token of a load whose result cannot be stored, and which nobody waits for.
	noLease = "none"
	// maxLeaseWait is how long readers are told to wait for room for a lease, before they load without one.
	maxLeaseWait = time.Second
)

// A cacheGet is one CACHE.GET that has been sent.
type cacheGet struct {
	s        *session
	ns       *namespace
	db       int
	pools    *upstream.PoolSet
	key      []byte
	hash     uint64 // of the stored key
	draw     float64
	counters *counter.Set
	shard    *shard
	rejected string         // the id of an entry that was found damaged
	place    *deferredReply // for its reply, once it has taken a second step
}

// cmdCacheGet is CACHE.GET key.
func cmdCacheGet(c *call) translation {
	if c.At.Spread() {
		return failure(errLeaseSpread)
	}
	g := &cacheGet{
		s: c.s, ns: c.s.ns, db: c.db, pools: c.Pools, key: bytes.Clone(c.args[1]),
		draw: rand.ExpFloat64(), counters: c.counters, shard: c.shard,
	}
	c.eachKeyHash(func(hash uint64) { g.hash = hash })
	if t := g.fastRead(c); t.request != nil {
		return t
	}
	return g.script(c)
}

// script runs the script that finds the entry or takes its lease.
func (g *cacheGet) script(c *call) translation {
	charge, verdict := c.admitLease()
	if verdict != admission.Allow {
		c.verdict = admission.Deny
	}
	args := []string{
		leaseVersion, g.rejected, cacheentry.NewToken(), formatMilliseconds(cacheentry.LeaseLength),
		strconv.FormatFloat(g.draw, 'f', 4, 64),
	}
	sent := time.Since(g.s.thread.plainHits.start)
	t := c.runLeaseScript(cacheentry.Scripts().Get, c.entryKeys(), args, func(frame []byte) []byte {
		if resp.IsError(frame) {
			g.refund()
			return g.answerError(frame, verdict)
		}
		found := cacheentry.ParseLookup(frame)
		if !found.Leased() {
			g.refund()
		}
		if found.IsHit {
			g.shard.clock.Set(found.Hit.Now, sent)
		}
		return g.answer(&found, verdict)
	})
	t.charge = charge
	return t
}

// admitLease gets the memory for the lease that a CACHE.GET may take. It never waits, since the command may well be a hit.
func (c *call) admitLease() (admission.Charge, admission.Verdict) {
	if !c.shard.limits.Limited() || c.s.readOnly {
		return admission.Charge{}, admission.Allow
	}
	const records = 3 // the lease, and for a tenant's first its epoch and clock
	name := c.request.Plan(c.scope()).Prefix.Len() + len(c.args[1])
	t, account := c.s.thread, c.account()
	charge, verdict := account.Admit(admission.Cost{Bytes: admission.Allocated(int64(name)) + records*recordBytes}, t)
	if verdict != admission.Wait {
		delete(t.leaseWaits, account)
	} else if t.leaseWaits.note(account, t.now) > maxLeaseWait {
		verdict = admission.Unknown
	}
	return charge, verdict
}

// leaseWaits are the accounts that have no room for a lease yet. A reader may ask again on any connection, so a thread keeps them.
type leaseWaits map[*admission.Account]leaseWait

type leaseWait struct{ first, last time.Duration }

// note returns for how long an account's readers have been told to wait.
func (w leaseWaits) note(account *admission.Account, now time.Duration) time.Duration {
	wait, known := w[account]
	if !known {
		wait.first = now
	}
	wait.last = now
	w[account] = wait
	return now - wait.first
}

func (w leaseWaits) forgetOld(now time.Duration) {
	maps.DeleteFunc(w, func(_ *admission.Account, wait leaseWait) bool { return now-wait.last > maxMemoryWait })
}

// refund gives back the memory for a lease that was not taken, so that hits use up no credit.
func (g *cacheGet) refund() {
	p := g.s.out.pending.Front()
	for _, charge := range p.charges {
		charge.Refund()
	}
	p.charges = nil
}

// answerError turns a lease that there was no memory or no right for into a reply that the reader can use.
func (g *cacheGet) answerError(frame []byte, verdict admission.Verdict) []byte {
	switch {
	case g.s.readOnly && isNoPermission(frame):
		return g.load(noLease)
	case !isOOM(frame):
		return frame
	case verdict == admission.Wait: // Room is on its way, and without a lease all readers would load.
		return g.wait(0)
	}
	return g.load(noLease)
}

func (g *cacheGet) answer(found *cacheentry.Lookup, verdict admission.Verdict) []byte {
	hit, sound := &found.Hit, found.IsHit && found.Hit.Intact
	g.s.thread.plainHits.note(g.hash, sound && !hit.Tagged)
	switch {
	case sound && found.Leased():
		return g.hit("refresh", hit, found.Ticket.String())
	case sound:
		return g.hit("hit", hit, "")
	case found.Leased():
		return g.load(found.Ticket.String())
	case found.IsHit && g.rejected == "":
		g.rejected = hit.ID
		return g.followUp()
	case found.IsHit || (verdict != admission.Allow && verdict != admission.Wait): // The holder's fill cannot land.
		return g.load(noLease)
	}
	return g.wait(found.Waited)
}

// hit gives an entry. One in which the library remembers a not-found has a null for its value.
func (g *cacheGet) hit(status string, hit *cacheentry.Hit, token string) []byte {
	t, length := g.s.thread, 2
	if token != "" {
		length++
	}
	g.counters.Hits.Add(1)
	out := resp.AppendBulk(resp.AppendArray(t.scratch, length), status)
	if hit.Found {
		out = resp.AppendBulk(out, hit.Encoded)
	} else {
		out = g.s.proto.AppendNull(out)
	}
	if token != "" {
		out = resp.AppendBulk(out, token)
	}
	return t.keep(out)
}

func (g *cacheGet) load(token string) []byte {
	g.counters.Misses.Add(1)
	return resp.AppendCommand(nil, "load", token)
}

// wait counts nothing: the read ends as a hit or a miss when it is asked again.
func (g *cacheGet) wait(waited time.Duration) []byte {
	out := resp.AppendBulk(resp.AppendArray(nil, 2), "wait")
	return resp.AppendInt(out, cacheentry.PollAfter(waited).Milliseconds())
}

// followUp runs the script after a first step that has not settled the command. It is called
// with that step's reply, and those of later commands wait behind its own.
func (g *cacheGet) followUp() []byte {
	s := g.s
	if s.ns != g.ns || s.tx != nil || s.out.pending.Front().muted {
		return g.load(noLease)
	}
	c := new(call)
	c.begin(s, s.thread.table.Named("cache.get"), [][]byte{[]byte("CACHE.GET"), g.key}, g.db)
	if refusal := c.resolve(); refusal != "" {
		return resp.AppendError(nil, refusal)
	}
	// Behind a later command that blocks, the script might never run.
	if s.ns.paused || s.blocked() || c.Pools != g.pools || c.At.Spread() {
		return g.wait(0)
	}
	t := g.script(c)
	if g.place == nil {
		g.place = s.out.deferReply()
	}
	s.backend.write(c.Route, t.request, 1, t.owner)
	p := s.out.expect(c.Route, len(t.request))
	p.counters, p.muted, p.more = g.counters, false, false
	p.charges = []admission.Charge{t.charge}
	p.onReply = func(frame []byte) []byte {
		if reply := t.onReply(frame); reply != nil {
			g.counters.BytesOut.Add(uint64(len(reply)))
			s.out.fill(g.place, bytes.Clone(reply))
		}
		return nil
	}
	return nil
}
