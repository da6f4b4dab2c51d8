package gateway

import (
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// mayChangeLogin reports whether the login and the protocol can change now. Waiting
// leaves no reply of the old login pending, and no connection to its backend in hand.
func (s *session) mayChangeLogin() bool {
	s.backend.release()
	return s.out.empty()
}

func cmdAuth(c *call) outcome {
	if !c.s.mayChangeLogin() {
		return c.s.suspend(waitReplies)
	}
	refusal := errSyntax
	switch len(c.args) {
	case 2:
		refusal = c.logIn([]byte("default"), c.args[1])
	case 3:
		refusal = c.logIn(c.args[1], c.args[2])
	}
	if refusal != "" {
		return c.fail(refusal)
	}
	return c.ok()
}

func cmdHello(c *call) outcome {
	s := c.s
	if !s.mayChangeLogin() {
		return s.suspend(waitReplies)
	}
	proto, refusal := c.negotiate()
	if refusal != "" {
		return c.fail(refusal)
	}
	conn := s.backend.dedicated
	if conn == nil || proto == s.proto {
		s.proto = proto
		s.out.reply(s.thread.keep(appendHello(s, s.thread.scratch)))
		return done
	}
	// The connection holds the session's state, so it must change too.
	s.backend.use(true)
	conn.Proto = proto
	s.backend.sendToAll(conn.Reached(), 0, resp.AppendCommand(nil, "HELLO", strconv.Itoa(int(proto))), func(frame []byte) []byte {
		if !resp.IsError(frame) {
			s.proto = proto
			return appendHello(s, nil)
		}
		if conn.IsMulti() { // Its servers may differ now.
			s.lose()
		}
		conn.Proto = s.proto
		return frame
	})
	return done
}

// negotiate applies HELLO's options, and returns the protocol that it asks for.
func (c *call) negotiate() (proto resp.Proto, refusal string) {
	s, args := c.s, c.args
	proto = s.proto
	if len(args) > 1 {
		switch n, ok := resp.ParseInt(args[1]); {
		case !ok:
			return 0, "ERR Protocol version is not an integer or out of range"
		case n == 2:
			proto = resp.RESP2
		case n == 3:
			proto = resp.RESP3
		default:
			return 0, "NOPROTO unsupported protocol version"
		}
	}
	var credentials, name [][]byte
	for rest := args[min(2, len(args)):]; len(rest) > 0; {
		switch {
		case len(rest) > 2 && resp.IsKeyword(rest[0], "auth"):
			credentials, rest = rest[1:3], rest[3:]
		case len(rest) > 1 && resp.IsKeyword(rest[0], "setname"):
			name, rest = rest[1:2], rest[2:]
			if !printable(name[0]) {
				return 0, errBadName
			}
		default:
			return 0, "ERR Syntax error in HELLO option '" + quote(rest[0], 128) + "'"
		}
	}
	if credentials != nil {
		if refusal := c.logIn(credentials[0], credentials[1]); refusal != "" {
			return 0, refusal
		}
	}
	if s.ns == nil {
		return 0, "NOAUTH HELLO must be called with the client already authenticated, otherwise the " +
			"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select " +
			"the RESP protocol version at the same time"
	}
	if name != nil {
		s.name = string(name[0])
	}
	return proto, ""
}

func appendHello(s *session, out []byte) []byte {
	server, version := s.serverInfo().Server()
	text := func(words ...string) {
		for _, word := range words {
			out = resp.AppendBulk(out, word)
		}
	}
	out = s.proto.AppendMap(out, 7)
	text("server", server, "version", version, "proto")
	out = resp.AppendInt(out, int64(s.proto))
	text("id")
	out = resp.AppendInt(out, s.client.id)
	text("mode", "standalone", "role", "master", "modules")
	return resp.AppendArray(out, 0)
}

func cmdQuit(c *call) outcome {
	c.s.quit()
	return c.ok()
}

func cmdReset(c *call) outcome {
	s := c.s
	if !s.mayChangeLogin() {
		return s.suspend(waitReplies)
	}
	s.out.muted = false
	reset := func([]byte) []byte {
		s.stopMonitoring()
		s.backend.drop()
		s.shield.releaseLeases()
		s.watch, s.tx, s.memory.stored = watch{}, nil, 0
		s.memory.countBackendState()
		s.clientOptions = clientOptions{proto: resp.RESP2}
		s.preAuthenticate()
		return []byte("+RESET\r\n")
	}
	conn := s.backend.dedicated
	if conn == nil {
		s.out.reply(reset(nil))
		return done
	}
	// The answer waits until the backend has let go of the connection's state.
	s.backend.use(true)
	leave := "QUIT"
	if conn.IsMulti() { // It would take the first connection that closes for lost.
		leave = "RESET"
	}
	s.backend.sendToAll(conn.Reached(), 0, resp.AppendCommand(nil, leave), reset)
	return done
}

func cmdWhoAmI(s *session, out []byte, _ [][]byte) []byte {
	return resp.AppendBulk(out, s.who().String())
}
