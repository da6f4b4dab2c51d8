package gateway

import (
	"bytes"
	"time"

	"github.com/sublet/sublet/internal/gateway/keyscan"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A script or a transaction cannot stop for a pass. So if it lists keys, their
// names are gathered first and go along with it, and Lua looks which exist at that point.

const (
	// maxListingAge is how long names may wait to be sent. It is well within the 10 s of listing.lua's journal.
	maxListingAge = 2 * time.Second
	// tooManyFor is how long a namespace's scripts do without names after those were too many.
	tooManyFor = 5 * time.Second
	// maxListingBytes is for namespaces with long names.
	maxListingBytes = 4 << 20

	whyTooMany   = "needs a namespace of at most 5,000 keys inside a script or a transaction: send it by itself"
	whyUnspelled = "cannot be confined to a namespace from this script: spell its name out in redis.call"
	whyApart     = "cannot run inside a script or a transaction, since the keys are on several servers or of several tenants: send it by itself"
)

// A listing is the names for one script or transaction.
type listing struct {
	lua.Listing

	size     int            // of the names
	route    upstream.Route // to its journal
	began    time.Duration
	snapshot *snapshot
}

// lists returns which of the commands that list keys a command is, or may call.
func (c *call) lists() lua.Lists {
	switch {
	case c.handler.exec:
		return c.s.tx.lists
	case c.spec.Name == "info":
		return listsOfInfo(c.args[1:])
	case c.handler.queued != nil:
		return lua.ListsOfCommand(c.spec.Name)
	case c.handler.evaluates:
		return c.listsOfScript()
	}
	return 0
}

func listsOfInfo(sections [][]byte) lua.Lists {
	if namesKeyspace(sections) {
		return lua.Reports | lua.Keyspace
	}
	return lua.Reports
}

func (c *call) listsOfScript() (lists lua.Lists) {
	if digest, ok := lua.ParseDigest(c.args[1]); ok {
		lists = c.s.thread.gateway.scripts.Lists(c.s.ns.name, digest)
		if c.queued {
			lists |= c.s.tx.loaded
		}
	} else {
		lists = lua.ListsOf(c.args[1])
	}
	if first := 3 + c.request.CountKeys(); lists&lua.Relays != 0 && first < len(c.args) {
		relayed := lua.ListsOfCommand(c.args[first])
		if relayed == lua.Reports {
			relayed = listsOfInfo(c.args[first+1:])
		}
		lists |= relayed
	}
	if lists == 0 || c.libraryScript != nil {
		return 0
	}
	return lists &^ lua.Relays
}

// listedTenant returns the tenant whose keys an app login's command lists, as far as that can be told.
// If a script lists another's after all, the server answers that.
func (c *call) listedTenant() []byte {
	if c.tenant != nil || !c.handler.evaluates {
		return c.tenant
	}
	for _, arg := range c.args[3:] {
		if tenant := c.s.ns.locations.TenantOf(arg); tenant != nil {
			return tenant
		}
	}
	return nil
}

// hasNames reports whether a script or a transaction has what it needs to list keys. If not, it sets about getting that.
func (c *call) hasNames() bool {
	s := c.s
	if !c.handler.evaluates && !c.handler.exec {
		return true
	}
	lists := c.lists()
	if lists == 0 || (c.handler.exec && lists == lua.Reports && !s.tx.scriptLists) {
		return true
	}
	if l := s.listing(); l != nil && l.snapshot == s.thread.snapshot && s.thread.now-l.began < maxListingAge {
		c.size += l.size
		return true
	}
	if !s.backend.mayBeginPass(false) {
		s.suspend(waitReplies)
		return false
	}
	tenant := c.listedTenant()
	if c.handler.exec {
		tenant = s.tx.listed
	}
	p := newListing(s, lists, tenant, c.Route)
	if p != nil {
		p.step()
	}
	return p == nil
}

// listing returns the names that the current command has gathered, if any.
func (s *session) listing() *listing {
	if s.attempt == nil {
		return nil
	}
	return s.attempt.listing
}

// newListing gives the session's attempt a listing for what is to run on a route. It returns the pass that fills that, if any.
func newListing(s *session, lists lua.Lists, tenant []byte, route upstream.Route) *keyPass {
	ns, t := s.ns, s.thread
	at := ns.locations.For(tenant)
	owner := at.Space
	l := &listing{began: t.now, snapshot: t.snapshot}
	l.route = upstream.Route{Pools: route.Pools, Slot: route.Slot}
	s.thisAttempt().listing = l
	if tenant != nil {
		owner.Tenant = string(tenant)
		l.Stem = owner.Stem()
	}
	l.Journal = keyspace.Record("made", hashslot.Tag(route.Slot), owner.String())
	l.Refusal = whyApart
	if lists&lua.Reports != 0 {
		l.Info = infoText(s, nil, "")
	}
	scattered := at.Spread() || (tenant == nil && (len(ns.locations.All) > 1 || (at.Cluster && at.Space.Wide())))
	elsewhere := at.Pools != route.Pools || at.SlotOf(tenant) != route.Slot
	optional := lists&(lua.Counts|lua.Flushes) == 0 && (s.tx == nil || !s.tx.needsNames)
	if scattered || elsewhere || lists == lua.Reports || (optional && t.now < ns.tooManyUntil) {
		return nil
	}
	p := passOverOne(s, at, route.Slot).match(func(*routing.Location) string { return owner.Everything() })
	if tenant != nil {
		p.indexed([]byte(at.Spelling.Join(owner.Tenant, "")))
	} else {
		p.indexed(nil)
	}
	if optional && p.walk == nil {
		return nil
	}
	if optional {
		p.walk.otherwise = func() []byte {
			l.began = t.now
			return nil
		}
	}
	l.gather(p, lists)
	return p
}

func (l *listing) gather(p *keyPass, lists lua.Lists) {
	s, names, seen := p.s, [][]byte{}, map[string]bool{}
	p.writes = true
	p.visit = func(_ *routing.Location, keys []foundKey) bool {
		for _, f := range keys {
			if !seen[string(f.stored)] {
				seen[string(f.stored)] = true
				names = append(names, bytes.Clone(f.stored))
				p.kept += len(f.stored)
			}
		}
		return len(names) <= lua.MaxNames && p.kept <= maxListingBytes
	}
	p.failed = func(frame []byte) []byte {
		l.Refusal = "could not list the keys: " + resp.Decode(frame).Text
		l.began = s.thread.now
		return nil
	}
	p.end = func() []byte {
		l.began = s.thread.now
		switch {
		case len(names) > lua.MaxNames || p.kept > maxListingBytes:
			l.Refusal = whyTooMany
			s.ns.tooManyUntil = s.thread.now + tooManyFor
			return nil
		case l.Stem != "":
		case s.ns.rules.Pooled:
			l.Commands = "dbsize"
		case lists&lua.Flushes == 0: // A flush that is not foreseen would have no audit line.
			l.Commands, l.Refusal = "dbsize randomkey", whyUnspelled
		default:
			l.Commands = "dbsize randomkey flushdb flushall"
		}
		l.Names, l.size = names, p.kept
		return nil
	}
}

// noteListing takes in a command that is being queued, and returns the refusal if it cannot be.
func (tx *transaction) noteListing(c *call) (refusal string) {
	if c.spec.Name == "script|load" {
		tx.loaded |= lua.ListsOf(c.args[2])
	}
	lists := c.lists()
	direct := lists != 0 && !c.handler.evaluates
	needs := direct && lists&lua.Reports == 0 && c.spec.Syntax != command.Scan
	if needs && (c.At.Spread() || (c.s.ns.rules.Pooled && c.spec.Name != "keys" && c.spec.Name != "dbsize")) {
		return "ERR " + c.spec.Title() + " " + whyApart
	}
	if lists&^lua.Reports != 0 {
		tenant := c.listedTenant()
		if tx.lists&^lua.Reports != 0 && !bytes.Equal(tenant, tx.listed) {
			tenant = nil
		}
		tx.listed = bytes.Clone(tenant)
		tx.scriptText += preludeBytes
	}
	tx.lists |= lists
	tx.needsNames = tx.needsNames || needs
	tx.scriptLists = tx.scriptLists || (lists != 0 && !direct)
	return ""
}

// checkNames returns why a transaction cannot run with the names that it has got, if so.
func (tx *transaction) checkNames() (refusal string) {
	if l := tx.s.listing(); tx.needsNames && l.Names == nil {
		return "ERR KEYS, DBSIZE, RANDOMKEY, FLUSHDB or FLUSHALL " + l.Refusal
	}
	return ""
}

// noteWrites adds the keys of a transaction's command to those that its later commands may find.
func (l *listing) noteWrites(c *call) {
	if l == nil || l.Names == nil || !c.spec.Is(command.Write|command.Grows) {
		return
	}
	var scratch []byte
	c.request.StoredKeys(c.scope(), &scratch, func(stored []byte) { l.Written = append(l.Written, bytes.Clone(stored)) })
}

// forScript returns the listing that a script must take, or nil if it runs as any other does.
func (l *listing) forScript(c *call) *lua.Listing {
	if l == nil {
		return nil
	}
	switch lists := c.lists(); {
	case lists&^lua.Walks != 0 || (lists != 0 && l.Names != nil):
		return &l.Listing
	case l.Names != nil: // A later command of its transaction must find the keys that it makes.
		return &lua.Listing{Journal: l.Journal, Refusal: whyUnspelled}
	}
	return nil
}

// queuedListing translates a command that lists keys, for a transaction.
func queuedListing(c *call) translation {
	l := c.s.listing()
	if c.spec.Syntax == command.Scan {
		if _, ok := keyscan.ParseIndexCursor(string(c.args[1])); ok { // The server would misread it.
			c.request.Args[1] = []byte("0")
		}
	}
	if l == nil || l.Names == nil {
		return translation{}
	}
	count, words := resp.Elements(c.request.Append(nil, c.scope()))
	taken, flush := c.auditLua(&l.Listing)
	t := translation{request: taken.Command(c.At.Keys.In(c.db).String(), words, count), replyHandler: c.replyHandler()}
	flush.watch(&t)
	return t
}

// queuedInfo is queuedListing for INFO, which the gateway answers itself unless there are names to count.
func queuedInfo(c *call) translation {
	t, proto := queuedListing(c), c.s.proto
	t.onReply = func(frame []byte) []byte {
		if resp.IsError(frame) {
			return frame
		}
		return proto.AppendVerbatim(nil, resp.Decode(frame).Text)
	}
	return t
}
