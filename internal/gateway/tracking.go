package gateway

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// maxPrefixes bounds one client's BCAST prefixes: each slows every write on the backend.
	maxPrefixes = 64
	// prefixBytes is about what the backend keeps for a prefix, beyond two copies of it.
	prefixBytes = 256

	errTooManyPrefixes = "OOM the namespace's BCAST prefixes take too much of the backend's memory: track fewer or shorter ones"
)

// tracking is a session's CLIENT TRACKING. The backend serves BCAST, on the dedicated
// connection. In the other modes a reader keeps the names, and the backend keeps none.
type tracking struct {
	s        *session
	mode     *trackingMode // nil while it is off
	redirect *trackingRedirect
	reader   *reader
	// What its BCAST prefixes count as of the namespace's memory.
	account *admission.Account
	charged int64
}

func (t *tracking) on() bool { return t.mode != nil }

// A trackingMode is the options of CLIENT TRACKING ON.
type trackingMode struct {
	bcast, optIn, optOut, noLoop bool

	prefixes []string
	servers  []routing.Server // the servers that do it
	redirect int64
	caching  bool // CLIENT CACHING applies to the next command
}

func (m *trackingMode) tracked() []string {
	if m == nil {
		return nil
	}
	return m.prefixes
}

// remembers reports whether the keys that the next command reads are to be tracked.
func (m *trackingMode) remembers() bool {
	switch {
	case m.optIn:
		return m.caching
	case m.optOut:
		return !m.caching
	}
	return !m.bcast
}

// conflict returns Redis's error for a mode that is wrong in itself, or after old, which may be nil.
func (m *trackingMode) conflict(old *trackingMode) string {
	const first = " before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !m.bcast && len(m.prefixes) > 0:
		return "ERR PREFIX option requires BCAST mode to be enabled"
	case old != nil && old.bcast != m.bcast:
		return "ERR You can't switch BCAST mode on/off" + first
	case m.bcast: // The backend sees the rest.
	case m.optIn && m.optOut:
		return "ERR You can't specify both OPTIN mode and OPTOUT mode"
	case old != nil && ((m.optIn && old.optOut) || (m.optOut && old.optIn)):
		return "ERR You can't switch OPTIN/OPTOUT mode" + first
	}
	return ""
}

// covers reports whether a key has one of the BCAST prefixes.
func (m *trackingMode) covers(key []byte) bool {
	return slices.ContainsFunc(m.tracked(), func(prefix string) bool { return bytes.HasPrefix(key, []byte(prefix)) })
}

// allowed reports whether the login's rules still allow the prefixes.
func (t *tracking) allowed() bool { return !t.on() || t.checkPrefixes(t.mode) == "" }

func (t *tracking) checkPrefixes(next *trackingMode) (refusal string) {
	count := len(next.prefixes)
	if next != t.mode {
		count += len(t.mode.tracked())
	}
	for _, prefix := range next.prefixes {
		if _, err := t.s.ns.rules.TenantOfAll([]byte(prefix)); err != nil {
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
func (t *tracking) chargePrefixes(prefixes []string) bool {
	ns, change := t.s.ns, -t.charged
	for _, prefix := range prefixes {
		change += int64(2*len(prefix) + prefixBytes)
	}
	if change == 0 {
		return true
	}
	if t.charged == 0 {
		t.account = ns.homeAccount()
	}
	if change > 0 && ns.prefixBytes+change > t.account.Allowance() {
		return false
	}
	t.charged += change
	ns.prefixBytes += change
	t.account.Hold(change)
	return true
}

// command returns the one that starts tracking on one server.
func (t *tracking) command(next *trackingMode, to routing.Server) []byte {
	words := []string{"CLIENT", "TRACKING", "ON"}
	switch {
	case next.bcast:
		for word, set := range map[string]bool{"BCAST": true, "OPTIN": next.optIn, "OPTOUT": next.optOut, "NOLOOP": next.noLoop} {
			if set {
				words = append(words, word)
			}
		}
		for _, bare := range next.prefixes {
			words = append(words, "PREFIX", to.At.Keys.In(0).Join(bare))
		}
		if !t.on() { // Tracking ignores databases. These cover the others, and relay sifts them.
			words = append(words, prefixOptions(to.At.Space.OtherDatabases())...)
		}
	case next.noLoop:
		words = append(append(words, "BCAST", "NOLOOP"), everyPrefix(to.At.Space)...)
	default: // The connection never opts in, and so hears only of a flush of the server.
		words = append(words, "OPTIN")
	}
	if next.redirect != 0 {
		words = append(words, "REDIRECT", strconv.Itoa(t.redirect.conns[to.Pool].ID()))
	}
	return resp.AppendCommand(nil, words...)
}

// start turns tracking on, or changes its options.
func (t *tracking) start(next *trackingMode, servers []routing.Server) {
	s, old := t.s, t.mode
	refusal := next.conflict(old)
	if refusal == "" && !t.chargePrefixes(slices.Concat(next.prefixes, old.tracked())) {
		refusal = errTooManyPrefixes
	}
	if refusal != "" {
		t.revert(old)
		s.out.replyError(refusal)
		return
	}
	s.backend.use(true)
	s.backend.dedicated.Spent = true
	next.servers = servers
	restarts := old != nil && !old.bcast && (old.noLoop || next.noLoop || !slices.Equal(old.servers, servers))
	if restarts { // The backend lets a connection neither leave BCAST nor repeat a prefix.
		for _, to := range old.servers {
			s.backend.sendInternal(to.Pool.Route(upstream.Apart|upstream.Keyless), resp.AppendCommand(nil, "CLIENT", "TRACKING", "OFF"), 1, ignore)
		}
	}
	request := func(i int) []byte { return t.command(next, servers[i]) }
	s.backend.sendToEach(routing.Pools(servers), upstream.Keeps, request, func(frame []byte) []byte {
		if !resp.IsError(frame) {
			return t.started(next, old, restarts)
		}
		if restarts {
			s.lose()
		}
		t.revert(old)
		for _, bare := range slices.Concat(next.prefixes, old.tracked()) {
			frame = bytes.ReplaceAll(frame, asInError(s.ns.locations.Home.Keys.In(0).Join(bare)), asInError(bare))
		}
		return frame
	})
}

// started puts a mode in force that the backend has agreed to, and returns the reply.
func (t *tracking) started(next, old *trackingMode, restarted bool) []byte {
	if next.redirect != 0 && t.redirect == nil { // Its connection was lost meanwhile.
		t.s.lose()
		return []byte(upstream.Broken)
	}
	next.prefixes = append(next.prefixes, old.tracked()...)
	slices.Sort(next.prefixes)
	t.mode = next
	if next.redirect != 0 {
		t.redirect.target, t.redirect.broken = t.redirect.candidate, false
	}
	if r := t.reader; restarted && r != nil {
		if r.names == nil || len(r.names) > 0 {
			t.invalidateAll()
		}
		t.stopReading()
	}
	if !t.s.backend.covers(nil) { // The backend has changed shape meanwhile.
		t.s.lose()
	}
	return []byte(replyOK)
}

// revert goes back to old, which may be nil, after a CLIENT TRACKING ON that failed.
func (t *tracking) revert(old *trackingMode) {
	if old == nil {
		t.end(false)
	} else {
		t.chargePrefixes(old.prefixes)
	}
}

// end turns tracking off. If that was not the client's own doing, the
// client to which it redirects is told to drop all that it has cached.
func (t *tracking) end(lost bool) {
	if r := t.redirect; r != nil {
		if lost && t.on() && t.mode.redirect != 0 {
			r.deliver(nil)
		}
		r.close()
		t.s.resume(waitRedirect) // Its answer will not come now.
	}
	t.stopReading()
	t.chargePrefixes(nil)
	t.mode, t.redirect = nil, nil
}

// relay takes an invalidation from the dedicated connection or the redirect's. It gives deliver
// the keys that BCAST asks for, bare and framed as an array, or nil for all keys.
func (t *tracking) relay(stored []byte, deliver func(keys []byte)) {
	if resp.IsNull(stored) {
		deliver(nil)
		return
	}
	var keys []byte
	count := 0
	for n, values := resp.Elements(stored); n > 0; n-- {
		var name []byte
		name, values, _ = resp.CutBulk(values)
		switch db, key, ok := t.s.ns.locations.FindAnywhere(name); {
		case !ok:
		case t.reader != nil:
			t.reader.outdate(key)
		case t.on() && !t.mode.bcast:
		case db == 0 || t.mode.covers(key):
			keys = resp.AppendBulk(keys, key)
			count++
		}
	}
	if count > 0 {
		deliver(append(resp.AppendArray(nil, count), keys...))
	}
}

// invalidation frames keys, as relay gives them, for a client's protocol.
func invalidation(proto resp.Proto, keys []byte) []byte {
	if keys == nil {
		keys = proto.AppendNull(nil)
	}
	if proto == resp.RESP3 {
		return append(resp.AppendBulk(proto.AppendPush(nil, 2), "invalidate"), keys...)
	}
	return append(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 3), "message"), invalidationChannel), keys...)
}

// invalidate tells the session's own client of keys, if its protocol has a way.
func (t *tracking) invalidate(keys []byte) {
	if s := t.s; s.proto == resp.RESP3 || s.pubsub.active() {
		s.out.push(0, invalidation(s.proto, keys))
	}
}

// announce sends keys to wherever the session's invalidations go.
func (t *tracking) announce(keys []byte) {
	switch {
	case !t.on():
	case t.mode.redirect != 0:
		t.redirect.deliver(keys)
	case t.s.proto == resp.RESP3:
		t.invalidate(keys)
	}
}

// invalidateAll covers keys about which the backend keeps quiet, as NOLOOP has it do
// for those that the session's own flush removed. Other clients hear of each key.
func (t *tracking) invalidateAll() { t.announce(nil) }

func (t *tracking) redirectID() int64 {
	if !t.on() {
		return -1
	}
	return t.mode.redirect
}

// asInError returns a name as Redis quotes it in an error, which is one line.
func asInError(name string) []byte {
	return []byte("'" + strings.NewReplacer("\r", " ", "\n", " ").Replace(name) + "'")
}
