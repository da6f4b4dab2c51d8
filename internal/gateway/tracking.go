package gateway

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// maxPrefixes bounds one client's BCAST prefixes: each slows every write on the backend.
	maxPrefixes = 64
	// prefixBytes is about what the backend keeps for a prefix, beyond two copies of it.
	prefixBytes = 256

	errTooManyPrefixes = "OOM the namespace's BCAST prefixes take too much of the backend's memory: track fewer or shorter ones"
)

// tracking is a session's CLIENT TRACKING. The backend serves BCAST, on the session's
// own link. In the other modes a reader keeps the names, and the backend keeps none.
type tracking struct {
	bcast, optIn, optOut, noLoop bool

	prefixes []string
	stops    []stop // the servers that do it
	redirect int64
	caching  bool // CLIENT CACHING applies to the next command
}

// A prefixCharge is what a session's BCAST prefixes count as of its namespace's memory.
type prefixCharge struct {
	gate  *admission.Account
	bytes int64
}

func (t *tracking) tracked() []string {
	if t == nil {
		return nil
	}
	return t.prefixes
}

// remembers reports whether the keys that the next command reads are to be tracked.
func (t *tracking) remembers() bool {
	switch {
	case t.optIn:
		return t.caching
	case t.optOut:
		return !t.caching
	}
	return !t.bcast
}

// conflict returns Redis's error for a mode that is wrong in itself, or after old, which may be nil.
func (t *tracking) conflict(old *tracking) string {
	const first = " before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !t.bcast && len(t.prefixes) > 0:
		return "ERR PREFIX option requires BCAST mode to be enabled"
	case old != nil && old.bcast != t.bcast:
		return "ERR You can't switch BCAST mode on/off" + first
	case t.bcast: // The backend sees the rest.
	case t.optIn && t.optOut:
		return "ERR You can't specify both OPTIN mode and OPTOUT mode"
	case old != nil && ((t.optIn && old.optOut) || (t.optOut && old.optIn)):
		return "ERR You can't switch OPTIN/OPTOUT mode" + first
	}
	return ""
}

func parseTracking(args [][]byte) (t *tracking, refusal string) {
	t = new(tracking)
	flags := map[string]*bool{"bcast": &t.bcast, "optin": &t.optIn, "optout": &t.optOut, "noloop": &t.noLoop}
	for rest := args[3:]; len(rest) > 0; rest = rest[1:] {
		switch option := strings.ToLower(quote(rest[0], 16)); {
		case flags[option] != nil:
			*flags[option] = true
		case option == "prefix" && len(rest) > 1:
			rest = rest[1:]
			t.prefixes = append(t.prefixes, string(rest[0]))
		case option != "redirect" || len(rest) == 1:
			return nil, errSyntax
		case t.redirect != 0:
			return nil, "ERR A client can only redirect to a single other client"
		default:
			rest = rest[1:]
			var ok bool
			t.redirect, ok = resp.ParseInt(rest[0])
			if !ok {
				return nil, errInteger
			} else if t.redirect == 0 {
				return nil, errNoTarget
			}
		}
	}
	return t, ""
}

const errNoTarget = "ERR The client ID you want redirect to does not exist"

func (s *session) clientTracking(spec *command.Spec, args [][]byte) bool {
	if s.pending.Len() > 0 {
		return false
	}
	next, refusal := parseTracking(args)
	on, ok := parseSwitch(args[2])
	switch {
	case refusal != "":
		s.fail(refusal)
	case !ok:
		s.fail(errSyntax)
	case !on && s.tracking == nil:
		s.say(replyOK)
	case !on:
		s.route(true)
		s.askAll(s.own.Reached(), 0, resp.AppendCommand(nil, "CLIENT", "TRACKING", "OFF"), func(frame []byte) []byte {
			if !resp.IsError(frame) {
				s.endTracking(false)
			}
			return frame
		})
	default:
		if next.bcast && len(next.prefixes) == 0 {
			if t := s.tracking; t != nil && slices.Contains(t.prefixes, "") && t.noLoop == next.noLoop && t.redirect == next.redirect && !next.optIn && !next.optOut {
				s.say(replyOK) // The backend would find that the prefix overlaps itself.
				return true
			}
			next.prefixes = []string{""}
		}
		if refusal := s.checkPrefixes(next); refusal != "" {
			return s.refuse(spec, refusal)
		}
		if next.redirect == 0 {
			s.startTracking(next, s.ns.reach(next.bcast))
		} else {
			s.findTarget(next)
		}
	}
	return true
}

func (s *session) checkPrefixes(t *tracking) string {
	count := len(t.prefixes)
	if s.tracking != nil && t != s.tracking {
		count += len(s.tracking.prefixes)
	}
	for _, prefix := range t.prefixes {
		if _, err := s.ns.rules.Tenant([]byte(prefix)); err != nil {
			return "NOPERM " + err.Error()
		}
		if count > maxPrefixes || len(prefix) > maxLabel {
			return "ERR a client may track at most 64 prefixes of 4 KiB"
		}
	}
	return ""
}

// chargePrefixes makes the given prefixes those that the session is charged for. It
// reports false, having done nothing, if its namespace has no room for them.
func (s *session) chargePrefixes(prefixes []string) bool {
	c, change := &s.prefixCharge, -s.prefixCharge.bytes
	for _, prefix := range prefixes {
		change += int64(2*len(prefix) + prefixBytes)
	}
	if change == 0 {
		return true
	}
	if c.bytes == 0 {
		c.gate = s.gate()
	}
	if change > 0 && s.ns.prefixBytes+change > c.gate.Allowance() {
		return false
	}
	c.bytes += change
	s.ns.prefixBytes += change
	c.gate.Hold(change)
	return true
}

// trackingCommand returns the command that starts tracking on one server.
func (s *session) trackingCommand(next *tracking, to stop) []byte {
	words := []string{"CLIENT", "TRACKING", "ON"}
	switch {
	case next.bcast:
		for word, set := range map[string]bool{"BCAST": true, "OPTIN": next.optIn, "OPTOUT": next.optOut, "NOLOOP": next.noLoop} {
			if set {
				words = append(words, word)
			}
		}
		for _, bare := range next.prefixes {
			words = append(words, "PREFIX", to.at.scope[0].Join(bare))
		}
		if s.tracking == nil { // Tracking ignores databases. These cover the others, and invalidation sifts them.
			words = append(words, prefixOptions(to.at.space.OtherDatabases())...)
		}
	case next.noLoop:
		words = append(append(words, "BCAST", "NOLOOP"), everyPrefix(to.at.space)...)
	default: // The link never opts in, and so hears only of a flush of the server.
		words = append(words, "OPTIN")
	}
	if next.redirect != 0 {
		words = append(words, "REDIRECT", strconv.Itoa(s.courier.links[to.pool].ID()))
	}
	return resp.AppendCommand(nil, words...)
}

// startTracking turns tracking on, or changes its options.
func (s *session) startTracking(next *tracking, stops []stop) {
	old := s.tracking
	refusal := next.conflict(old)
	if refusal == "" && !s.chargePrefixes(slices.Concat(next.prefixes, old.tracked())) {
		refusal = errTooManyPrefixes
	}
	if refusal != "" {
		s.keepTracking(old)
		s.fail(refusal)
		return
	}
	s.route(true)
	s.own.Spent = true
	next.stops = stops
	restarts := old != nil && !old.bcast && (old.noLoop || next.noLoop || !slices.Equal(old.stops, stops))
	if restarts { // The backend lets a link neither leave BCAST nor repeat a prefix.
		for _, to := range old.stops {
			s.aim = to.pool.Route(upstream.Apart | upstream.Keyless)
			s.ask(resp.AppendCommand(nil, "CLIENT", "TRACKING", "OFF"), 1, func([]byte) []byte { return nil })
		}
	}
	s.askEach(poolsOf(stops), upstream.Keeps, func(i int) []byte { return s.trackingCommand(next, stops[i]) }, func(frame []byte) []byte {
		if resp.IsError(frame) {
			if restarts {
				s.lose()
			}
			s.keepTracking(old)
			for _, bare := range slices.Concat(next.prefixes, old.tracked()) {
				frame = bytes.ReplaceAll(frame, []byte("'"+s.ns.home.scope[0].Join(bare)+"'"), []byte("'"+bare+"'"))
			}
			return frame
		}
		if next.redirect != 0 && s.courier == nil { // Its link was lost meanwhile.
			s.lose()
			return []byte(upstream.Broken)
		}
		if old != nil {
			next.prefixes = append(next.prefixes, old.prefixes...)
		}
		slices.Sort(next.prefixes)
		s.tracking = next
		if next.redirect != 0 {
			s.courier.target, s.courier.broken = s.courier.candidate, false
		}
		if r := s.reader; restarts && r != nil {
			if r.names == nil || len(r.names) > 0 {
				s.invalidateAll()
			}
			s.stopReading()
		}
		if !s.covers(nil) { // The backend has changed shape meanwhile.
			s.lose()
		}
		return frame
	})
}

// keepTracking goes back to old, which may be nil, after a CLIENT TRACKING ON that failed.
func (s *session) keepTracking(old *tracking) {
	if old == nil {
		s.endTracking(false)
	} else {
		s.chargePrefixes(old.prefixes)
	}
}

// endTracking forgets the session's tracking. If that was not the client's own
// doing, the client to which it redirects is told to drop all that it has cached.
func (s *session) endTracking(lost bool) {
	if c := s.courier; c != nil {
		if lost && s.tracking != nil && s.tracking.redirect != 0 {
			c.deliver(nil)
		}
		c.close()
		if c.awaited { // Its answer will not come now.
			s.held = false
			s.wake()
		}
	}
	s.stopReading()
	s.chargePrefixes(nil)
	s.tracking, s.courier = nil, nil
}

// passOn takes an invalidation from the session's own link or its courier's. It gives deliver
// the keys that BCAST asks for, bare and framed as an array, or nil for all keys.
func (s *session) passOn(stored []byte, deliver func(keys []byte)) {
	if resp.IsNull(stored) {
		deliver(nil)
		return
	}
	var keys []byte
	count := 0
	for n, values := resp.Elements(stored); n > 0; n-- {
		var name []byte
		name, values, _ = resp.CutBulk(values)
		switch db, key, ok := s.ns.findAnywhere(name); {
		case !ok:
		case s.reader != nil:
			s.reader.outdate(key)
		case s.tracking != nil && !s.tracking.bcast:
		case db == 0 || s.tracking.covers(key):
			keys, count = resp.AppendBulk(keys, key), count+1
		}
	}
	if count > 0 {
		deliver(append(resp.AppendArray(nil, count), keys...))
	}
}

// covers reports whether a key has one of the BCAST prefixes.
func (t *tracking) covers(key []byte) bool {
	return t != nil && slices.ContainsFunc(t.prefixes, func(prefix string) bool { return bytes.HasPrefix(key, []byte(prefix)) })
}

// invalidation frames keys, as passOn gives them, for the client's protocol.
func (s *session) invalidation(keys []byte) []byte {
	if keys == nil {
		keys = s.proto.AppendNull(nil)
	}
	if s.proto == resp.RESP3 {
		return append(resp.AppendBulk(s.proto.AppendPush(nil, 2), "invalidate"), keys...)
	}
	return append(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 3), "message"), invalidationChannel), keys...)
}

// invalidate tells the client of keys, if its protocol has a way.
func (s *session) invalidate(keys []byte) {
	if s.proto == resp.RESP3 || s.subs != nil {
		s.push(s.invalidation(keys))
	}
}

// announce sends keys to wherever the session's invalidations go.
func (s *session) announce(keys []byte) {
	switch {
	case s.tracking == nil:
	case s.tracking.redirect != 0:
		s.courier.deliver(keys)
	case s.proto == resp.RESP3:
		s.invalidate(keys)
	}
}

// invalidateAll covers keys about which the backend keeps quiet, as NOLOOP has it do
// for those that the session's own flush removed. Other clients hear of each key.
func (s *session) invalidateAll() { s.announce(nil) }

func (s *session) clientCaching(_ *command.Spec, args [][]byte) bool {
	reply := s.cachingReply(s.w.out, args)
	if !resp.IsError(reply) {
		s.tracking.caching = true
	}
	s.answer(s.w.keep(reply))
	return true
}

// cachingReply answers CLIENT CACHING. In a transaction, trackRequest gives it its effect.
func (s *session) cachingReply(out []byte, args [][]byte) []byte {
	yes := resp.IsKeyword(args[2], "yes")
	switch t := s.tracking; {
	case t == nil:
		return resp.AppendError(out, "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case !yes && !resp.IsKeyword(args[2], "no"):
		return resp.AppendError(out, errSyntax)
	case yes && !t.optIn:
		return resp.AppendError(out, "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case !yes && !t.optOut:
		return resp.AppendError(out, "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	}
	return append(out, replyOK...)
}

func (s *session) redirectID() int64 {
	if s.tracking == nil {
		return -1
	}
	return s.tracking.redirect
}

func (s *session) clientGetRedirect(out []byte, _ [][]byte) []byte {
	return resp.AppendInt(out, s.redirectID())
}

func (s *session) clientTrackingInfo(out []byte, _ [][]byte) []byte {
	flags, prefixes := []string{"off"}, []string(nil)
	if t := s.tracking; t != nil {
		flags, prefixes = []string{"on"}, t.prefixes
		set := []bool{t.bcast, t.optIn, t.optIn && t.caching, t.optOut, t.optOut && t.caching, t.noLoop, t.redirect != 0 && s.courier.broken}
		for i, name := range strings.Fields("bcast optin caching-yes optout caching-no noloop broken_redirect") {
			if set[i] {
				flags = append(flags, name)
			}
		}
	}
	out = s.proto.AppendSet(resp.AppendBulk(s.proto.AppendMap(out, 3), "flags"), len(flags))
	for _, flag := range flags {
		out = resp.AppendBulk(out, flag)
	}
	out = resp.AppendInt(resp.AppendBulk(out, "redirect"), s.redirectID())
	return resp.AppendCommand(resp.AppendBulk(out, "prefixes"), prefixes...)
}
