package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/resp"
)

// describe returns the session's line in CLIENT LIST. Fields about Redis's own
// buffers are there because client libraries parse them.
func describe(s *session) string {
	var flags strings.Builder
	for i, set := range []bool{s.monitoring, s.pubsub.active(), s.tx != nil, s.blocked(), s.tracking.on(), s.tracking.on() && s.tracking.mode.bcast, s.noEvict, s.noTouch} {
		if set {
			flags.WriteByte("OPxbtBeT"[i])
		}
	}
	queued, queuedBytes, last := -1, 0, "NULL"
	if s.tx != nil {
		queued, queuedBytes = s.tx.count, len(s.tx.commands)
	}
	if s.client.lastCommand != nil {
		last = s.client.lastCommand.Name
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=0 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s user=%s "+
		"redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		s.client.id, s.client.addr, s.client.localAddr, s.name, s.age(), (s.thread.now-s.client.active)/time.Second, cmp.Or(flags.String(), "N"), s.db,
		len(s.pubsub.names(plainChannel)), len(s.pubsub.names(patternChannel)), len(s.pubsub.names(shardChannel)), queued,
		s.in.len(), queuedBytes, s.conn.Buffered(), s.memory.footprint(), last, s.who(), s.tracking.redirectID(), s.proto, s.client.libName, s.client.libVer)
}

func (s *session) age() int64 { return int64((s.thread.now - s.client.born) / time.Second) }

func cmdClientInfo(s *session, out []byte, _ [][]byte) []byte {
	s.client.lastCommand = s.thread.table.Named("client|info")
	return s.proto.AppendVerbatim(out, describe(s))
}

// maxFilters is more than the kinds of filter that there are.
const maxFilters = 16

// A filter selects sessions for CLIENT LIST and CLIENT KILL.
type filter []func(*session) bool

func (f filter) matches(s *session) bool {
	return !slices.ContainsFunc(f, func(test func(*session) bool) bool { return !test(s) })
}

// parseFilter reads pairs of an option and its value. ID takes several values.
func parseFilter(s *session, args [][]byte, skipSelf bool) (f filter, refusal string) {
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
			f, used = append(f, func(p *session) bool { return ids[p.client.id] }), 1+countIDs(args[1:])
		case "skipme":
			skipSelf = strings.EqualFold(value, "yes")
			if !skipSelf && !strings.EqualFold(value, "no") {
				return nil, errSyntax
			}
		default:
			test, refusal := parseTest(s, option, value)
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

func parseTest(s *session, option, value string) (test func(*session) bool, refusal string) {
	switch option {
	case "addr":
		return func(p *session) bool { return p.client.addr == value }, ""
	case "laddr":
		return func(p *session) bool { return p.client.localAddr == value }, ""
	case "name":
		return func(p *session) bool { return p.name == value }, ""
	case "user":
		who, err := settings.ParseLogin(value)
		if err != nil || who.Name != s.ns.name {
			return nil, "ERR No such user '" + quote([]byte(value), 256) + "'"
		}
		return func(p *session) bool { return p.who() == who }, ""
	case "maxage":
		age, ok := resp.ParseInt([]byte(value))
		if !ok || age < 1 {
			return nil, "ERR maxage is not an integer or out of range"
		}
		return func(p *session) bool { return p.age() >= age }, ""
	case "type":
		switch kind := strings.ToLower(value); kind {
		case "normal", "pubsub":
			return func(p *session) bool { return p.pubsub.active() == (kind == "pubsub") }, ""
		case "master", "primary", "replica", "slave":
			return func(*session) bool { return false }, ""
		}
		return nil, "ERR Unknown client type '" + quote([]byte(value), 128) + "'"
	}
	return nil, errSyntax
}

func cmdClientList(c *call) outcome {
	s, args := c.s, c.args
	f, refusal := parseFilter(s, args[2:], false)
	if refusal != "" {
		return c.fail(refusal)
	}
	var lines []string
	s.visitPeers(func(peer *session) {
		if f.matches(peer) {
			lines = append(lines, describe(peer))
		}
	}, func(out []byte) []byte {
		slices.Sort(lines) // By id, which all have the same length.
		return s.proto.AppendVerbatim(out, strings.Join(lines, ""))
	})
	return done
}

func cmdClientKill(c *call) outcome {
	s, args := c.s, c.args
	options, byAddress := args[2:], len(args) == 3
	if byAddress {
		options = [][]byte{[]byte("addr"), args[2]}
	}
	f, refusal := parseFilter(s, options, !byAddress)
	if refusal != "" {
		return c.fail(refusal)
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
			peer.tracking.end(true)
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
	return done
}

func cmdClientUnblock(c *call) outcome {
	s, args := c.s, c.args
	id, isInt := resp.ParseInt(args[2])
	reason := "TIMEOUT"
	if len(args) > 3 {
		reason = strings.ToUpper(quote(args[3], 8))
	}
	switch {
	case len(args) > 4:
		return c.fail("ERR unknown subcommand or wrong number of arguments for '" + quote(args[1], 128) + "'. Try CLIENT HELP.")
	case reason != "TIMEOUT" && reason != "ERROR":
		return c.fail("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	case !isInt:
		return c.fail(errInteger)
	case c.serverInfo().NoUnblock:
		return c.fail("ERR the backend does not allow CLIENT UNBLOCK: use CLIENT KILL, or block with a timeout")
	default:
		var found int64
		s.visitPeers(func(peer *session) {
			if peer.client.id == id && peer.blocked() {
				found = 1
				peer.backend.interrupt(reason)
			}
		}, func(out []byte) []byte { return resp.AppendInt(out, found) })
	}
	return done
}

// visitPeers calls visit for each session of the same namespace, on that session's
// own thread and one at a time. The session waits meanwhile, and then gets the
// reply that finish appends.
func (s *session) visitPeers(visit func(peer *session), finish func(out []byte) []byte) {
	s.suspend(waitCommand)
	name, threads := s.ns.name, s.thread.gateway.threads
	var step func(int)
	step = func(i int) {
		if i == len(threads) {
			s.thread.loop.Post(func() {
				s.resume(waitCommand)
				s.out.reply(s.thread.keep(finish(s.thread.scratch)))
			})
			return
		}
		threads[i].loop.Post(func() {
			ns := threads[i].namespaces[name]
			threads[i].each(func(peer *session) {
				if ns != nil && peer.ns == ns && peer.state < closing {
					visit(peer)
				}
			})
			step(i + 1)
		})
	}
	step(0)
}
