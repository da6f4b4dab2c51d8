package gateway

import (
	"bytes"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// errWrongPass is the same whatever was wrong, so that it reveals no login.
const errWrongPass = "WRONGPASS invalid username-password pair or user is disabled."

// A login is who a session is.
type login struct {
	ns       *namespace // nil until it has logged in
	listener *Listener
	proof    settings.Proof
	// preAuthenticated means that it has the login by its listener, and needs no proof.
	preAuthenticated bool
	isOperator       bool // see Gateway.Operate
}

// preAuthenticate gives the session the login that its listener grants, if any.
func (s *session) preAuthenticate() (refusal string) {
	t, app := s.thread, s.listener.app()
	if s.ns != nil && s.ns.name == app {
		s.preAuthenticated, s.proof = true, settings.Proof{}
		return ""
	}
	var ns *namespace
	if t.snapshot.directory.Policy(app) != nil {
		ns, refusal = t.join(app, s.isOperator)
	}
	if s.ns != nil {
		s.client.deadline = t.now + t.snapshot.loginTimeout
	}
	t.leave(s.ns)
	s.ns, s.preAuthenticated, s.proof = ns, ns != nil, settings.Proof{}
	return refusal
}

// reviewLogin drops a session whose login a reload has revoked.
func (s *session) reviewLogin() {
	switch directory := s.thread.snapshot.directory; {
	case s.ns == nil:
	case s.preAuthenticated && s.listener.app() == s.ns.name && directory.Policy(s.ns.name) != nil:
	case !s.preAuthenticated && directory.Admits(s.ns.name, s.proof):
	default:
		s.drop("its login was revoked")
	}
}

// identify returns the login that the credentials prove, if they prove one.
func (s *session) identify(user, password []byte) (keyspace.Name, settings.Proof, bool) {
	directory := s.thread.snapshot.directory
	if string(user) == "default" { // Clients with no user field send this, or none.
		if app, proof := s.listener.app(), settings.Prove(password); directory.Admits(app, proof) {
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

// logIn changes the session's login, or returns why not.
func (c *call) logIn(user, password []byte) (refusal string) {
	s := c.s
	name, proof, ok := s.identify(user, password)
	switch {
	case !ok:
		return errWrongPass
	case s.ns != nil && s.ns.name == name:
	case s.backend.pinned():
		return "ERR the login cannot change while the connection has WATCH, subscriptions, tracking or modes in force: send RESET first"
	default:
		ns, refusal := s.thread.join(name, s.isOperator)
		if refusal != "" {
			if s.ns == nil {
				s.quit()
			}
			return refusal
		}
		s.backend.drop()
		s.memory.countBackendState()
		s.shield.releaseLeases()
		s.thread.leave(s.ns)
		s.ns, s.out.counters, c.counters = ns, ns.counters, ns.counters
	}
	s.proof, s.preAuthenticated = proof, false
	return ""
}
