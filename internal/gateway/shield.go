package gateway

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// maxShieldedKey keeps matching cheap. Longer keys are not shielded.
	maxShieldedKey = 4 << 10
	maxDeltas      = 50_000
	maxLeases      = 64
)

// A delta is how long a key's last load took.
type delta struct {
	took time.Duration
	// quietUntil spares the backend a try for the lease by every reader.
	quietUntil time.Time
}

// shielding is a session's part in the shield.
type shielding struct {
	leases map[string]*miss // that it has not filled
	misses []*miss          // that wait
	// Django reads a key back after its NX fill, and no other fill follows. So after
	// one is dropped, a miss of that key takes no lease and leaves no record. If it was
	// a load after all, nothing would notice a delete, and its fill is dropped too.
	dropped, unwatched string
	unwatchedUntil     time.Duration
}

// shieldKey returns a key of the worker's request if it is shielded, or nil.
func (s *session) shieldKey(key []byte) *shield.Key {
	seen, owner := key, s.place().space
	if tenant, rest, ok := keyspace.CutTenant(key); ok && s.ns.tenanted {
		seen, owner.Tenant = rest, string(tenant)
	}
	if len(key) > maxShieldedKey {
		return nil
	}
	if rule := shield.Find(s.ns.policy.Shield(), seen); rule != nil {
		return &shield.Key{Stored: s.w.request.Plan(s.scope()).Prefix.Join(string(key)), Owner: owner, Rule: rule}
	}
	return nil
}

// shielded returns what is sent in place of the worker's request, or a request of nil.
func (s *session) shielded(queued bool) translation {
	r := &s.w.request
	reads := r.Spec.Name == "get" && !queued && !s.muted
	if !reads && !slices.Contains([]string{"set", "setex", "psetex", "setnx"}, r.Spec.Name) {
		return translation{}
	}
	switch key := s.shieldKey(r.Args[1]); {
	case key == nil || len(r.Args) > 16:
		return translation{}
	case reads:
		return s.shieldedRead(key)
	default:
		return s.shieldedFill(key)
	}
}

// cancellation returns the command that must precede the worker's request if that
// may delete shielded keys, or nil. A script is taken to delete those that it declares.
func (s *session) cancellation() []byte {
	r := &s.w.request
	switch r.Spec.Name {
	case "del", "unlink", "getdel", "delex", "delifeq", "rename", "renamenx", "move", "fcall":
	case "expire", "pexpire", "expireat", "pexpireat", "getex":
		if !expiresNow(r.Spec.Name, r.Args) {
			return nil
		}
	case "eval", "evalsha":
		if libraryScript(r.Spec, r.Args) != nil {
			return nil
		}
	default:
		return nil
	}
	var stored []string
	for key := range r.Keys {
		if shielded := s.shieldKey(key); shielded != nil {
			stored = append(stored, shielded.Stored)
		}
	}
	if stored == nil {
		return nil
	}
	return shield.Cancel(stored)
}

// expiresNow reports whether a command that sets a TTL sets one that has passed.
func expiresNow(name string, args [][]byte) bool {
	if name == "getex" {
		if len(args) != 4 {
			return false
		}
		name, args = strings.ToLower(quote(args[2], 8)), args[1:]
	}
	when, ok := resp.ParseInt(args[2])
	switch name {
	case "expireat", "exat":
		return ok && when <= time.Now().Unix()
	case "pexpireat", "pxat":
		return ok && when <= time.Now().UnixMilli()
	}
	return ok && when <= 0
}

func (s *session) cancelLoads(cancellation []byte) {
	if cancellation != nil {
		s.guard(cancellation)
	}
}

func (s *session) shieldedRead(key *shield.Key) translation {
	t := translation{request: resp.AppendCommand(resp.AppendCommand(nil, "PTTL", key.Stored), "GET", key.Stored), more: 1}
	left, asked, counters := time.Duration(0), false, s.charged
	aim := upstream.Route{Pools: s.place().PoolSet, Slot: s.aim.Slot, Traits: upstream.Script}
	t.then = func(frame []byte) []byte {
		if !asked {
			left, asked = time.Duration(resp.Integer(frame))*time.Millisecond, true
			return nil
		}
		m, dropped := &miss{s: s, ns: s.ns, key: key, aim: aim, counters: counters, op: shield.Claim}, s.dropped
		if s.unwatched == key.Stored {
			s.unwatched = ""
		}
		s.dropped = ""
		switch {
		case resp.IsError(frame):
			return frame
		case !resp.IsNull(frame) && s.refreshDue(key, left) && s.ns.spendMiss(key):
			m.op, m.value, m.left = shield.Refresh, bytes.Clone(frame), left
		case resp.IsNull(frame) && dropped == key.Stored:
			s.unwatched, s.unwatchedUntil = key.Stored, s.w.now+key.Rule.Life()
			countLookup(counters, frame)
			return frame
		case !resp.IsNull(frame) || !s.ns.spendMiss(key):
			countLookup(counters, frame)
			return frame
		}
		m.begin()
		return nil
	}
	return t
}

// refreshDue is XFetch: the longer a key took to load and the more it is read,
// the earlier some reader is told that it is missing.
func (s *session) refreshDue(key *shield.Key, left time.Duration) bool {
	d := s.w.deltas[maphash.String(s.w.seed, key.Stored)]
	if d == nil || left <= 0 || float64(d.took)*rand.ExpFloat64() < float64(left) || time.Now().Before(d.quietUntil) {
		return false
	}
	d.quietUntil = time.Now().Add(d.took)
	return true
}

func (s *session) shieldedFill(key *shield.Key) translation {
	r, ns := &s.w.request, s.ns
	words := slices.Clone(r.Args)
	words[1] = []byte(key.Stored)
	has := func(option string) bool {
		return r.Spec.Name == "set" && slices.ContainsFunc(words[3:], func(word []byte) bool { return resp.IsKeyword(word, option) })
	}
	op, readsBack, dropped := shield.Fill, has("nx"), []byte(replyOK) // It must look like a success.
	if r.Spec.Name == "setnx" {
		readsBack, dropped = true, resp.AppendInt(nil, 1)
	} else if has("get") {
		dropped = s.proto.AppendNull(nil)
	}
	if s.unwatched == key.Stored && s.w.now < s.unwatchedUntil {
		op, readsBack, s.unwatched = shield.Drop, false, ""
	}
	delete(s.leases, key.Stored)
	s.aim.Traits |= upstream.Script
	t := translation{request: key.Command(op, s.id, words...)}
	t.then = func(frame []byte) []byte {
		n, values := resp.Elements(frame)
		if n != 2 {
			return frame
		}
		took, reply := resp.Cut(values)
		switch micros := resp.Integer(took); {
		case micros < 0:
			reply = dropped
			if readsBack {
				s.dropped = key.Stored
			}
		case micros > 0:
			ns.countMisses(key, -1)
			s.w.noteDelta(key, min(time.Duration(micros)*time.Microsecond, key.Rule.MaxWait))
		}
		s.w.pollNow(key.Stored)
		return reply
	}
	return t
}

func (w *ioThread) noteDelta(key *shield.Key, took time.Duration) {
	for other := range w.deltas {
		if len(w.deltas) < maxDeltas {
			break
		}
		delete(w.deltas, other)
	}
	w.deltas[maphash.String(w.seed, key.Stored)] = &delta{took: took}
}

// leaveLeases lets others load the keys that a session that has gone was to load.
func (s *session) leaveLeases() {
	for _, m := range s.leases {
		s.tell(m.aim, m.key.Command(shield.Leave, s.id))
	}
	s.leases = nil
}

func milliseconds(d time.Duration) []byte { return strconv.AppendInt(nil, d.Milliseconds(), 10) }

// sendShielded sends the worker's request by way of the shield, if that applies.
func (s *session) sendShielded(spec *command.Spec) bool {
	if !spec.Is(command.ReadOnly) {
		s.cancelLoads(s.cancellation())
	}
	t := s.shielded(false)
	if t.request == nil {
		return false
	}
	s.write(t.request, 1+t.more, nil)
	p := s.expectWrite(len(t.request))
	p.then, p.replies = t.then, 1+t.more
	return true
}
