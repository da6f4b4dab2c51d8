package gateway

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A namespace is what one worker's sessions of one login have in common.
type namespace struct {
	lane
	whereabouts

	w          *ioThread
	name       keyspace.Name
	isOperator bool
	tag        lua.Tag
	meter      *counter.App
	counters   *counter.Set
	sessions   int
	openings   openings
	sizes      sizes
	readers    readers
	state      int // see backendState
	// prefixBytes is the sum of its sessions' prefixCharge.
	prefixBytes int64
	// What is left of matchSteps, and in which tick.
	matchSteps int
	matchedAt  time.Duration

	// A reload replaces these.
	policy   *settings.Policy
	rules    settings.Rules
	tenanted bool                  // a key that starts with t:<tenant>: is that tenant's
	book     *admission.Controller // for ops and connections
	gate     *admission.Account
	paced    bool
	terms    map[termsKey]*lua.Terms // made when first needed
}

// join returns the namespace of a login that the worker's view admits, or else
// why it has no room for another client.
func (w *ioThread) join(name keyspace.Name, operator bool) (ns *namespace, refusal string) {
	ns = w.namespacesOf(operator)[name]
	if ns == nil {
		meters := w.g.meters
		if operator {
			meters = new(counter.Registry)
		}
		ns = &namespace{w: w, name: name, isOperator: operator, tag: lua.TagOf(name), matchedAt: -1, meter: meters.App(name)}
		ns.counters = ns.meter.Tenant([]byte(name.Tenant))
		ns.fullest = ns.trackTo(0)
		ns.bind()
	}
	if most, whose := ns.gate.Connect(false); most > 0 {
		ns.counters.TurnedAway.Add(1)
		return nil, fmt.Sprintf("ERR max number of clients reached: %s may have %d on this gateway", whose, most)
	}
	w.namespacesOf(operator)[name] = ns
	ns.sessions++
	ns.counters.Connections.Add(1)
	ns.counters.Clients.Add(1)
	return ns, ""
}

func (w *ioThread) namespacesOf(operator bool) map[keyspace.Name]*namespace {
	if operator {
		return w.operated
	}
	return w.namespaces
}

func (w *ioThread) leave(ns *namespace) {
	if ns == nil {
		return
	}
	ns.gate.Disconnect()
	ns.counters.Clients.Add(-1)
	ns.sessions--
	if ns.sessions == 0 {
		delete(w.namespacesOf(ns.isOperator), ns.name)
	}
}

// bind brings the namespace in line with the worker's view, and reports whether its keys are elsewhere now.
func (ns *namespace) bind() (moved bool) {
	w := ns.w
	ns.policy = w.view.directory.Policy(ns.name)
	ns.rules = ns.policy.Rules(ns.name)
	backend, _ := w.view.home(ns.name.AppName())
	ns.book, ns.terms = backend.front, nil
	ns.tenanted = ns.rules.Pooled
	if ns.isOperator {
		ns.policy, ns.rules, ns.book = ns.policy.Lifted(), settings.Rules{}, admission.NewController(new(counter.Registry))
	}
	if gate := ns.book.Account(ns.name); gate != ns.gate {
		for range ns.sessions {
			ns.gate.Disconnect()
			gate.Connect(true)
		}
		ns.gate = gate
	}
	ns.paced = ns.gate.Paced()
	return ns.locate()
}

type termsKey struct {
	dialect *command.Dialect
	verdict admission.Verdict
}

// scriptTerms returns the terms for a script that has had that verdict.
func (ns *namespace) scriptTerms(dialect *command.Dialect, verdict admission.Verdict) *lua.Terms {
	if ns.terms == nil || len(ns.terms) > 32 {
		ns.terms = map[termsKey]*lua.Terms{}
	}
	terms := ns.terms[termsKey{dialect, verdict}]
	if terms == nil {
		elsewhere := slices.Collect(maps.Keys(ns.away))
		if ns.rules.Pooled && ns.home.space.Layout == keyspace.PinnedTenants {
			elsewhere = []string{"*"}
		}
		spread := slices.ContainsFunc(ns.places, (*place).spread)
		terms = lua.NewTerms(&ns.rules, func(spec *command.Spec) bool {
			return ns.policy.Denies(spec) || dialect.Foreign(spec) || (spread && (spec.Name == "scan" || spec.Name == "keys"))
		}, elsewhere)
		if verdict != admission.Allow {
			terms = terms.Full(verdict == admission.AllowShrinkOnly)
		}
		ns.terms[termsKey{dialect, verdict}] = terms
	}
	return terms
}

// visitPeers calls visit for each session of the same login, on that session's
// own loop and one at a time. The session waits meanwhile, and then gets the
// reply that done appends.
func (s *session) visitPeers(visit func(peer *session), done func(out []byte) []byte) {
	s.held = true
	name, workers := s.ns.name, s.w.g.threads
	var step func(int)
	step = func(i int) {
		if i == len(workers) {
			s.w.loop.Post(func() {
				s.held = false
				s.answer(s.w.keep(done(s.w.out)))
				s.wake()
			})
			return
		}
		workers[i].loop.Post(func() {
			if ns := workers[i].namespaces[name]; ns != nil {
				workers[i].each(func(peer *session) {
					if peer.ns == ns && peer.state < closing {
						visit(peer)
					}
				})
			}
			step(i + 1)
		})
	}
	step(0)
}
