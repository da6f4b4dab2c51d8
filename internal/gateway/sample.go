package gateway

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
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

// Backends returns the backends in force, by their names in the configuration.
func (g *Gateway) Backends() map[string]*upstream.Backend {
	backends := map[string]*upstream.Backend{}
	for name, b := range g.view.Load().backends {
		backends[name] = b.Backend
	}
	return backends
}

// Homes returns the backend of every app, and of each tenant that does not live with its app.
func (g *Gateway) Homes() map[keyspace.Name]string {
	v, homes := g.view.Load(), map[keyspace.Name]string{}
	names := v.directory.Apps()
	for _, app := range names {
		for _, tenant := range v.directory.Policy(app).Elsewhere() {
			names = append(names, keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant})
		}
	}
	for _, name := range slices.AppendSeq(names, maps.Keys(v.placement.Moves)) {
		if home := g.Home(name); v.directory.Policy(name) != nil && (name.Tenant == "" || home != g.Home(name.AppName())) {
			homes[name] = home
		}
	}
	return homes
}

// tap returns nil if the current command is not to be sampled.
func (s *session) tap() *counter.Sampler {
	if s.isOperator || s.charged == nil {
		return nil
	}
	return s.w.g.meters.Sampler()
}

// sample may sample the command that has just been dispatched. If it was sent,
// it is the last that is pending.
func (s *session) sample(spec *command.Spec, args [][]byte, sent bool) {
	tap, of := s.tap(), s.charged
	if tap == nil || spec == nil || s.ns == nil || (!sent && (s.tx == nil || s.tx.spoiled)) {
		return
	}
	weight := tap.Weigh(of, rand.Uint32())
	mayFill := of.AwaitsFill.Load() && !spec.Is(command.ReadOnly)
	if weight == 0 && !mayFill {
		return
	}
	key, known := s.firstKey(spec), libraryScript(spec, args)
	t := timing{spec: spec, weight: weight}
	if key != nil {
		t.key, t.reads = tap.Hash(of, key), spec.Flags&(command.Lookup|command.LookupEach)
		if mayFill && (spec.Is(command.DenyOOM) || known == cacheentry.Scripts().Fill) {
			tap.Wrote(of, t.key)
		}
	}
	if weight == 0 {
		return
	}
	if known == cacheentry.Scripts().Read {
		t.reads = command.LookupEntry
	} else if key != nil {
		if _, glances := s.glance(); glances {
			t.reads = 0
		}
	}
	t.sent = tap.Now()
	sample := counter.Sample{Of: of, Kind: counter.Sent, Weight: weight, Command: spec.Name, Key: t.key, At: t.sent}
	counter.SetText(&sample, key)
	tap.Put(&sample)
	// What waits by design, or takes many steps, says nothing of the backend's speed.
	if sent && (key != nil || spec.Name == "exec" || spec.Group == "scripting") && !s.pending.Back().blocks {
		s.pending.Back().timing = t
	}
}

// firstKey returns the current command's first key as its tenant sees it, or nil.
func (s *session) firstKey(spec *command.Spec) (first []byte) {
	r := &s.w.request
	if r.Spec != spec || r.Args == nil {
		return nil
	}
	r.Keys(func(key []byte) bool {
		first = key
		return false
	})
	if s.ns.tenanted {
		_, first, _ = keyspace.CutTenant(first)
	}
	return first
}

// timeReply is given each part of the replies to a sampled command, before it is counted.
func (s *session) timeReply(p *pending, part []byte, last bool) {
	t := &p.timing
	if p.replies > 1 {
		return
	}
	if p.got == 0 && !showsMiss(t.reads, part) {
		t.reads = 0
	}
	if !last {
		return
	}
	tap := s.w.g.meters.Sampler()
	now := tap.Now()
	sample := counter.Sample{Of: p.counters, Kind: counter.Answered, Weight: t.weight, Command: t.spec.Name, Key: t.key, At: now, Took: now - t.sent}
	t.weight = 0
	if t.reads != 0 {
		sample.Kind = counter.Missed
	}
	tap.Put(&sample)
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

// sampleRefusal may sample the refusal of the current command.
func (s *session) sampleRefusal(spec *command.Spec, text string) {
	tap := s.tap()
	if tap == nil {
		return
	}
	sample := counter.Sample{Of: s.charged, Kind: counter.Refused, Weight: tap.Weigh(s.charged, rand.Uint32())}
	if spec != nil {
		sample.Command = spec.Name
	}
	if sample.Weight > 0 {
		text, _, _ = strings.Cut(text, ", with args") // They may be values.
		counter.SetText(&sample, text)
		tap.Put(&sample)
	}
}

// sampleUnknown notes a command that the backend, or the table, does not have.
// Clients try those about their connection, and do without them.
func (s *session) sampleUnknown(spec *command.Spec, name []byte) {
	tap := s.tap()
	if tap == nil || (spec != nil && (s.facts().Dialect.Knows(spec) || spec.Class == command.Local)) {
		return
	}
	sample := counter.Sample{Of: s.charged, Kind: counter.Lacking, Weight: 1}
	counter.SetText(&sample, name)
	if spec != nil {
		sample.Command = spec.Name
	}
	tap.Put(&sample)
}
