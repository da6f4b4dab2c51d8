package admission

import "cmp"

// smallMoves is how much of moves a namespace may run ahead of any grant.
const smallMoves = 32 << 10

// A Verdict says what becomes of a write.
type Verdict uint8

// The verdicts.
const (
	Allow Verdict = iota
	// AllowShrinkOnly lets a script run although its namespace is full. As in Redis, it may
	// add data only once it has removed some: that is how queues are drained.
	AllowShrinkOnly
	Wait
	Deny
	// Unknown means that the backend cannot be measured now.
	Unknown
)

// A Charge is an admitted write. Pass it to Settle once the backend has answered.
type Charge struct {
	gate         *Account
	bytes, price int64 // the second is the part that is for runs
	buffer, runs int64
}

// Limited reports whether writes must be admitted at all.
func (b *Controller) Limited() bool { return b.gated.Load() }

// Epoch changes whenever a key of the gate's app may have vanished while its
// memory is still taken or has gone to another: with each grant, and each Moved.
func (g *Account) Epoch() int64 { return g.book.epoch.Load() + g.app.moves.Load() }

// Moved notes a command that may have renamed a key.
func (g *Account) Moved() { g.app.moves.Add(1) }

// Bytes returns the size of the charge.
func (c Charge) Bytes() int64 { return c.bytes + c.buffer }

// bound returns the usage from which the gate is full, or 0 if it cannot be.
func (g *Account) bound() int64 {
	if !g.last.Stuck {
		return 0
	}
	ceiling := g.app.ceiling
	if g.app.config.Tenanted && g.name.Tenant == "" {
		ceiling = g.app.sharedCeiling
	}
	return min(cmp.Or(g.last.Limit, ceiling), cmp.Or(ceiling, g.last.Limit))
}

func (g *Account) full() bool {
	bound := g.bound()
	return bound > 0 && (g.last.Bytes >= bound || bound == 1)
}

// Full reports whether Admit would refuse any write.
func (g *Account) Full() bool {
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	if !g.full() {
		return false
	}
	g.noteRefusal()
	return true
}

// noteRefusal has the leader told of a refusal, unless that is for the gate's own limit.
func (g *Account) noteRefusal() {
	if g.last.Limit == 0 || g.last.Bytes < g.last.Limit {
		g.refused = true
		g.book.list(g)
	}
}

// Admit decides on a write. After Wait, the waiter is told when to ask again.
func (g *Account) Admit(c Cost, waiter Waiter) (Charge, Verdict) {
	b := g.book
	b.mu.Lock()
	defer b.mu.Unlock()
	g.idle = 0
	r := &g.runs
	if c.Kinds&^r.kinds != 0 {
		r.kinds, r.window = r.kinds|c.Kinds, b.firstWindow()
	}
	charge := Charge{gate: g, price: c.Runs * r.price, buffer: c.Buffer, runs: c.Runs}
	charge.bytes = c.Bytes + charge.price
	verdict := g.judge(c, charge.bytes)
	switch verdict {
	case Allow, AllowShrinkOnly:
		g.open += charge.bytes
		g.app.open += charge.bytes
		b.backend.open += charge.bytes + charge.buffer
		r.open += c.Runs
		return charge, verdict
	case Wait:
		if b.down {
			return Charge{}, Unknown
		}
		b.waiters[waiter], b.held = struct{}{}, b.held+c.Held
		b.list(g)
		b.nudge()
	case Deny, Unknown:
		r.price /= 2 // It would otherwise never be seen to have fallen.
	}
	return Charge{}, verdict
}

// judge decides on a command that may keep size bytes.
func (g *Account) judge(c Cost, size int64) Verdict {
	verdict, all := Allow, size+c.Buffer+c.Held
	smallMove := c.Move && g.used()+size < smallMoves
	switch {
	case size > 0 && g.full():
		g.fullAt = cmp.Or(g.fullAt, g.last.Bytes)
		if (!c.Script && !c.Move) || g.last.Bytes > g.fullAt+g.fullAt/16+64<<10 {
			g.noteRefusal()
			return Deny
		}
		if g.used() > g.fullAt/32+32<<10 {
			return Wait
		}
		verdict = AllowShrinkOnly
	case g.limits.Memory > 0 && c.Least > g.limits.Memory:
		return Deny
	case smallMove:
	case g.last.TooBig > 0 && all >= g.last.TooBig:
		g.refused = true
		g.book.list(g) // The next grant lifts the refusal.
		return Deny
	case size == 0:
	case g.capped && g.used() >= g.room: // As in Redis, the write that crosses the limit is let in.
		return Wait
	default:
		g.fullAt = 0
	}
	switch {
	case smallMove:
	case !g.runs.allow(c.Runs):
		return Wait
	case size+c.Buffer <= g.last.Pass:
		g.last.Pass -= size + c.Buffer
	case !g.takeRoom(size, c.Buffer):
		if verdict == AllowShrinkOnly && g.used() == 0 {
			return Deny
		}
		if (g.app.exceeds(size+c.Held) || g.book.backend.exceeds(all)) && all > g.want.Need {
			g.want = Want{Need: all, Least: c.Least + size - c.Bytes + c.Held, Buffer: c.Buffer}
		}
		return Wait
	}
	return verdict
}

// takeRoom reports whether a command fits what the gate shares with others: its app's credit, and the backend's.
func (g *Account) takeRoom(size, buffer int64) bool {
	backend := &g.book.backend
	if size > 0 && !g.app.fits(size) && !g.app.lends(g.used()+size) {
		return false
	}
	size += buffer
	if backend.fits(size) {
		return true
	}
	// An app of many tenants must leave the other apps some of the reserve too.
	if !backend.lends(g.used()+size) || g.app.borrowed+size > backend.left() {
		return false
	}
	g.app.borrowed += size
	return true
}

// Settle notes that the write has run, or never will. It does nothing for a zero Charge.
func (c Charge) Settle() {
	g := c.gate
	if g == nil {
		return
	}
	b, r := g.book, &g.runs
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, level := range [...]*credit{&g.credit, &g.app.credit, &b.backend} {
		level.open, level.done = level.open-c.bytes, level.done+c.bytes
	}
	b.backend.open -= c.buffer
	r.open, r.done, r.priced = r.open-c.runs, r.done+c.runs, r.priced+c.price
	b.list(g)
	if g.low() || g.app.low() || b.backend.low() || 2*r.done > r.window || len(b.waiters) > 0 {
		b.nudge()
	}
}

func (b *Controller) list(g *Account) {
	if !g.listed {
		g.listed, b.dirty = true, append(b.dirty, g)
	}
}

func (b *Controller) nudge() {
	select {
	case b.kick <- struct{}{}:
	default:
	}
}

// changed has all waiting writes try again.
func (b *Controller) changed() {
	gated := b.granted.Bounded
	for _, a := range b.apps {
		gated = gated || a.boundsMemory
	}
	b.gated.Store(gated)
	b.epoch.Add(1)
	for waiter := range b.waiters {
		waiter.Retry()
	}
	clear(b.waiters)
	b.held = 0
}
