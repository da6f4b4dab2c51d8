package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/namespace/settings"
)

const (
	// errWrongPass is the same whatever was wrong with a well-formed login, so that it reveals none.
	errWrongPass = "WRONGPASS invalid username-password pair or user is disabled."
	errMalformed = "WRONGPASS the user name is malformed: "
)

// A login is who a session is.
type login struct {
	ns       *namespace // nil until it has logged in
	listener *Listener
	proof    settings.Proof
	user     *string // nil for the namespace's own login. A string would make every session larger.
	readOnly bool
	// preAuthenticated means that it has the login by its listener, and needs no proof.
	preAuthenticated bool
	isOperator       bool // see Gateway.Operate
}

// who returns the login of a session that has one.
func (l *login) who() settings.Login {
	if l.user == nil {
		return settings.Login{Name: l.ns.name}
	}
	return settings.Login{Name: l.ns.name, User: *l.user}
}

// preAuthenticate gives the session the login that its listener grants, if any.
func (s *session) preAuthenticate() (refusal string) {
	t, app := s.thread, s.listener.app()
	s.user, s.readOnly = nil, false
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
	case s.preAuthenticated && s.listener.app() == s.ns.name && directory.Policy(s.ns.name) != nil && directory.CheckName(s.ns.name) == nil:
	case !s.preAuthenticated && directory.Admits(s.who(), s.proof):
		s.reviewAccess()
	default:
		s.drop("its login was revoked")
	}
}

// reviewAccess holds a user to the access that it has now. A command that is under way may yet
// write, as a blocked pop would, and only closing its connection is sure to stop it.
func (s *session) reviewAccess() {
	readOnly := s.thread.snapshot.directory.ReadOnly(s.who())
	if readOnly && !s.readOnly && (!s.idle() || s.attempt != nil) {
		s.drop("its user became read-only while a command was under way")
		return
	}
	s.setReadOnly(readOnly)
}

func (s *session) setReadOnly(readOnly bool) {
	if readOnly && !s.readOnly { // It can fill nothing now, so nobody must wait for it.
		s.shield.releaseLeases()
	}
	s.readOnly = readOnly
}

// identify returns the login that the credentials prove, or else the refusal.
func (s *session) identify(user, password []byte) (_ settings.Login, _ settings.Proof, refusal string) {
	if len(user) > 0 && string(user) != "default" {
		return s.verify(user, password, true)
	}
	// Clients with no user field send that name, or none. For a URL with no user, redis-cli sends an empty one.
	proof := settings.Prove(password)
	switch apps := s.thread.snapshot.directory.AppsWith(proof); {
	case slices.Contains(apps, s.listener.app()):
		return settings.Login{Name: s.listener.app()}, proof, ""
	case len(apps) == 1:
		return settings.Login{Name: apps[0]}, proof, ""
	case len(apps) > 1:
		s.log("login failed", "it gave no user name, and several apps have its password; see `sublet url --password-only`")
		return settings.Login{}, proof, errWrongPass
	}
	user, password, _ = bytes.Cut(password, []byte(":"))
	return s.verify(user, password, false)
}

// verify is identify for a login that is spelled out. named means that it came as the user name.
func (s *session) verify(user, password []byte, named bool) (_ settings.Login, _ settings.Proof, refusal string) {
	directory := s.thread.snapshot.directory
	who, err := settings.ParseLogin(string(user[:min(len(user), 512)]))
	proof := settings.Prove(password)
	proven := err == nil && directory.Proves(who, proof)
	if proven { // Only one who has the password learns how the app spells its tenants.
		err = directory.CheckName(who.Name)
	}
	// The name is not logged: it may be a mistyped secret.
	switch {
	case err != nil && (proven || (named && bytes.ContainsRune(user, '.'))): // One with no dot is an unknown user, as in Redis.
		s.log("login failed", "a malformed name: "+err.Error())
		return who, proof, errMalformed + err.Error()
	case proven:
		return who, proof, ""
	case directory.Policy(who.Name) != nil:
		s.log("login failed", "wrong password for "+who.Name.AppName().String()+" or one of its tenants or users, or the tenant is disabled")
	default:
		s.log("login failed", "no such app")
	}
	return who, proof, errWrongPass
}

// logIn changes the session's login, or returns why not.
func (c *call) logIn(user, password []byte) (refusal string) {
	s := c.s
	who, proof, refusal := s.identify(user, password)
	name := who.Name
	switch {
	case refusal != "":
		return refusal
	case s.ns != nil && s.ns.name == name:
	case s.backend.pinned() || s.monitoring:
		return "ERR the login cannot change while the connection has WATCH, MONITOR, subscriptions, tracking or modes in force: send RESET first"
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
	s.proof, s.preAuthenticated, s.user = proof, false, nil
	if who.User != "" {
		s.user = new(who.User)
	}
	s.setReadOnly(s.thread.snapshot.directory.ReadOnly(who))
	return ""
}
