package gateway

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// matchSteps is how much pattern matching one namespace's subscribers may ask of
// the loop in a tick. Ordinary patterns take a few dozen steps for an event.
const matchSteps = 5_000_000

// A hubKey names a hub. The backend drops a link that a burst overwhelms, so
// sources that one namespace can flood are kept from those that it cannot.
type hubKey struct {
	pool *upstream.Pool
	lane string
}

// A hub takes some of a backend's keyspace notifications on one link for the whole
// worker, and gives each to the subscribers of the key's own namespace. The
// backend has one channel for all namespaces' events of a kind, and would
// otherwise send each event once for every subscriber.
type hub struct {
	w       *ioThread
	key     hubKey
	asked   ring.Queue[rewrite.Source] // zero for an UNSUBSCRIBE
	link    *upstream.Conn
	sources map[rewrite.Source]map[keyspace.Name]map[listener]struct{}
}

// A listener is one subscription of one session.
type listener struct {
	s    *session
	kind channelKind
	name string
}

// A hearing is one source of a listener's, on one server.
type hearing struct {
	hub    *hub
	source rewrite.Source
}

func (l listener) sources(at *place) []rewrite.Source {
	if l.kind == shardChannel {
		return nil
	}
	return rewrite.Sources(at.space, l.name, l.kind == patternChannel)
}

// listen registers the names that can match a notification, and returns the hubs
// that serve them. They are heard once the session is subscribed to them.
func (s *session) listen(kind channelKind, names []string) (hubs []*hub) {
	for _, name := range names {
		l := listener{s, kind, name}
		if s.subs.listeners[l] != nil {
			continue
		}
		for _, to := range s.ns.reach(true) { // Each of a Cluster's nodes tells only of its own keys.
			sources := l.sources(to.at)
			for _, source := range sources {
				h := s.w.hub(hubKey{to.pool, rewrite.Lane(s.ns.name, sources)})
				h.add(source, l)
				if !slices.Contains(hubs, h) {
					hubs = append(hubs, h)
				}
				s.subs.listeners[l] = append(s.subs.listeners[l], hearing{h, source})
			}
		}
	}
	return hubs
}

// hearsAll reports whether the session's listeners are on all of its namespace's servers.
func (s *session) hearsAll() bool {
	for _, to := range s.ns.reach(true) {
		for _, hearings := range s.subs.listeners {
			if !slices.ContainsFunc(hearings, func(h hearing) bool { return h.hub.key.pool == to.pool }) {
				return false
			}
		}
	}
	return true
}

func (s *session) unlisten(l listener) {
	for _, h := range s.subs.listeners[l] {
		h.hub.remove(h.source, l)
	}
	delete(s.subs.listeners, l)
}

func (s *session) endSubscriptions() {
	s.subscribing = false
	if s.opening {
		s.ns.openings.end(s)
	}
	if s.subs != nil {
		for l := range s.subs.listeners {
			s.unlisten(l)
		}
		s.subs = nil
	}
}

func (w *ioThread) hub(key hubKey) *hub {
	h := w.hubs[key]
	if h == nil {
		h = &hub{w: w, key: key, sources: map[rewrite.Source]map[keyspace.Name]map[listener]struct{}{}}
		h.link = key.pool.Take(resp.RESP2, h)
		h.link.Subscribed, h.link.Spent = true, true
		w.hubs[key] = h
	}
	return h
}

func (h *hub) send(verb string, source rewrite.Source) {
	if asked := h.asked.Push(); verb == "SUBSCRIBE" {
		*asked = source
	}
	if source.Pattern {
		verb = "P" + verb
	}
	h.link.SendOne(h, resp.AppendCommand(nil, verb, source.Name))
}

func (h *hub) add(source rewrite.Source, l listener) {
	if h.sources[source] == nil {
		h.sources[source] = map[keyspace.Name]map[listener]struct{}{}
		h.send("SUBSCRIBE", source)
	}
	byName, name := h.sources[source], l.s.ns.name
	if byName[name] == nil {
		byName[name] = map[listener]struct{}{}
	}
	byName[name][l] = struct{}{}
}

func (h *hub) remove(source rewrite.Source, l listener) {
	byName, name := h.sources[source], l.s.ns.name
	delete(byName[name], l)
	if len(byName[name]) == 0 {
		delete(byName, name)
	}
	if len(byName) > 0 {
		return
	}
	delete(h.sources, source)
	if len(h.sources) > 0 {
		h.send("UNSUBSCRIBE", source)
	} else {
		h.close()
	}
}

func (h *hub) close() {
	h.link.Close()
	if h.w.hubs[h.key] == h {
		delete(h.w.hubs, h.key)
	}
}

// Reply is for the hub's link. Those who rely on a subscription that failed would
// miss events unseen.
func (h *hub) Reply(part []byte, last bool) {
	if !last {
		return
	}
	if source := *h.asked.Front(); resp.IsError(part) {
		h.loseListeners(source)
	}
	h.asked.Pop()
}

func (h *hub) loseListeners(source rewrite.Source) {
	for _, listeners := range h.sources[source] {
		for l := range listeners {
			l.s.lose()
		}
	}
}

// Unanswered is for the hub's link.
func (h *hub) Unanswered(upstream.Fault) {}

// Lost is for the hub's link.
func (h *hub) Lost() {
	h.close()
	for source := range h.sources {
		h.loseListeners(source)
	}
}

// Pushed is for the hub's link.
func (h *hub) Pushed(frame []byte) bool {
	source, event, ok := rewrite.ParseEvent(frame)
	if !ok {
		return false
	}
	for _, name := range keyspace.Owners(event.Key) {
		listeners := h.sources[source][name]
		if len(listeners) == 0 {
			continue
		}
		all := slices.Collect(maps.Keys(listeners)) // A push may close its session.
		ns := all[0].s.ns
		for _, at := range ns.places {
			if db, key, ok := ns.find(at, event.Key); ok && at.PoolSet == h.key.pool.Route(0).Pools {
				channel, message := event.For(db, key)
				for _, l := range all {
					l.hear(channel, message)
				}
			}
		}
	}
	return true
}

func (l listener) hear(channel, message string) {
	s := l.s
	if _, subscribed := s.subscribed(l.kind)[l.name]; !subscribed {
		return
	}
	out := s.w.out
	switch {
	case l.kind == plainChannel && l.name == channel:
		out = resp.AppendBulk(s.proto.AppendPush(out, 3), "message")
	case l.kind == patternChannel && l.matches(channel):
		out = resp.AppendBulk(resp.AppendBulk(s.proto.AppendPush(out, 4), "pmessage"), l.name)
	default:
		return
	}
	s.push(s.w.keep(resp.AppendBulk(resp.AppendBulk(out, channel), message)))
}

func (l listener) matches(channel string) bool {
	s, ns := l.s, l.s.ns
	if ns.matchedAt != s.w.now {
		ns.matchedAt, ns.matchSteps = s.w.now, matchSteps
	}
	if ns.rules.Pooled { // A * for the database must not reach over into another tenant's key.
		start, _ := glob.Literal([]byte(rewrite.KeyOfChannel(l.name)))
		if !strings.HasPrefix(rewrite.KeyOfChannel(channel), string(start)) {
			return false
		}
	}
	matched := glob.MatchWithin(l.name, channel, &ns.matchSteps)
	if ns.matchSteps < 0 {
		s.drop("its namespace's patterns take too long to match against notifications")
	}
	return matched
}

// configSet accepts notify-keyspace-events, which frameworks set as they start,
// if the backend already emits what is asked for. It changes nothing.
func (s *session) configSet(spec *command.Spec, args [][]byte) bool {
	const setting = "notify-keyspace-events"
	switch {
	case len(args) != 4 || !resp.IsKeyword(args[2], setting):
		return s.refuse(spec, "NOPERM CONFIG SET is refused, except for "+setting+": it administers the server, which is shared")
	case len(args[3]) > 64 || len(bytes.Trim(args[3], rewrite.EventClasses)) > 0:
		s.fail("ERR CONFIG SET failed (possibly related to argument '" + setting + "') - Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
		return true
	case !s.route(false):
		return false
	}
	wanted := string(args[3])
	s.ask(resp.AppendCommand(nil, "CONFIG", "GET", setting), 1, func(frame []byte) []byte {
		reply := resp.Decode(frame)
		has := reply.Field(setting).Text
		switch missing := rewrite.MissingEvents(has, wanted); {
		case missing == "":
			return []byte(replyOK)
		case reply.IsError():
			return resp.AppendError(nil, "ERR the gateway cannot see which events the backend emits; its operator must set "+
				setting+" to include '"+wanted+"' there, and this client must then leave it alone. The backend said: "+reply.Text)
		default:
			return resp.AppendError(nil, "ERR the backend does not emit these events; its operator must set "+setting+" to '"+
				has+missing+"' there, or private.notify_keyspace_events for sublet's own Redis")
		}
	})
	return true
}
