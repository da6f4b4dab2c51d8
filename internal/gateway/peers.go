package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// describe returns the session's line in CLIENT LIST. Fields about Redis's own
// buffers are there because client libraries parse them.
func (s *session) describe() string {
	var flags strings.Builder
	for i, set := range []bool{s.subs != nil, s.tx != nil, s.blocked, s.tracking != nil, s.tracking != nil && s.tracking.bcast, s.noEvict, s.noTouch} {
		if set {
			flags.WriteByte("PxbtBeT"[i])
		}
	}
	queued, queuedBytes, last := -1, 0, "NULL"
	if s.tx != nil {
		queued, queuedBytes = s.tx.count, len(s.tx.commands)
	}
	if s.last != nil {
		last = s.last.Name
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=0 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s user=%s "+
		"redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		s.id, s.addr, s.localAddr, s.name, s.age(), (s.w.now-s.active)/time.Second, cmp.Or(flags.String(), "N"), s.db,
		len(s.subscribed(plainChannel)), len(s.subscribed(patternChannel)), len(s.subscribed(shardChannel)), queued,
		s.in.len(), queuedBytes, s.conn.Buffered(), s.footprint(), last, s.ns.name, s.redirectID(), s.proto, s.libName, s.libVer)
}

func (s *session) age() int64 { return int64((s.w.now - s.born) / time.Second) }

func (s *session) clientInfo(out []byte, _ [][]byte) []byte {
	s.last = s.w.table.Named("client|info")
	return s.proto.AppendVerbatim(out, s.describe())
}

// maxFilters is more than the kinds of filter that there are.
const maxFilters = 16

// A filter selects sessions for CLIENT LIST and CLIENT KILL.
type filter []func(*session) bool

func (f filter) matches(s *session) bool {
	return !slices.ContainsFunc(f, func(test func(*session) bool) bool { return !test(s) })
}

// parseFilter reads pairs of an option and its value. ID takes several values.
func (s *session) parseFilter(args [][]byte, skipSelf bool) (f filter, refusal string) {
	for len(args) > 0 {
		if len(args) == 1 || len(f) == maxFilters {
			return nil, errSyntax
		}
		option, value, used := strings.ToLower(quote(args[0], 16)), string(args[1]), 2
		switch option {
		case "id":
			ids := parseIDs(args[1:])
			if len(ids) == 0 {
				return nil, "ERR client-id should be greater than 0"
			}
			f, used = append(f, func(p *session) bool { return ids[p.id] }), 1+countIDs(args[1:])
		case "skipme":
			skipSelf = strings.EqualFold(value, "yes")
			if !skipSelf && !strings.EqualFold(value, "no") {
				return nil, errSyntax
			}
		default:
			test, refusal := s.parseTest(option, value)
			if refusal != "" {
				return nil, refusal
			}
			f = append(f, test)
		}
		args = args[used:]
	}
	return append(f, func(p *session) bool { return p != s || !skipSelf }), ""
}

func countIDs(args [][]byte) int {
	for i, arg := range args {
		if id, ok := resp.ParseInt(arg); !ok || id < 1 {
			return i
		}
	}
	return len(args)
}

func parseIDs(args [][]byte) map[int64]bool {
	ids := map[int64]bool{}
	for _, arg := range args[:countIDs(args)] {
		id, _ := resp.ParseInt(arg)
		ids[id] = true
	}
	return ids
}

func (s *session) parseTest(option, value string) (test func(*session) bool, refusal string) {
	switch option {
	case "addr":
		return func(p *session) bool { return p.addr == value }, ""
	case "laddr":
		return func(p *session) bool { return p.localAddr == value }, ""
	case "name":
		return func(p *session) bool { return p.name == value }, ""
	case "user":
		if value != s.ns.name.String() {
			return nil, "ERR No such user '" + quote([]byte(value), 256) + "'"
		}
		return func(*session) bool { return true }, ""
	case "maxage":
		age, ok := resp.ParseInt([]byte(value))
		if !ok || age < 1 {
			return nil, "ERR maxage is not an integer or out of range"
		}
		return func(p *session) bool { return p.age() >= age }, ""
	case "type":
		switch kind := strings.ToLower(value); kind {
		case "normal", "pubsub":
			return func(p *session) bool { return (p.subs != nil) == (kind == "pubsub") }, ""
		case "master", "primary", "replica", "slave":
			return func(*session) bool { return false }, ""
		}
		return nil, "ERR Unknown client type '" + quote([]byte(value), 128) + "'"
	}
	return nil, errSyntax
}

func (s *session) clientList(_ *command.Spec, args [][]byte) bool {
	f, refusal := s.parseFilter(args[2:], false)
	if refusal != "" {
		s.fail(refusal)
		return true
	}
	var lines []string
	s.visitPeers(func(peer *session) {
		if f.matches(peer) {
			lines = append(lines, peer.describe())
		}
	}, func(out []byte) []byte {
		slices.Sort(lines) // By id, which all have the same length.
		return s.proto.AppendVerbatim(out, strings.Join(lines, ""))
	})
	return true
}

func (s *session) clientKill(_ *command.Spec, args [][]byte) bool {
	options, byAddress := args[2:], len(args) == 3
	if byAddress {
		options = [][]byte{[]byte("addr"), args[2]}
	}
	f, refusal := s.parseFilter(options, !byAddress)
	if refusal != "" {
		s.fail(refusal)
		return true
	}
	killed, self := int64(0), false
	s.visitPeers(func(peer *session) {
		if !f.matches(peer) {
			return
		}
		killed++
		if peer == s {
			self = true
		} else {
			peer.endTracking(true)
			peer.close()
		}
	}, func(out []byte) []byte {
		if self {
			s.quit()
		}
		switch {
		case !byAddress:
			return resp.AppendInt(out, killed)
		case killed == 0:
			return resp.AppendError(out, "ERR No such client")
		}
		return append(out, replyOK...)
	})
	return true
}

func (s *session) clientUnblock(_ *command.Spec, args [][]byte) bool {
	id, isInt := resp.ParseInt(args[2])
	reason := "TIMEOUT"
	if len(args) > 3 {
		reason = strings.ToUpper(quote(args[3], 8))
	}
	switch {
	case len(args) > 4:
		s.fail("ERR unknown subcommand or wrong number of arguments for '" + quote(args[1], 128) + "'. Try CLIENT HELP.")
	case reason != "TIMEOUT" && reason != "ERROR":
		s.fail("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	case !isInt:
		s.fail(errInteger)
	default:
		var found int64
		s.visitPeers(func(peer *session) {
			if peer.id == id && peer.blocked {
				found = 1
				peer.interrupt(reason)
			}
		}, func(out []byte) []byte { return resp.AppendInt(out, found) })
	}
	return true
}
