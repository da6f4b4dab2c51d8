package gateway

import (
	"bytes"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// errWrongPass is the same whatever was wrong, so that it reveals no login.
const errWrongPass = "WRONGPASS invalid username-password pair or user is disabled."

// enterByDoor gives the session the login that its listener grants, if any.
func (s *session) enterByDoor() (refusal string) {
	var ns *namespace
	if app := s.door.app(); s.ns != nil && s.ns.name == app {
		s.vouched, s.proof = true, settings.Proof{}
		return ""
	} else if s.w.view.directory.Policy(app) != nil {
		ns, refusal = s.w.join(app, s.isOperator)
	}
	if s.ns != nil {
		s.deadline = s.w.now + s.w.view.loginTimeout
	}
	s.w.leave(s.ns)
	s.ns, s.vouched, s.proof = ns, ns != nil, settings.Proof{}
	return refusal
}

// reviewLogin drops a session whose login a reload has revoked.
func (s *session) reviewLogin() {
	switch directory := s.w.view.directory; {
	case s.ns == nil:
	case s.vouched && s.door.app() == s.ns.name && directory.Policy(s.ns.name) != nil:
	case !s.vouched && directory.Admits(s.ns.name, s.proof):
	default:
		s.drop("its login was revoked")
	}
}

// identify returns the login that the credentials prove, if they prove one.
func (s *session) identify(user, password []byte) (keyspace.Name, settings.Proof, bool) {
	directory := s.w.view.directory
	if string(user) == "default" { // Clients with no user field send this, or none.
		if app, proof := s.door.app(), settings.Prove(password); directory.Admits(app, proof) {
			return app, proof, true
		}
		user, password, _ = bytes.Cut(password, []byte(":"))
	}
	name, err := keyspace.Parse(quote(user, 512))
	proof := settings.Prove(password)
	if err != nil || name.String() != string(user) || !directory.Admits(name, proof) {
		reason := "no such app" // The name is not logged: it may be a mistyped secret.
		if directory.Policy(name) != nil {
			reason = "wrong password for " + name.AppName().String() + " or one of its tenants, or the tenant is disabled"
		}
		s.log("login failed", reason)
		return name, proof, false
	}
	return name, proof, true
}

// login changes the session's login, or returns why not.
func (s *session) login(user, password []byte) string {
	name, proof, ok := s.identify(user, password)
	switch {
	case !ok:
		return errWrongPass
	case s.ns != nil && s.ns.name == name:
	case s.pinned():
		return "ERR the login cannot change while the connection has WATCH, subscriptions, tracking or modes in force: send RESET first"
	default:
		ns, refusal := s.w.join(name, s.isOperator)
		if refusal != "" {
			if s.ns == nil {
				s.quit()
			}
			return refusal
		}
		s.dropLink()
		s.countState()
		s.leaveLeases()
		s.w.leave(s.ns)
		s.ns, s.charged, s.away = ns, ns.counters, nil
	}
	s.proof, s.vouched = proof, false
	return ""
}

// quiet reports whether the login and the protocol can change now. Waiting
// leaves no reply of the old login pending, and no link of its backend in hand.
func (s *session) quiet() bool {
	s.releaseLink()
	return s.pending.Len() == 0 && s.gaps.Len() == 0
}

func (s *session) auth(_ *command.Spec, args [][]byte) bool {
	if !s.quiet() {
		return false
	}
	refusal := errSyntax
	switch len(args) {
	case 2:
		refusal = s.login([]byte("default"), args[1])
	case 3:
		refusal = s.login(args[1], args[2])
	}
	if refusal != "" {
		s.fail(refusal)
	} else {
		s.say(replyOK)
	}
	return true
}

func (s *session) hello(_ *command.Spec, args [][]byte) bool {
	if !s.quiet() {
		return false
	}
	proto, refusal := s.negotiate(args)
	switch {
	case refusal != "":
		s.fail(refusal)
	case s.own == nil || proto == s.proto:
		s.proto = proto
		s.answer(s.w.keep(s.appendHello(s.w.out)))
	default: // The link holds the session's state, so it must change too.
		s.route(true)
		s.own.Proto = proto
		s.askAll(s.own.Reached(), 0, resp.AppendCommand(nil, "HELLO", strconv.Itoa(int(proto))), func(frame []byte) []byte {
			if resp.IsError(frame) {
				if s.link.IsMulti() { // Its connections may differ now.
					s.lose()
				}
				s.link.Proto = s.proto
				return frame
			}
			s.proto = proto
			return s.appendHello(nil)
		})
	}
	return true
}

// negotiate applies HELLO's options, and returns the protocol that it asks for.
func (s *session) negotiate(args [][]byte) (resp.Proto, string) {
	proto := s.proto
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
		if refusal := s.login(credentials[0], credentials[1]); refusal != "" {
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

func (s *session) appendHello(out []byte) []byte {
	server, version := s.facts().Server()
	text := func(words ...string) {
		for _, word := range words {
			out = resp.AppendBulk(out, word)
		}
	}
	out = s.proto.AppendMap(out, 7)
	text("server", server, "version", version, "proto")
	out = resp.AppendInt(out, int64(s.proto))
	text("id")
	out = resp.AppendInt(out, s.id)
	text("mode", "standalone", "role", "master", "modules")
	return resp.AppendArray(out, 0)
}

func (s *session) quitCommand(*command.Spec, [][]byte) bool {
	s.say(replyOK)
	s.quit()
	return true
}

func (s *session) reset(*command.Spec, [][]byte) bool {
	if !s.quiet() {
		return false
	}
	s.muted = false
	clean := func([]byte) []byte {
		s.dropLink()
		s.leaveLeases()
		s.watching, s.watchLost, s.tx, s.stored = false, false, nil, 0
		s.countState()
		s.clientOptions = clientOptions{proto: resp.RESP2, libName: s.libName, libVer: s.libVer}
		s.enterByDoor()
		return []byte("+RESET\r\n")
	}
	if s.own == nil {
		s.answer(clean(nil))
		return true
	}
	// The answer waits until the backend has let go of the link's state.
	s.route(true)
	leave := "QUIT"
	if s.own.IsMulti() { // It would take the first connection that closes for lost.
		leave = "RESET"
	}
	s.askAll(s.own.Reached(), 0, resp.AppendCommand(nil, leave), clean)
	return true
}

func (s *session) whoAmI(out []byte, _ [][]byte) []byte {
	return resp.AppendBulk(out, s.ns.name.String())
}
