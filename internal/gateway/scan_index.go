package gateway

import (
	"errors"
	"time"

	"github.com/sublet/sublet/internal/gateway/keyindex"
	"github.com/sublet/sublet/internal/gateway/keyscan"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// pagePatience is how long a command that has a cursor to give waits for an index, before it gives an empty page.
const pagePatience = time.Second

// An indexWalk is how far a keyPass has got in the index of names, which it uses for as long as there is one.
type indexWalk struct {
	keyindex.Query

	// paged means that the command has a cursor to give.
	paged bool
	// otherwise, if set, gives the reply where there is no index, in the place of a pass.
	otherwise func() []byte
}

// indexed has the pass use the index, for the keys of the namespace that a pattern can match.
func (p *keyPass) indexed(pattern []byte) *keyPass {
	ns := p.s.ns
	if ns.thread.gateway.options.NoIndex || len(pattern) > largeRequest {
		return p
	}
	start, _ := glob.Literal(pattern)
	within := keyindex.All()
	switch tenant := ns.locations.TenantOf(start); {
	case !ns.policy.Tenanted(): // An operator may still name a tenant, of which only the library knows.
		within = keyindex.Of(nil)
	case ns.name.Tenant != "":
		within = keyindex.Of([]byte(ns.name.Tenant))
	case tenant != nil:
		within = keyindex.Of(tenant)
	case !ns.policy.Spelling().MayBegin(start):
		within = keyindex.Of(nil)
	}
	p.walk = &indexWalk{Query: keyindex.Query{Range: within, From: within.First}}
	return p
}

// resumeWalk takes a cursor, and reports whether the pass is done with it. One that the index gave starts over without that.
func (p *keyPass) resumeWalk(cursor string) bool {
	offset, ok := keyscan.ParseIndexCursor(cursor)
	switch {
	case !ok && cursor != "0":
		p.walk = nil
		return false
	case p.walk != nil:
		p.walk.From, p.walk.paged = p.walk.Range.At(offset), true
	}
	return true
}

// cursor returns what resumeWalk takes.
func (w *indexWalk) cursor() string {
	if w.done() {
		return "0"
	}
	return keyscan.IndexCursor(w.Range.Offset(w.From))
}

func (w *indexWalk) done() bool { return w.From == w.Range.End }

// sources returns the servers to ask and the location of each, or nothing if one of them is in trouble.
func (p *keyPass) sources() (sources []keyindex.Source, places []*routing.Location) {
	for _, at := range p.locations {
		pools := at.Pools.All()
		if p.slot != keyscan.AnySlot {
			pools = []*upstream.Pool{at.Pools.PoolOf(p.slot)}
		}
		_, options := p.options(at)
		app := keyindex.App{Space: at.Space.OfApp(), Tenanted: p.s.ns.policy.Tenanted()}
		for _, pool := range pools {
			node := pool.Node()
			if at.Stopped != "" || node.Reachable() != nil || node.Stalled() {
				return nil, nil
			}
			sources = append(sources, keyindex.Source{Server: node, App: app, Slots: pool.Ranges(), Pattern: lastOption(options, "match")})
			places = append(places, at)
		}
	}
	return sources, places
}

// lastOption returns the value that counts for one of SCAN's framed options.
func lastOption(options []byte, name string) (value string) {
	for len(options) > 0 {
		word, rest, _ := resp.CutBulk(options)
		text, rest, _ := resp.CutBulk(rest)
		if resp.IsKeyword(word, name) {
			value = string(text)
		}
		options = rest
	}
	return value
}

// ask asks the index for the next page, and reports false if there is none.
func (p *keyPass) ask() bool {
	t := p.s.thread
	sources, places := p.sources()
	return t.gateway.indexes.Ask(sources, p.walk.Query, func(page keyindex.Page) {
		t.loop.Post(func() {
			p.takeAside(func() []byte { return p.takeIndexPage(places, page) })
		})
	})
}

// takeAside ends a step that had no command on the session's connection.
func (p *keyPass) takeAside(take func() []byte) {
	s := p.s
	if s.state == closed {
		return
	}
	s.ns.scanSteps.End(s)
	s.memory.stored -= p.kept
	s.resume(waitCommand)
	s.backend.use(false)
	if reply := take(); reply != nil {
		s.out.reply(reply)
	}
	s.memory.enforce()
}

func (p *keyPass) takeIndexPage(places []*routing.Location, page keyindex.Page) []byte {
	w := p.walk
	p.chargeStep(keysTime(p.s.serverInfo(), page.Checked))
	switch {
	case errors.Is(page.Err, keyindex.ErrBuilding):
		return p.goOn(!w.paged || p.s.thread.now-p.began < pagePatience)
	case page.Err != nil && w.otherwise != nil:
		return w.otherwise()
	case page.Err != nil:
		p.walk = nil
		return p.goOn(true)
	}
	w.From, w.Anywhere = page.Next, false
	more := true
	for i, at := range places {
		keys := make([]foundKey, 0, len(page.Keys[i]))
		for _, key := range page.Keys[i] {
			if f, ok := p.own(at, key.Stored); ok {
				f.ttl = key.TTL
				keys = append(keys, f)
			}
		}
		if p.sift != nil {
			keys = p.sift(at, keys)
		}
		if p.failure != nil {
			return p.failed(p.failure)
		}
		more = p.visit(at, keys) && more
	}
	if p.s.out.pending.Len() > 0 { // What the visits have sent must not pile up.
		return p.afterReplies(func() []byte { return p.goOn(more) })
	}
	return p.goOn(more)
}
