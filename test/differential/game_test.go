package differential

import (
	"slices"
)

// A game plays generated commands on three clients: two that work, and one that subscribes.
type game struct {
	*generator
	workers    [2]*pair
	subscriber *pair
	scripted   bool // the workers make their calls from Lua

	avoids func(words []string) bool // may be nil
	names  bool                      // a script's arguments must name its tenant

	templates []template
	deck      []template // the templates not yet played in this round
	listens   []template
	wakes     []template
}

// playDeck plays every template once, in random order and in random company.
func (g *game) playDeck() {
	g.rehome()
	if g.scripted { // A namespace that holds too many scripts loses some.
		g.workers[0].do(literal("SCRIPT", "FLUSH"))
	}
	g.deck = slices.Clone(g.templates)
	g.Shuffle(len(g.deck), func(i, j int) { g.deck[i], g.deck[j] = g.deck[j], g.deck[i] })
	for len(g.deck) > 0 {
		worker := pick(g.generator, g.workers[:])
		switch n := g.IntN(20); {
		case n < 9:
			g.alone(worker)
		case n < 12:
			calls := g.batch(solo)
			g.amidReads(worker, calls, func() { worker.do(calls...) })
		case n < 15:
			g.transaction(worker)
		case n < 19:
			g.publishAndSubscribe(worker)
		default:
			g.wake()
		}
	}
	g.subscriber.listen()
}

// quit ends the game as a client would.
func (g *game) quit() {
	for _, p := range append(g.workers[:], g.subscriber) {
		p.do(literal("QUIT"))
		if !p.under.Closed() {
			p.t.Errorf("the %s connection stayed open after QUIT", p.label)
		}
	}
}

// take draws the next template, unless the deck is empty or the template has one of the unwanted traits.
func (g *game) take(unwanted trait) (template, bool) {
	if len(g.deck) == 0 || g.deck[0].traits&unwanted != 0 {
		return template{}, false
	}
	t := g.deck[0]
	g.deck = g.deck[1:]
	return t, true
}

// deal expands t, and sometimes adds a mutation of its subject before the subject itself.
func (g *game) deal(t template, mayMutate bool) []call {
	calls := g.expand(t)
	if last := len(calls) - 1; mayMutate && t.traits&fixed == 0 && g.oneIn(2) {
		if mutant := g.mutate(calls[last]); mutant.mutated {
			calls = slices.Insert(calls, last, mutant)
		}
	}
	return slices.DeleteFunc(calls, func(c call) bool { return g.avoids != nil && g.avoids(c.words()) })
}

// route readies calls for a worker. In a scripted game, they must be played before it is called again.
func (g *game) route(calls []call) []call {
	if g.scripted {
		worker, s := pick(g.generator, g.workers[:]), g.drawStyle()
		s.inline = s.inline && !g.names
		worker.do(g.carry(s, calls)...)
	}
	return calls
}

// alone plays one template, waiting for each reply.
func (g *game) alone(worker *pair) {
	t, _ := g.take(0)
	calls := g.route(g.deal(t, true))
	g.amidReads(worker, calls, func() { g.oneByOne(worker, calls) })
}

func (g *game) oneByOne(worker *pair, calls []call) {
	for _, c := range calls {
		switch mayRefuse := c.mutated && g.underRule(); {
		case cursorIndex(c.name()) > 0:
			worker.pass(c, mayRefuse)
		case mayRefuse:
			worker.doUnlessRefused(c)
		case c.name() == "randomkey":
			worker.randomKey(c)
		default:
			worker.do(c)
		}
	}
}

// batch deals several templates to be sent together. Under the tenant rule it has no mutations, because a
// refusal would come too late to keep the command from the private server.
func (g *game) batch(unwanted trait) []call {
	var calls []call
	for range 1 + g.IntN(6) {
		if t, ok := g.take(unwanted); ok {
			calls = append(calls, g.deal(t, !g.underRule() && g.oneIn(2))...)
		}
	}
	return g.route(calls)
}

// transaction plays a batch inside MULTI, sometimes after a WATCH that either worker may then spoil.
func (g *game) transaction(worker *pair) {
	if g.oneIn(2) {
		worker.do(literal("UNWATCH"))
	}
	if g.oneIn(3) {
		key := g.scope + pick(g.generator, g.homes["counter"])
		worker.do(literal("WATCH", key))
		if g.oneIn(2) {
			pick(g.generator, g.workers[:]).do(literal("INCR", key))
		}
	}
	calls := append([]call{literal("MULTI")}, g.batch(solo|noMulti)...)
	if g.oneIn(20) {
		calls = append(calls, literal("MULTI"))
	}
	calls = append(calls, literal(pick(g.generator, []string{"EXEC", "EXEC", "EXEC", "EXEC", "DISCARD"})))

	worker.queue, worker.late = nil, false
	g.amidReads(worker, calls, func() {
		if g.oneIn(2) {
			worker.do(calls...)
			return
		}
		for _, c := range calls {
			worker.do(c)
		}
	})
}

// publishAndSubscribe changes the subscriber's state, and then publishes.
func (g *game) publishAndSubscribe(worker *pair) {
	g.subscriber.listen()
	calls := g.deal(pick(g.generator, g.listens), !g.underRule() && g.oneIn(3))
	// Only the frames of one unsubscription may be reordered, so those go one at a time.
	for _, c := range calls {
		g.subscriber.listen(c)
	}
	messages := make([]call, 3)
	for i := range messages {
		messages[i] = literal(pick(g.generator, []string{"PUBLISH", "SPUBLISH"}), g.drawText("channel"), g.drawText("value"))
	}
	for _, c := range g.route(messages) {
		worker.do(c)
	}
}

// wake has one worker wait for what the other writes. The replies are the same whichever arrives first.
func (g *game) wake() {
	first := g.IntN(2)
	waiter, writer := g.workers[first], g.workers[1-first]
	calls := g.expand(pick(g.generator, g.wakes))
	scene, wait, write := calls[:len(calls)-2], calls[len(calls)-2], calls[len(calls)-1]

	database := literal("SELECT", g.drawText("db"))
	writer.do(database)
	waiter.do(append([]call{database}, scene...)...)
	waiter.send(wait)
	writer.do(literal("PING"), write)
	waiter.receive(wait)
}
