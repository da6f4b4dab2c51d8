package gateway

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/upstream"
)

// maxPrefixes bounds one client's BCAST prefixes: each slows every write on the backend.
const maxPrefixes = 64

// tracking is a session's CLIENT TRACKING. The backend does the tracking, for the
// session's own link, so an invalidation never overtakes the reply that it outdates.
type tracking struct {
	bcast, optIn, optOut, noLoop bool

	prefixes []string
	pools    []*upstream.Pool // the servers that do it
	redirect int64
	caching  bool // CLIENT CACHING applies to the next command
}

func (t *tracking) tracked() []string {
	if t == nil {
		return nil
	}
	return t.prefixes
}

func (t *tracking) wantsCaching() bool { return t != nil && t.caching }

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
			if t.redirect, ok = resp.ParseInt(rest[0]); !ok {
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

// trackingCommand returns the command that starts tracking on one server.
func (s *session) trackingCommand(next *tracking, to stop) []byte {
	words := []string{"CLIENT", "TRACKING", "ON"}
	for word, set := range map[string]bool{"BCAST": next.bcast, "OPTIN": next.optIn, "OPTOUT": next.optOut, "NOLOOP": next.noLoop} {
		if set {
			words = append(words, word)
		}
	}
	for _, bare := range next.prefixes {
		words = append(words, "PREFIX", to.at.scope[0].Join(bare))
	}
	if next.bcast && s.tracking == nil { // Tracking ignores databases. These cover the others, and invalidation sifts them.
		for _, start := range to.at.space.OtherDatabases() {
			words = append(words, "PREFIX", start)
		}
	}
	if next.redirect != 0 {
		words = append(words, "REDIRECT", strconv.Itoa(s.courier.links[to.pool].ID()))
	}
	return resp.AppendCommand(nil, words...)
}

// startTracking sends the command, and leaves the rules for changing mode to the backend.
func (s *session) startTracking(next *tracking, stops []stop) {
	old := s.tracking
	s.route(true)
	s.own.Spent = true
	s.askEach(poolsOf(stops), upstream.Keeps, func(i int) []byte { return s.trackingCommand(next, stops[i]) }, func(frame []byte) []byte {
		if next.pools = poolsOf(stops); resp.IsError(frame) {
			if old == nil {
				s.endTracking(false)
			}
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
		if s.tracking = next; next.redirect != 0 {
			s.courier.target, s.courier.broken = s.courier.candidate, false
		}
		if !s.covers(nil) { // The backend has changed shape meanwhile.
			s.lose()
		}
		return frame
	})
}

// endTracking forgets the session's tracking. If that was not the client's own
// doing, the client to which it redirects is told to drop all that it has cached.
func (s *session) endTracking(lost bool) {
	if c := s.courier; c != nil {
		if lost && s.tracking != nil && s.tracking.redirect != 0 {
			c.deliver(nil)
		}
		if c.close(); c.awaited { // Its answer will not come now.
			s.held = false
			s.wake()
		}
	}
	s.tracking, s.courier = nil, nil
}

// bareKeys returns the namespace's own keys in an invalidation, framed as an
// array, or nil for all keys. It reports false if there are none.
func (s *session) bareKeys(stored []byte) (keys []byte, found bool) {
	if resp.IsNull(stored) {
		return nil, true
	}
	count := 0
	for n, values := resp.Elements(stored); n > 0; n-- {
		var name []byte
		name, values, _ = resp.CutBulk(values)
		if db, key, ok := s.ns.findAnywhere(name); ok && (db == 0 || s.tracking.covers(key)) {
			keys, count = resp.AppendBulk(keys, key), count+1
		}
	}
	return append(resp.AppendArray(nil, count), keys...), count > 0
}

func (t *tracking) covers(key []byte) bool {
	return t != nil && (!t.bcast || slices.ContainsFunc(t.prefixes, func(prefix string) bool { return bytes.HasPrefix(key, []byte(prefix)) }))
}

// invalidate tells the client of keys from bareKeys, if its protocol has a way.
func (s *session) invalidate(keys []byte) {
	if keys == nil {
		keys = s.proto.AppendNull(nil)
	}
	switch {
	case s.proto == resp.RESP3:
		s.push(append(resp.AppendBulk(s.proto.AppendPush(nil, 2), "invalidate"), keys...))
	case s.subs != nil:
		s.push(append(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 3), "message"), invalidationChannel), keys...))
	}
}

// invalidateAll covers keys about which the backend keeps quiet, as NOLOOP has it do
// for those that the session's own flush removed. Other clients hear of each key.
func (s *session) invalidateAll() {
	switch {
	case s.tracking == nil:
	case s.tracking.redirect != 0:
		s.courier.deliver(nil)
	case s.proto == resp.RESP3:
		s.invalidate(nil)
	}
}

// clientCaching is kept here until the next command is sent, since commands of
// the gateway's own would otherwise use it up.
func (s *session) clientCaching(_ *command.Spec, args [][]byte) bool {
	yes := resp.IsKeyword(args[2], "yes")
	switch t := s.tracking; {
	case t == nil:
		s.fail("ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case !yes && !resp.IsKeyword(args[2], "no"):
		s.fail(errSyntax)
	case yes && !t.optIn:
		s.fail("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case !yes && !t.optOut:
		s.fail("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	default:
		t.caching = true
		s.say(replyOK)
	}
	return true
}

func (s *session) sendCaching() {
	if !s.tracking.wantsCaching() {
		return
	}
	request := "*3\r\n$6\r\nCLIENT\r\n$7\r\nCACHING\r\n$2\r\nNO\r\n"
	if s.tracking.optIn {
		request = "*3\r\n$6\r\nCLIENT\r\n$7\r\nCACHING\r\n$3\r\nYES\r\n"
	}
	aim := s.aim
	s.aim.Traits = aim.Traits&(upstream.Reads|upstream.Apart) | upstream.Keyless
	s.ask([]byte(request), 1, func([]byte) []byte { return nil })
	s.aim = aim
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
