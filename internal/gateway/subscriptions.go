package gateway

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

type channelKind uint8

const (
	plainChannel channelKind = iota
	patternChannel
	shardChannel
)

func kindOf(spec *command.Spec) channelKind {
	switch spec.Name {
	case "psubscribe", "punsubscribe":
		return patternChannel
	case "ssubscribe", "sunsubscribe":
		return shardChannel
	}
	return plainChannel
}

// pubsub is a session's subscriptions. The backend keeps them, on the dedicated connection.
type pubsub struct {
	s    *session
	subs *subscriptions // nil if it has none
	// subscribing means that a subscription has arrived and cannot take effect yet.
	subscribing bool
	ordered     bool // its namespace's subscribeOrder may have it
}

type subscriptions struct {
	names [3]map[string]*upstream.Pool // bare, by kind, with the server of each
	// The names that the backend has yet to confirm.
	changing []string
	kind     channelKind
	// Those that can match a keyspace notification.
	events map[eventSubscriber][]notify.Subscription
}

func (p *pubsub) active() bool { return p.subs != nil }

func (p *pubsub) names(kind channelKind) map[string]*upstream.Pool {
	if !p.active() {
		return nil
	}
	return p.subs.names[kind]
}

// updateOrder tells the namespace whether a subscription of the session's may be waiting.
// Input behind an unconfirmed change has not been parsed, and so counts as one.
func (p *pubsub) updateOrder() {
	waiting := p.subscribing || (p.active() && len(p.subs.changing) > 0 && p.s.in.len() > 0)
	if waiting || p.ordered {
		p.s.ns.subscribes.update(p.s, waiting)
		p.ordered = waiting
	}
}

// end forgets the subscriptions of a connection that has been closed.
func (p *pubsub) end() {
	if p.active() {
		for e := range p.subs.events {
			p.unlisten(e)
		}
	}
	p.subs, p.subscribing = nil, false
	p.updateOrder()
}

func cmdSubscribe(c *call) outcome {
	s, p, spec, names := c.s, &c.s.pubsub, c.spec, texts(c.args[1:])
	if refusal := c.checkChannels(names); refusal != "" {
		return c.refuse(refusal)
	}
	s.out.counters = c.counters
	if !s.memory.mayKeep(stateOf(c.args[1:])) {
		return c.refuse(errTooMuchState)
	}
	// In RESP2 an earlier command's reply could be mistaken for a message.
	p.subscribing = true
	if s.out.pending.Len() > 0 || !s.backend.use(true) {
		return s.suspend(waitReplies)
	}
	if !p.active() {
		p.subs = &subscriptions{names: [...]map[string]*upstream.Pool{{}, {}, {}}, events: map[eventSubscriber][]notify.Subscription{}}
		// Frames come unasked on this connection, so no other client may inherit it.
		s.backend.dedicated.Subscribed, s.backend.dedicated.Spent = true, true
	}
	if conns := p.listen(kindOf(spec), names); len(conns) > 0 {
		p.subscribeAfter(conns, spec, names)
	} else {
		p.subscribing = !s.backend.dedicated.Open()
		p.change(spec, names, true)
	}
	return done
}

// subscribeAfter subscribes once the notifications that the names can match are being heard.
func (p *pubsub) subscribeAfter(conns []notify.Conn, spec *command.Spec, names []string) {
	s, left, failure := p.s, len(conns), upstream.Fault("")
	s.suspend(waitCommand)
	p.subs.changing, p.subs.kind = names, kindOf(spec)
	for _, conn := range conns {
		whenAnswered(conn, func(fault upstream.Fault) {
			left, failure = left-1, cmp.Or(failure, fault)
			if left > 0 {
				return
			}
			s.resume(waitCommand)
			switch {
			case !p.active():
			case failure != "":
				p.subscribing, p.subs.changing = false, nil
				s.out.replyText(string(failure))
			case s.state == serving:
				p.change(spec, names, true)
			}
		})
	}
}

// checkChannels applies the login's rules to a subscription. Those for a key's
// notifications are the key's own.
func (c *call) checkChannels(names []string) (refusal string) {
	locations, args := &c.s.ns.locations, [][]byte{nil}
	for _, name := range names {
		if len(name) > notify.MaxEventName && len(eventSubscriber{c.s, kindOf(c.spec), name}.sources(locations.Home)) > 0 {
			return "ERR a channel or pattern that can match keyspace notifications may be at most 4 KiB"
		}
		if name != invalidationChannel {
			args = append(args, []byte(notify.KeyOfChannel(name)))
		}
	}
	for _, name := range args[1:] {
		if at := locations.For(locations.TenantOf(name)); at.Stopped != "" {
			return at.Stopped
		}
	}
	c.db = 0
	c.parseNames(args)
	return c.authorizeNames()
}

// allowed reports whether the login's rules still allow the subscriptions.
func (p *pubsub) allowed() bool {
	if !p.active() {
		return true
	}
	s, c := p.s, &p.s.thread.part
	defer c.release()
	for kind, name := range []string{plainChannel: "subscribe", patternChannel: "psubscribe", shardChannel: "ssubscribe"} {
		channels := slices.Collect(maps.Keys(p.subs.names[kind]))
		if int(p.subs.kind) == kind {
			channels = append(channels, p.subs.changing...)
		}
		c.begin(s, s.thread.table.Named(name), nil, 0)
		for _, channel := range channels {
			if s.ns.policy.Denies(c.spec) || c.checkChannels([]string{channel}) != "" {
				return false
			}
		}
	}
	return true
}

// cmdUnsubscribe needs no check of the rules: it can only drop what passed one.
func cmdUnsubscribe(c *call) outcome {
	s, p, spec, names := c.s, &c.s.pubsub, c.spec, texts(c.args[1:])
	if s.out.pending.Len() > 0 {
		return s.suspend(waitReplies)
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(p.names(kindOf(spec))))
	}
	if len(names) > 0 && p.active() {
		s.backend.use(true)
		p.change(spec, names, false)
		return done
	}
	out := s.thread.scratch
	if len(names) == 0 {
		out = p.appendCount(s.proto.AppendNull(resp.AppendBulk(s.proto.AppendPush(out, 3), spec.Name)), spec)
	}
	for _, name := range names {
		out = p.appendConfirmation(out, spec, name)
	}
	s.out.muted = false
	s.out.reply(s.thread.keep(out))
	return done
}

// change subscribes or unsubscribes. Each name gets a command of its own,
// because a command for several has as many replies unless it fails, and then one.
func (p *pubsub) change(spec *command.Spec, names []string, add bool) {
	s, locations, set := p.s, &p.s.ns.locations, p.subs.names[kindOf(spec)]
	p.subs.changing, p.subs.kind = names, kindOf(spec)
	s.suspend(waitCommand)
	s.out.muted = false // CLIENT REPLY does not silence confirmations.
	confirm := p.confirmer(spec, add)
	var commands []byte
	for _, name := range names {
		tenant := locations.TenantOf([]byte(name))
		at := locations.For(tenant)
		commands = resp.AppendCommand(commands, spec.Name, at.Channels.In(0).Join(name))
		if s.ns.direct != nil {
			continue
		}
		// A subscription stays on the server where it was made, even if its slot moves.
		route := upstream.Route{Pools: at.Pools, Slot: at.SlotOf(tenant), Traits: upstream.Keeps}
		if set[name] != nil {
			route = set[name].Route(upstream.Keeps)
		} else if !add && kindOf(spec) != shardChannel {
			route = p.anyRoute(route)
		}
		s.backend.sendInternal(route, commands, 1, confirm)
		commands = nil
	}
	if commands != nil {
		s.backend.sendInternal(locations.Home.Route(upstream.Keeps), commands, len(names), confirm)
	}
}

// confirmer returns what takes the backend's reply for each name that is changing.
func (p *pubsub) confirmer(spec *command.Spec, add bool) onReply {
	s, set, failed := p.s, p.subs.names[kindOf(spec)], false
	count := func(bytes int) {
		s.memory.stored += bytes
		s.memory.subscribed += bytes
		s.memory.countBackendState()
	}
	return func(frame []byte) (out []byte) {
		name := p.subs.changing[0]
		switch _, had := set[name]; {
		case resp.IsError(frame):
			if !failed {
				out, failed = frame, true
			}
		case add && !had:
			set[name] = s.backend.current.Served()
			count(len(name) + nameBytes)
		case !add && had:
			delete(set, name)
			count(-len(name) - nameBytes)
		}
		if _, has := set[name]; !has {
			p.unlisten(eventSubscriber{s, kindOf(spec), name})
		}
		if !resp.IsError(frame) {
			out = s.thread.keep(p.appendConfirmation(s.thread.scratch, spec, name))
		}
		p.subs.changing = p.subs.changing[1:]
		if len(p.subs.changing) > 0 {
			return out
		}
		s.resume(waitCommand)
		p.subscribing = false
		if len(p.names(plainChannel))+len(p.names(patternChannel))+len(p.names(shardChannel)) == 0 {
			p.subs, s.backend.current.Subscribed = nil, false
		}
		return out
	}
}

// anyRoute returns the route to a server that has one of the subscriptions, if any has.
func (p *pubsub) anyRoute(otherwise upstream.Route) upstream.Route {
	for _, set := range p.subs.names {
		for _, pool := range set {
			return pool.Route(upstream.Keyless)
		}
	}
	return otherwise
}

func (p *pubsub) appendConfirmation(out []byte, spec *command.Spec, name string) []byte {
	return p.appendCount(resp.AppendBulk(resp.AppendBulk(p.s.proto.AppendPush(out, 3), spec.Name), name), spec)
}

func (p *pubsub) appendCount(out []byte, spec *command.Spec) []byte {
	if kindOf(spec) == shardChannel {
		return resp.AppendInt(out, int64(len(p.names(shardChannel))))
	}
	return resp.AppendInt(out, int64(len(p.names(plainChannel))+len(p.names(patternChannel))))
}

// deliver gives the client a message, of which rest follows its kind.
func (p *pubsub) deliver(frame, rest []byte) {
	s := p.s
	stored, _, _ := resp.CutBulk(rest)
	for _, at := range s.ns.locations.All {
		if _, ok := at.Channels.In(0).Strip(stored); ok {
			s.out.push(0, s.thread.keep(rewrite.AppendMessage(s.thread.scratch, frame, *at.Channels.In(0))))
			return
		}
	}
}

// slotMoved takes a sunsubscribe frame, and reports whether it came unasked. The session is then lost.
func (p *pubsub) slotMoved() bool {
	unasked := p.active() && (len(p.subs.changing) == 0 || p.subs.kind != shardChannel)
	if unasked {
		p.s.lose()
	}
	return unasked
}

// cmdNumPat answers PUBSUB NUMPAT, for which the backend has only a total.
func cmdNumPat(c *call) outcome {
	patterns := map[string]*upstream.Pool{}
	c.s.visitPeers(
		func(peer *session) { maps.Copy(patterns, peer.pubsub.names(patternChannel)) },
		func(out []byte) []byte { return resp.AppendInt(out, int64(len(patterns))) })
	return done
}
