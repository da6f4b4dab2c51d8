package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/local"
)

// handoverGrace is how long a gateway that has a successor goes on serving as usual. A client
// that it has only just accepted would otherwise be disconnected before its first command.
const handoverGrace = time.Second

// A socket is a listener that a successor can take over. The successor is given a copy of the
// descriptor, so the two accept from one queue. With SO_REUSEPORT each would have its own, and
// what waited in the old one would be reset; nor would that do for Unix sockets.
type socket struct {
	net.Listener

	address  config.Address
	offer    *local.Service // where a successor asks; nil if none can
	yielding atomic.Bool
	closing  sync.Once
}

// An identity is what a process tells one that wants its socket.
type identity struct {
	PID     int    `json:"pid"`
	Path    string `json:"path"`
	Digest  string `json:"digest"`
	Worker  bool   `json:"worker"`
	Private bool   `json:"private"`
	// Yielding means that it stops accepting as soon as it has lent the socket.
	Yielding bool `json:"yielding"`
}

func (s *server) identify(cfg *config.Config) *identity {
	return &identity{PID: os.Getpid(), Path: configNames(s.ConfigPath)[0], Digest: cfg.Digests.Whole, Worker: s.Role == OnlyWorker, Private: cfg.Private != nil}
}

// refusal says why a process may not share a socket with other, if so.
func (id *identity) refusal(other *identity) error {
	switch {
	case id.Worker || other.Worker:
		return fmt.Errorf("address already in use by sublet (pid %d); a worker needs an address of its own", other.PID)
	case other.Private && id.Private:
		return fmt.Errorf("address already in use by a gateway (pid %d) with a private Redis, which two cannot run; stop it first", other.PID)
	case id.Digest != other.Digest && !other.Yielding:
		return fmt.Errorf("address already in use by a gateway with a different configuration (pid %d, %s); "+
			"choose another address, or to take over from that gateway, first reload it with this configuration", other.PID, other.Path)
	}
	return nil
}

func offerName(a config.Address) string { return "socket " + a.String() }

// openSocket binds an address, or else borrows it from a gateway that has the same configuration.
// One that is forClients must go to Gateway.Serve.
func (s *server) openSocket(a config.Address, cfg *config.Config, forClients bool) (*socket, error) {
	sock := &socket{address: a}
	if !a.AnyPort() {
		// First, so that a gateway which lets go of the socket meanwhile sees that it has a successor.
		sock.offer, _ = local.Listen(offerName(a)) // Without it the socket serves as well.
	}
	ln, err := listen(a)
	if errors.Is(err, errInUse) {
		ln, err = borrow(sock.offer, s.identify(cfg))
		if err == nil {
			s.Logger.Info("sharing a listener with a running gateway; stop that one to take over", "address", a.String())
		}
	}
	if errors.Is(err, errInUse) && !a.AnyPort() { // Its holder may have been just about to close it.
		time.Sleep(50 * time.Millisecond)
		ln, err = listen(a)
	}
	if err != nil {
		sock.offer.Close()
		return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
	}
	if forClients {
		ln = eventloop.TakeListener(ln)
	}
	sock.Listener = ln
	sock.offer.Serve(func(c *local.Conn) { sock.lend(c, *s.identity.Load()) })
	return sock, nil
}

func borrow(offer *local.Service, self *identity) (net.Listener, error) {
	holders := offer.Others()
	defer local.CloseAll(holders)
	failure := errInUse
	for _, c := range holders {
		var other identity
		if c.Receive(&other, longestPatience) != nil {
			continue
		}
		if err := self.refusal(&other); err != nil {
			return nil, err
		}
		ln, err := c.AskForListener()
		if err == nil {
			return ln, nil
		}
		if errors.Is(err, errors.ErrUnsupported) {
			failure = fmt.Errorf("address already in use by a gateway (pid %d), and this system cannot hand it over; stop that one first", other.PID)
		}
	}
	return nil, failure
}

func (sock *socket) lend(c *local.Conn, self identity) {
	self.Yielding = sock.yielding.Load()
	if c.Send(self) == nil && c.GiveListener(sock.Listener) == nil && sock.yielding.Load() {
		go sock.release() // It waits for this call.
	}
}

// shared reports whether another gateway has the socket too.
func (sock *socket) shared() bool {
	others := sock.offer.Others()
	local.CloseAll(others)
	return len(others) > 0
}

// yield has the socket closed as soon as another gateway has it.
func (sock *socket) yield() {
	sock.yielding.Store(true)
	if sock.shared() {
		sock.release()
	}
}

// release closes the socket, and reports whether another gateway goes on with it.
func (sock *socket) release() (shared bool) {
	sock.closing.Do(func() {
		sock.offer.Close() // Now nobody else can come to have it.
		shared = sock.shared()
		if !shared && sock.address.Network == "unix" {
			_ = os.Remove(sock.address.Address)
		}
		_ = sock.Close()
	})
	return shared
}

// checkSharers keeps a reload from leaving two configurations behind one address. A gateway that
// reads the same file is only a reload behind.
func (s *server) checkSharers(cfg *config.Config) error {
	self := s.identify(cfg)
	for address := range s.listenersOf(cfg) {
		listener := s.listeners[address]
		if listener == nil {
			continue
		}
		sharers := listener.socket.offer.Others()
		defer local.CloseAll(sharers)
		for _, c := range sharers {
			var other identity
			if c.Receive(&other, silentPatience) == nil && other.Path != self.Path && other.Digest != self.Digest {
				return fmt.Errorf("%s is shared with a gateway that reads another file (pid %d, %s); stop one of the two first", address, other.PID, other.Path)
			}
		}
	}
	return nil
}

var errInUse = errors.New("address already in use; stop what holds it, or choose another in the configuration")

func listen(a config.Address) (net.Listener, error) {
	var ln net.Listener
	var err error
	if a.Network == "unix" {
		ln, err = local.ListenAt(a.Address)
	} else {
		ln, err = eventloop.ListenTCP(a.Network, a.Address)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errInUse
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return nil, opErr.Err
	}
	return ln, err
}
