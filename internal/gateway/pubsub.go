package gateway

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	subscribing   = "subscribe psubscribe ssubscribe"
	unsubscribing = "unsubscribe punsubscribe sunsubscribe"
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

// subscriptions holds the bare names that a session has subscribed to.
type subscriptions struct {
	names [3]map[string]*upstream.Pool // by kind, with the server of each
	// The names that the backend has yet to confirm.
	changing []string
	kind     channelKind
	// Those that can match a keyspace notification.
	listeners map[listener][]hearing
}

func (s *session) subscribed(kind channelKind) map[string]*upstream.Pool {
	if s.subs == nil {
		return nil
	}
	return s.subs.names[kind]
}

func (s *session) subscribe(spec *command.Spec, args [][]byte) bool {
	names := texts(args[1:])
	if refusal := s.checkChannels(spec, names); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if !s.mayKeep(stateOf(args[1:])) {
		return s.refuse(spec, errTooMuchState)
	}
	// In RESP2 an earlier command's reply could be mistaken for a message.
	s.subscribing = true
	if s.pending.Len() > 0 || !s.route(true) {
		return false
	}
	if s.subs == nil {
		s.subs = &subscriptions{names: [...]map[string]*upstream.Pool{{}, {}, {}}, listeners: map[listener][]hearing{}}
		// Frames come unasked on this link, so no other client may inherit it.
		s.own.Subscribed, s.own.Spent = true, true
	}
	hubs := s.listen(kindOf(spec), names)
	s.subscribing = len(hubs) > 0 || !s.own.Open()
	if len(hubs) == 0 {
		s.change(spec, names, true)
		return true
	}
	s.held, s.subs.changing, s.subs.kind = true, names, kindOf(spec)
	left, failure := len(hubs), upstream.Fault("")
	for _, h := range hubs {
		whenOpen(h.link, func(fault upstream.Fault) {
			left, failure = left-1, cmp.Or(failure, fault)
			if left > 0 {
				return
			}
			s.held = false
			s.wake()
			if s.subs == nil {
				return
			} else if failure != "" {
				s.subscribing, s.subs.changing = false, nil
				s.say(string(failure))
			} else if s.state == serving {
				s.change(spec, names, true)
			}
		})
	}
	return true
}

// checkChannels applies the login's rules to a subscription. Those for a key's
// notifications are the key's own.
func (s *session) checkChannels(spec *command.Spec, names []string) string {
	args := [][]byte{nil}
	for _, name := range names {
		if len(name) > rewrite.MaxEventName && len(listener{s, kindOf(spec), name}.sources(s.ns.home)) > 0 {
			return "ERR a channel or pattern that can match keyspace notifications may be at most 4 KiB"
		}
		if name != invalidationChannel {
			args = append(args, []byte(rewrite.KeyOfChannel(name)))
		}
	}
	for _, name := range args[1:] {
		if at := s.ns.placeFor(s.ns.tenantOf(name)); at.stopped != "" {
			return at.stopped
		}
	}
	return s.parseNames(spec, args, 0)
}

// unsubscribe needs no check of the rules: it can only drop what passed one.
func (s *session) unsubscribe(spec *command.Spec, args [][]byte) bool {
	if s.pending.Len() > 0 {
		return false
	}
	names := texts(args[1:])
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(s.subscribed(kindOf(spec))))
	}
	if len(names) > 0 && s.subs != nil {
		s.route(true)
		s.change(spec, names, false)
		return true
	}
	out := s.w.out
	if len(names) == 0 {
		out = s.appendCount(s.proto.AppendNull(resp.AppendBulk(s.proto.AppendPush(out, 3), spec.Name)), spec)
	}
	for _, name := range names {
		out = s.appendConfirmation(out, spec, name)
	}
	s.muted = false
	s.answer(s.w.keep(out))
	return true
}

// change subscribes or unsubscribes. Each name gets a command of its own,
// because a command for several has as many replies unless it fails, and then one.
func (s *session) change(spec *command.Spec, names []string, add bool) {
	set, failed := s.subs.names[kindOf(spec)], false
	s.subs.changing, s.subs.kind = names, kindOf(spec)
	s.held, s.muted = true, false // CLIENT REPLY does not silence confirmations.
	then := func(frame []byte) (out []byte) {
		name := s.subs.changing[0]
		switch _, had := set[name]; {
		case resp.IsError(frame):
			if !failed {
				out, failed = frame, true
			}
		case add && !had:
			set[name] = s.link.Served()
			s.stored, s.subscribedBytes = s.stored+len(name)+nameBytes, s.subscribedBytes+len(name)+nameBytes
			s.countState()
		case !add && had:
			delete(set, name)
			s.stored, s.subscribedBytes = s.stored-len(name)-nameBytes, s.subscribedBytes-len(name)-nameBytes
		}
		if _, has := set[name]; !has {
			s.unlisten(listener{s, kindOf(spec), name})
		}
		if !resp.IsError(frame) {
			out = s.w.keep(s.appendConfirmation(s.w.out, spec, name))
		}
		s.subs.changing = s.subs.changing[1:]
		if len(s.subs.changing) == 0 {
			s.held, s.subscribing = false, false
			if len(s.subs.names[plainChannel])+len(s.subs.names[patternChannel])+len(s.subs.names[shardChannel]) == 0 {
				s.subs, s.link.Subscribed = nil, false
			}
		}
		return out
	}
	var commands []byte
	for _, name := range names {
		tenant := s.ns.tenantOf([]byte(name))
		at := s.ns.placeFor(tenant)
		commands = resp.AppendCommand(commands, spec.Name, at.channels[0].Join(name))
		if s.ns.direct != nil {
			continue
		}
		// A subscription stays on the server where it was made, even if its slot moves.
		s.aim = (upstream.Route{Pools: at.PoolSet, Slot: at.slotOf(tenant), Traits: upstream.Keeps})
		if set[name] != nil {
			s.aim = set[name].Route(upstream.Keeps)
		} else if !add && kindOf(spec) != shardChannel {
			s.aim = s.subs.anyAim(s.aim)
		}
		s.ask(commands, 1, then)
		commands = nil
	}
	if commands != nil {
		s.ask(commands, len(names), then)
	}
}

// anyAim returns an aim at a server that has one of the subscriptions, if any has.
func (subs *subscriptions) anyAim(otherwise upstream.Route) upstream.Route {
	for _, set := range subs.names {
		for _, pool := range set {
			return pool.Route(upstream.Keyless)
		}
	}
	return otherwise
}

func (s *session) appendConfirmation(out []byte, spec *command.Spec, name string) []byte {
	return s.appendCount(resp.AppendBulk(resp.AppendBulk(s.proto.AppendPush(out, 3), spec.Name), name), spec)
}

func (s *session) appendCount(out []byte, spec *command.Spec) []byte {
	if kindOf(spec) == shardChannel {
		return resp.AppendInt(out, int64(len(s.subscribed(shardChannel))))
	}
	return resp.AppendInt(out, int64(len(s.subscribed(plainChannel))+len(s.subscribed(patternChannel))))
}

// Pushed is for the session's own link.
func (s *session) Pushed(frame []byte) bool {
	_, values := resp.Elements(frame)
	switch kind, rest, _ := resp.CutBulk(values); string(kind) {
	case "invalidate":
		if frame[0] != '>' {
			return false
		}
		s.passOn(rest, s.invalidate)
		return true
	case "message", "pmessage", "smessage":
		stored, _, _ := resp.CutBulk(rest)
		for _, at := range s.ns.places {
			if _, ok := at.channels[0].Strip(stored); ok {
				s.push(s.w.keep(rewrite.AppendMessage(s.w.out, frame, at.channels[0])))
				break
			}
		}
		return true
	case "sunsubscribe":
		if s.subs != nil && (len(s.subs.changing) == 0 || s.subs.kind != shardChannel) { // Its slot has moved.
			s.lose()
			return true
		}
		return false
	case "subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe":
		return false
	}
	return frame[0] == '>' // A push that the gateway does not know may hold names, and is dropped.
}

// push gives the client a frame that it did not ask for.
func (s *session) push(frame []byte) { s.pushAfter(0, frame) }

// pushAfter is push, behind so many of the pending replies.
func (s *session) pushAfter(replies int, frame []byte) {
	if s.conn.Buffered()+s.queued > maxSubscriberBacklog {
		s.drop("it is a subscriber that has fallen 32 MiB behind")
		return
	}
	s.ns.counters.BytesOut.Add(uint64(len(frame)))
	if s.begun { // It must not land inside a reply.
		replies = max(replies, 1)
	}
	if replies > 0 {
		p := s.pending.At(replies - 1)
		p.after, s.queued = append(p.after, frame...), s.queued+len(frame)
	} else {
		s.output(frame)
	}
	s.account()
}

func (s *session) subscriptionsAllowed() bool {
	for kind, name := range strings.Fields(subscribing) {
		spec := s.w.table.Named(name)
		channels := slices.Collect(maps.Keys(s.subs.names[kind]))
		if int(s.subs.kind) == kind {
			channels = append(channels, s.subs.changing...)
		}
		for _, channel := range channels {
			if s.ns.policy.Denies(spec) || s.checkChannels(spec, []string{channel}) != "" {
				return false
			}
		}
	}
	return true
}

// countPatterns answers PUBSUB NUMPAT, for which the backend has only a total.
func (s *session) countPatterns(*command.Spec, [][]byte) bool {
	patterns := map[string]*upstream.Pool{}
	s.visitPeers(
		func(peer *session) { maps.Copy(patterns, peer.subscribed(patternChannel)) },
		func(out []byte) []byte { return resp.AppendInt(out, int64(len(patterns))) })
	return true
}

func texts(args [][]byte) []string {
	all := make([]string, len(args))
	for i, arg := range args {
		all[i] = string(arg)
	}
	return all
}
