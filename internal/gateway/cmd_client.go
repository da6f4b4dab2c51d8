package gateway

import (
	"math"
	"strings"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	errUnprintable = " cannot contain spaces, newlines or special characters."
	errBadName     = "ERR Client names" + errUnprintable
	// maxLabel bounds a client's name and its library's, which no buffer limit counts.
	maxLabel = 4 << 10
)

// printable reports whether a label can stand in CLIENT LIST without forging a field.
func printable(label []byte) bool {
	for _, c := range label {
		if c < '!' || c > '~' {
			return false
		}
	}
	return len(label) <= maxLabel
}

// databases returns how many the session may use. An operator must reach keys that a larger backend allowed.
func (s *session) databases() int {
	if s.isOperator {
		return keyspace.Databases
	}
	return s.serverInfo().Databases()
}

func (s *session) parseDatabase(arg []byte) (db int, refusal string) {
	switch n, ok := resp.ParseInt(arg); {
	case !ok:
		return 0, errInteger
	case n < math.MinInt32 || n > math.MaxInt32:
		return 0, "ERR value is out of range, value must between -2147483648 and 2147483647"
	case n < 0 || n >= int64(s.databases()):
		return 0, "ERR DB index is out of range"
	default:
		return int(n), ""
	}
}

func cmdSelect(s *session, out []byte, args [][]byte) []byte {
	db, refusal := s.parseDatabase(args[1])
	if refusal != "" {
		return resp.AppendError(out, refusal)
	}
	s.db = db
	return append(out, replyOK...)
}

func cmdOK(_ *session, out []byte, _ [][]byte) []byte { return append(out, replyOK...) }

func cmdClientID(s *session, out []byte, _ [][]byte) []byte { return resp.AppendInt(out, s.client.id) }

func cmdClientGetName(s *session, out []byte, _ [][]byte) []byte {
	if s.name == "" {
		return s.proto.AppendNull(out)
	}
	return resp.AppendBulk(out, s.name)
}

func cmdClientSetName(s *session, out []byte, args [][]byte) []byte {
	if !printable(args[2]) {
		return resp.AppendError(out, errBadName)
	}
	s.name = string(args[2])
	return append(out, replyOK...)
}

func cmdClientSetInfo(s *session, out []byte, args [][]byte) []byte {
	field := &s.client.libName
	switch {
	case resp.IsKeyword(args[2], "lib-name"):
	case resp.IsKeyword(args[2], "lib-ver"):
		field = &s.client.libVer
	default:
		return resp.AppendError(out, "ERR Unrecognized option '"+quote(args[2], 128)+"'")
	}
	if !printable(args[3]) {
		return resp.AppendError(out, "ERR "+quote(args[2], 128)+errUnprintable)
	}
	*field = string(args[3])
	return append(out, replyOK...)
}

func parseSwitch(arg []byte) (on, ok bool) {
	on = resp.IsKeyword(arg, "on")
	return on, on || resp.IsKeyword(arg, "off")
}

// cmdClientNoEvict only sets the flag: no client may exempt itself from the limits
// that protect its neighbours.
func cmdClientNoEvict(s *session, out []byte, args [][]byte) []byte {
	on, ok := parseSwitch(args[2])
	if !ok {
		return resp.AppendError(out, errSyntax)
	}
	s.noEvict = on
	return append(out, replyOK...)
}

func cmdClientNoTouch(c *call) outcome {
	s := c.s
	on, ok := parseSwitch(c.args[2])
	switch {
	case !ok:
		return c.fail(errSyntax)
	case on == s.noTouch:
		return c.ok()
	case !s.backend.use(true):
		return s.suspend(waitReplies)
	}
	pools := routing.Pools(s.ns.locations.Servers(false))
	s.backend.sendToAll(pools, upstream.Keeps, resp.AppendCommand(nil, "CLIENT", "NO-TOUCH", quote(c.args[2], 3)), func(frame []byte) []byte {
		if !resp.IsError(frame) {
			s.noTouch, s.backend.noTouchOn = on, pools
		}
		return frame
	})
	return done
}

func cmdClientReply(c *call) outcome {
	switch s := c.s; strings.ToLower(quote(c.args[2], 5)) {
	case "on":
		s.replyMode, s.out.muted = repliesOn, false
		return c.ok()
	case "off":
		s.replyMode = repliesOff
	case "skip":
		if s.replyMode != repliesOff {
			s.replyMode = skipNext
		}
	default:
		return c.fail(errSyntax)
	}
	return done
}
