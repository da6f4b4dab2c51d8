package gateway

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

const errNoCluster = "ERR This instance has cluster support disabled"

func cmdConfigGet(s *session, out []byte, args [][]byte) []byte {
	info := s.serverInfo()
	settings := map[string]string{
		"cluster-enabled":    "no",
		"proto-max-bulk-len": strconv.Itoa(512 << 20),
	}
	maps.Copy(settings, info.Settings)
	maps.Copy(settings, slowLogSettings(info))
	settings["databases"] = strconv.Itoa(s.databases())
	settings["timeout"] = "0" // The backend's does not reach clients.
	usage := s.ns.usage()
	settings["maxmemory"], settings["maxmemory-policy"] = strconv.FormatInt(usage.Limit, 10), string(usage.Eviction)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(settings)), func(name string) bool {
		return !slices.ContainsFunc(args[2:], func(pattern []byte) bool {
			return glob.Match(strings.ToLower(quote(pattern, 256)), name)
		})
	})
	out = s.proto.AppendMap(out, len(names))
	for _, name := range names {
		out = resp.AppendBulk(resp.AppendBulk(out, name), settings[name])
	}
	return out
}

func cmdRole(_ *session, out []byte, _ [][]byte) []byte {
	return append(out, "*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"...)
}

// cmdNoCluster gives a standalone server's answer, which is how client libraries
// learn that they have reached one.
func cmdNoCluster(_ *session, out []byte, _ [][]byte) []byte {
	return resp.AppendError(out, errNoCluster)
}

func cmdReadMode(s *session, out []byte, args [][]byte) []byte {
	if s.serverInfo().Valkey() {
		return cmdOK(s, out, args)
	}
	return cmdNoCluster(s, out, args)
}

// cmdConfigSet accepts notify-keyspace-events, which frameworks set as they start,
// if the backend already emits what is asked for. It adds to the events of a backend
// that is the gateway's own, and never takes any away.
func cmdConfigSet(c *call) outcome {
	s, args := c.s, c.args
	const setting = "notify-keyspace-events"
	switch {
	case len(args) != 4 || !resp.IsKeyword(args[2], setting):
		return c.refuse("NOPERM CONFIG SET is refused, except for " + setting + ": it administers the server, which is shared")
	case len(args[3]) > 64 || len(bytes.Trim(args[3], notify.EventClasses)) > 0:
		return c.fail("ERR CONFIG SET failed (possibly related to argument '" + setting + "') - Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
	case !s.backend.mayBeginPass(false):
		return s.suspend(waitReplies)
	}
	wanted, route, setNow := string(args[3]), c.Route, false
	s.backend.sendInternal(route, resp.AppendCommand(nil, "CONFIG", "GET", setting), 1, func(frame []byte) []byte {
		if setNow {
			return frame
		}
		reply := resp.Decode(frame)
		has := reply.Field(setting).Text
		switch missing := notify.MissingEvents(has, wanted); {
		case missing == "":
			return []byte(replyOK)
		case s.thread.gateway.options.OwnsBackend && !reply.IsError():
			s.backend.resend(route, resp.AppendCommand(nil, "CONFIG", "SET", setting, has+s.thread.gateway.addEvents(missing)), nil)
			setNow = true
			return nil
		case reply.IsError():
			return resp.AppendError(nil, "ERR the gateway cannot see which events the backend emits; its operator must set "+
				setting+" to include '"+wanted+"' there, and this client must then leave it alone. The backend said: "+reply.Text)
		default:
			return resp.AppendError(nil, "ERR the backend does not emit these events; its operator must set "+setting+" to '"+
				has+missing+"' there")
		}
	})
	s.out.suspendUntil(s.out.pending.Back())
	return done
}

// addEvents returns all the classes that clients have turned on, so that two who do so at once undo none of each other's.
func (g *Gateway) addEvents(classes string) string {
	var all []byte
	for i, class := range []byte(notify.EventClasses) {
		if strings.IndexByte(classes, class) >= 0 {
			g.events.Or(1 << i)
		}
		if g.events.Load()&(1<<i) != 0 {
			all = append(all, class)
		}
	}
	return string(all)
}
