package gateway

import (
	"math"
	"strings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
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

func parseDatabase(arg []byte) (db int, refusal string) {
	switch n, ok := resp.ParseInt(arg); {
	case !ok:
		return 0, errInteger
	case n < math.MinInt32 || n > math.MaxInt32:
		return 0, "ERR value is out of range, value must between -2147483648 and 2147483647"
	case n < 0 || n >= keyspace.Databases:
		return 0, "ERR DB index is out of range"
	default:
		return int(n), ""
	}
}

func (s *session) selectDB(out []byte, args [][]byte) []byte {
	db, refusal := parseDatabase(args[1])
	if refusal != "" {
		return resp.AppendError(out, refusal)
	}
	s.db = db
	return append(out, replyOK...)
}

func (s *session) justOK(out []byte, _ [][]byte) []byte { return append(out, replyOK...) }

func (s *session) clientID(out []byte, _ [][]byte) []byte { return resp.AppendInt(out, s.id) }

func (s *session) clientGetName(out []byte, _ [][]byte) []byte {
	if s.name == "" {
		return s.proto.AppendNull(out)
	}
	return resp.AppendBulk(out, s.name)
}

func (s *session) clientSetName(out []byte, args [][]byte) []byte {
	if !printable(args[2]) {
		return resp.AppendError(out, errBadName)
	}
	s.name = string(args[2])
	return append(out, replyOK...)
}

func (s *session) clientSetInfo(out []byte, args [][]byte) []byte {
	field := &s.libName
	switch {
	case resp.IsKeyword(args[2], "lib-name"):
	case resp.IsKeyword(args[2], "lib-ver"):
		field = &s.libVer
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

// clientNoEvict only sets the flag: no client may exempt itself from the limits
// that protect its neighbours.
func (s *session) clientNoEvict(out []byte, args [][]byte) []byte {
	on, ok := parseSwitch(args[2])
	if !ok {
		return resp.AppendError(out, errSyntax)
	}
	s.noEvict = on
	return append(out, replyOK...)
}

func (s *session) clientNoTouch(_ *command.Spec, args [][]byte) bool {
	on, ok := parseSwitch(args[2])
	switch {
	case !ok:
		s.fail(errSyntax)
	case on == s.noTouch:
		s.say(replyOK)
	case !s.route(true):
		return false
	default:
		pools := poolsOf(s.ns.reach(false))
		s.askAll(pools, upstream.Keeps, resp.AppendCommand(nil, "CLIENT", "NO-TOUCH", quote(args[2], 3)), func(frame []byte) []byte {
			if !resp.IsError(frame) {
				s.noTouch, s.noTouchAt = on, pools
			}
			return frame
		})
	}
	return true
}

func (s *session) clientReply(_ *command.Spec, args [][]byte) bool {
	switch strings.ToLower(quote(args[2], 5)) {
	case "on":
		s.replies, s.muted = repliesOn, false
		s.say(replyOK)
	case "off":
		s.replies = repliesOff
	case "skip":
		if s.replies != repliesOff {
			s.replies = skipNext
		}
	default:
		s.fail(errSyntax)
	}
	return true
}
