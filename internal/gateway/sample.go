package gateway

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A timing marks a pending command as sampled, unless its weight is 0.
type timing struct {
	spec   *command.Spec
	sent   time.Duration
	key    uint64
	weight uint32
	reads  command.Flags // how its reply shows a miss
}

// sampler returns nil if the command is not to be sampled.
func (c *call) sampler() *counter.Sampler {
	if c.s.isOperator || c.counters == nil {
		return nil
	}
	return c.s.thread.gateway.counters.Sampler()
}

// sample may sample the command that has just run. If it was sent,
// it is the last that is pending.
func (c *call) sample(sent bool) {
	s, spec := c.s, c.spec
	sampler, of := c.sampler(), c.counters
	if sampler == nil || spec == nil || s.ns == nil || (!sent && (s.tx == nil || s.tx.spoiled)) {
		return
	}
	weight := sampler.Weigh(of, rand.Uint32())
	mayFill := of.AwaitsFill.Load() && !spec.Is(command.ReadOnly)
	if weight == 0 && !mayFill {
		return
	}
	key, known := c.firstKey(), c.libraryScript
	t := timing{spec: spec, weight: weight}
	if key != nil {
		t.key, t.reads = sampler.Hash(of, key)^uint64(s.db), spec.Flags&(command.Lookup|command.LookupEach)
		if mayFill && (spec.Is(command.DenyOOM) || known == cacheentry.Scripts().Fill) {
			sampler.Wrote(of, t.key)
		}
	}
	if weight == 0 {
		return
	}
	if known == cacheentry.Scripts().Read {
		t.reads = command.LookupEntry
	} else if key != nil {
		if _, fast := c.fastRead(); fast {
			t.reads = 0
		}
	}
	t.sent = sampler.Now()
	sample := counter.Sample{Of: of, Kind: counter.Sent, DB: uint8(s.db), Weight: weight, Command: spec.Name, Key: t.key, At: t.sent}
	sample.Reads = spec.Is(command.ReadOnly) || spec.Is(command.Lookup) || known == cacheentry.Scripts().Read
	sample.SetKey(key)
	sampler.Put(&sample)
	// What waits by design, or takes many steps, says nothing of the backend's speed.
	if sent && (key != nil || spec.Name == "exec" || spec.Group == "scripting") && !s.out.pending.Back().blocks {
		s.out.pending.Back().timing = t
	}
}

// sampleUnmatched may sample a name of the command's that only tenants.unmatched allows.
func (c *call) sampleUnmatched() {
	if !c.parsed || c.request.Unmatched == nil {
		return
	}
	sampler := c.sampler()
	if sampler == nil {
		return
	}
	sample := counter.Sample{Of: c.counters, Kind: counter.Unmatched, Weight: sampler.Weigh(c.counters, rand.Uint32())}
	if sample.Weight > 0 {
		counter.SetText(&sample, c.request.Unmatched)
		sampler.Put(&sample)
	}
}

// firstKey returns the command's first key as its tenant sees it, or nil.
func (c *call) firstKey() (first []byte) {
	if !c.parsed {
		return nil
	}
	c.request.Keys(func(key []byte) bool {
		first = key
		return false
	})
	_, first = c.s.ns.locations.Cut(first)
	return first
}

// sampleReply is given each part of the replies to a sampled command, before it is counted.
func (p *pending) sampleReply(sampler *counter.Sampler, part []byte, last bool) {
	t := &p.timing
	if p.replies > 1 {
		return
	}
	if p.got == 0 && upstream.IsFault(part) { // The backend gave no answer, so there is none to time.
		t.weight = 0
		return
	}
	if p.got == 0 && !showsMiss(t.reads, part) {
		t.reads = 0
	}
	if !last {
		return
	}
	now := sampler.Now()
	sample := counter.Sample{Of: p.counters, Kind: counter.Answered, Weight: t.weight, Command: t.spec.Name, Key: t.key, At: now, Took: now - t.sent}
	t.weight = 0
	if t.reads != 0 {
		sample.Kind = counter.Missed
	}
	sampler.Put(&sample)
}

// showsMiss reports whether the start of a reply says that the first key was missing.
func showsMiss(reads command.Flags, part []byte) bool {
	if reads == command.LookupEach && len(part) > 0 && part[0] == '*' {
		_, part = resp.Elements(part)
	}
	if len(part) == 0 {
		return false
	}
	if reads == command.LookupEntry {
		return part[0] == '*'
	}
	return reads != 0 && resp.IsNull(part)
}

// sampleRefusal may sample the refusal of the command.
func (c *call) sampleRefusal(text string) {
	spec := c.spec
	sampler := c.sampler()
	if sampler == nil {
		return
	}
	sample := counter.Sample{Of: c.counters, Kind: counter.Refused, Weight: sampler.Weigh(c.counters, rand.Uint32())}
	if spec != nil {
		sample.Command = spec.Name
	}
	if sample.Weight > 0 {
		text, _, _ = strings.Cut(text, ", with args") // They may be values.
		counter.SetText(&sample, text)
		sampler.Put(&sample)
	}
}

// sampleUnknown notes a command that the backend, or the table, does not have.
// Clients try those about their connection, and do without them.
func (c *call) sampleUnknown() {
	spec, name := c.spec, c.args[0]
	sampler := c.sampler()
	if sampler == nil || (spec != nil && (c.serverInfo().Dialect.Knows(spec) || spec.Class == command.Local)) {
		return
	}
	sample := counter.Sample{Of: c.counters, Kind: counter.Lacking, Weight: 1}
	counter.SetText(&sample, name)
	if spec != nil {
		sample.Command = spec.Name
	}
	sampler.Put(&sample)
}
