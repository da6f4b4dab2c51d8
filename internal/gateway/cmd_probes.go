package gateway

import (
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// This file answers what tools and libraries ask in order to learn about a server. Each answer
// is that of a Redis which has only the namespace, no modules, and latency monitoring turned off.

func cmdNone(_ *session, out []byte, _ [][]byte) []byte { return resp.AppendArray(out, 0) }

func cmdZero(_ *session, out []byte, _ [][]byte) []byte { return resp.AppendInt(out, 0) }

// says returns the answer of a command whose reply is for people.
func says(text string) answer {
	return func(s *session, out []byte, _ [][]byte) []byte { return s.proto.AppendVerbatim(out, text+"\n") }
}

func cmdLatencyHistogram(s *session, out []byte, _ [][]byte) []byte { return s.proto.AppendMap(out, 0) }

func cmdLatencyGraph(_ *session, out []byte, args [][]byte) []byte {
	return resp.AppendError(out, "ERR No samples available for event '"+quote(args[2], 128)+"'")
}

// cmdCommandLog answers for Valkey's logs, of which only that of slow commands is kept.
func cmdCommandLog(c *call) outcome {
	kind, verb := c.args[len(c.args)-1], strings.TrimPrefix(c.spec.Name, "commandlog|")
	slow := resp.IsKeyword(kind, "slow")
	if verb == "get" {
		if count, ok := resp.ParseInt(c.args[2]); !ok || count < -1 {
			return c.fail("ERR count should be greater than or equal to -1")
		}
	}
	switch {
	case !slow && !resp.IsKeyword(kind, "large-request") && !resp.IsKeyword(kind, "large-reply"):
		return c.fail("ERR type should be one of the following: slow, large-request, large-reply")
	case !slow:
		return c.answer(map[string]string{"get": "*0\r\n", "len": ":0\r\n", "reset": replyOK}[verb])
	case c.s.ns.policy.Denies(c.s.thread.table.Named("slowlog|" + verb)):
		return c.refuse("NOPERM this app has no permissions to run the 'slowlog|" + verb + "' command: it is on its deny list")
	case verb == "get":
		return c.getSlowLog(c.args[2:3])
	case verb == "len":
		return cmdSlowLogLen(c)
	}
	return cmdSlowLogReset(c)
}

func cmdLastSave(s *session, out []byte, _ [][]byte) []byte {
	when, _ := strconv.ParseInt(s.serverInfo().Fields["rdb_last_save_time"], 10, 64)
	return resp.AppendInt(out, when)
}

func cmdLolwut(s *session, out []byte, _ [][]byte) []byte {
	return s.proto.AppendVerbatim(out, "Redis ver. "+s.serverInfo().Fields["redis_version"]+"\n")
}

func cmdMemoryStats(s *session, out []byte, _ [][]byte) []byte {
	usage := s.ns.usage()
	figures := []struct {
		name  string
		value int64
	}{
		{"peak.allocated", s.ns.ownCounters().PeakMemory(usage.Bytes)},
		{"total.allocated", usage.Bytes},
		{"startup.allocated", 0},
		{"overhead.total", 0},
		{"keys.count", usage.Keys},
		{"keys.bytes-per-key", usage.Bytes / max(usage.Keys, 1)},
		{"dataset.bytes", usage.Bytes},
	}
	out = s.proto.AppendMap(out, len(figures))
	for _, f := range figures {
		out = resp.AppendInt(resp.AppendBulk(out, f.name), f.value)
	}
	return out
}

// A client sees one user, which is its own login.

func cmdACLUsers(s *session, out []byte, args [][]byte) []byte {
	return cmdWhoAmI(s, resp.AppendArray(out, 1), args)
}

func (s *session) aclCommands() string {
	if s.readOnly {
		return "+@all -@admin -@write"
	}
	return "+@all -@admin"
}

func cmdACLList(s *session, out []byte, _ [][]byte) []byte {
	return resp.AppendBulk(resp.AppendArray(out, 1), "user "+s.who().String()+" on ~* &* "+s.aclCommands())
}

func cmdACLGetUser(s *session, out []byte, args [][]byte) []byte {
	if string(args[2]) != s.who().String() {
		return s.proto.AppendNull(out)
	}
	out = s.proto.AppendMap(out, 6)
	out = resp.AppendBulk(resp.AppendArray(resp.AppendBulk(out, "flags"), 1), "on")
	out = resp.AppendArray(resp.AppendBulk(out, "passwords"), 0)
	for _, word := range []string{"commands", s.aclCommands(), "keys", "~*", "channels", "&*", "selectors"} {
		out = resp.AppendBulk(out, word)
	}
	return resp.AppendArray(out, 0)
}

func cmdACLLog(s *session, out []byte, args [][]byte) []byte {
	if len(args) > 3 {
		return resp.AppendError(out, errSyntax)
	}
	if len(args) == 2 {
		return cmdNone(s, out, args)
	}
	if resp.IsKeyword(args[2], "reset") {
		return cmdOK(s, out, args)
	}
	if _, ok := resp.ParseInt(args[2]); !ok {
		return resp.AppendError(out, errInteger)
	}
	return cmdNone(s, out, args)
}
