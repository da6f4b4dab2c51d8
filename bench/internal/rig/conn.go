package rig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// patience is the longest wait for a reply, or for a server's work.
const patience = 5 * time.Minute

// An Endpoint is where a client connects, and how it logs in.
type Endpoint struct {
	Addr, User, Password string
	// CA is the file of the authority to trust, if the endpoint takes TLS.
	CA string
}

// A Conn is one connection. An error that its user does not expect ends the rig.
type Conn struct {
	*client.Conn

	Rig *Rig

	queued []byte
	owed   int
}

// Dial connects and logs in. It sends no greeting, since twemproxy would hang up on that.
func (r *Rig) Dial(at Endpoint) *Conn {
	if at.CA == "" {
		return r.logIn(r.Connect(at), at)
	}
	authority, err := os.ReadFile(at.CA)
	r.Must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	return r.logIn(tls.Client(r.Connect(at), &tls.Config{RootCAs: roots, ServerName: "localhost"}), at)
}

// Connect opens a bare connection until the rig ends.
func (r *Rig) Connect(at Endpoint) *net.TCPConn {
	conn, err := new(net.Dialer).DialContext(r.Context(), "tcp", at.Addr)
	if errors.Is(err, syscall.EMFILE) {
		r.Fatalf("%v; raise ulimit -n, or lower -idle-clients", err)
	}
	r.Must(err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// DialBlocking is Dial for a connection outside Go's poller. The poller's wake-ups would add
// the same time to every server's round trip, and so pull a ratio of two towards 1.
func (r *Rig) DialBlocking(at Endpoint) *Conn {
	conn := r.Connect(at)
	file, err := conn.File()
	r.Must(err)
	file.Fd() // This sets blocking mode.
	r.Must(conn.Close())
	return r.logIn(fileConn{file}, at)
}

func (r *Rig) logIn(conn net.Conn, at Endpoint) *Conn {
	c := &Conn{Conn: client.NewConn(r.Context(), conn, patience), Rig: r}
	if at.User != "" {
		c.Do("AUTH", at.User, at.Password)
	}
	return c
}

// A fileConn has no deadlines: a server that hangs is killed when its rig ends, and that ends the read.
type fileConn struct {
	*os.File
}

func (fileConn) SetDeadline(time.Time) error { return nil }
func (fileConn) LocalAddr() net.Addr         { return nil }
func (fileConn) RemoteAddr() net.Addr        { return nil }

// Do runs one command, which must succeed.
func (c *Conn) Do(command ...string) resp.Value {
	reply, err := c.Call(command...)
	c.Rig.Must(err)
	return reply
}

// Queue adds a command to the next Exchange.
func (c *Conn) Queue(command ...string) {
	c.queued = resp.AppendCommand(c.queued, command...)
	c.owed++
}

// Exchange sends what is queued, and gives each reply to visit, which may not keep it.
func (c *Conn) Exchange(visit func(frame []byte)) {
	c.Rig.Must(c.Pipeline(c.queued, c.owed, visit))
	c.queued = c.queued[:0]
	c.owed = 0
}

// Accept ends the rig on an error reply.
func (c *Conn) Accept(frame []byte) {
	if resp.IsError(frame) {
		c.Rig.Fatalf("error reply: %s", resp.Decode(frame).Text)
	}
}

// Load runs n commands, all of which must succeed.
func (c *Conn) Load(n int, command func(i int) []string) {
	for i := range n {
		c.Queue(command(i)...)
		if len(c.queued) > 64<<10 || i == n-1 {
			c.Exchange(c.Accept)
		}
	}
}

// Info holds the numbers of INFO by name. One in a list has a name such as cmdstat_get.calls.
type Info map[string]float64

// Info asks for all sections.
func (c *Conn) Info() Info {
	info := Info{}
	for name, text := range client.ParseInfo(c.Do("INFO", "everything").Text) {
		info[name], _ = strconv.ParseFloat(text, 64)
		for pair := range strings.SplitSeq(text, ",") {
			if field, value, found := strings.Cut(pair, "="); found {
				info[name+"."+field], _ = strconv.ParseFloat(value, 64)
			}
		}
	}
	return info
}

// CPUSeconds returns the server's user and system time.
func (i Info) CPUSeconds() float64 { return i["used_cpu_sys"] + i["used_cpu_user"] }
