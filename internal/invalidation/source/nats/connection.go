package nats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// timeout bounds each wait for the server.
const timeout = 5 * time.Second

// CheckURL reports what is wrong with a Spec's URL, without quoting it. In one that
// passes, no part of a password can be taken for a host, and so reach an error.
func CheckURL(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || !slices.Contains([]string{"nats", "tls"}, u.Scheme) || u.Hostname() == "" ||
			len(u.Path) > 1 || strings.ContainsAny(text, "?#") {
			return errors.New("must be nats://HOST:PORT or tls://HOST:PORT, or several with commas between; percent-encode any punctuation in a password")
		}
	}
	return nil
}

// A connection never reconnects: the worker retries, and so learns of each outage.
type connection struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	closed chan struct{}
}

func (b *broker) connect(ctx context.Context) (*connection, error) {
	if err := CheckURL(b.URL); err != nil {
		return nil, fmt.Errorf("the URL of NATS %w", err)
	}
	d, closed := &dialer{ctx: ctx}, make(chan struct{})
	defer d.release()
	hangUp := sync.OnceFunc(func() { close(closed) })
	options := []nats.Option{
		nats.Name(b.worker), nats.NoReconnect(), nats.Timeout(timeout), nats.FlusherTimeout(timeout),
		nats.SetCustomDialer(d), nats.SkipHostLookup(), nats.ClosedHandler(func(*nats.Conn) { hangUp() }),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // The default prints. See explain.
	}
	if b.Credentials != nil {
		options = append(options, nats.UserCredentialBytes(b.Credentials))
	}
	if b.TLS != nil {
		options = append(options, nats.Secure(b.TLS))
	}
	conn, err := nats.Connect(b.URL, options...)
	if errors.Is(err, nats.ErrNoServers) && d.failure != nil {
		err = d.failure // It names the address and the cause.
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &connection{conn: conn, js: js, closed: closed}, nil
}

// explain adds the server's last complaint. A request that permissions forbid gets
// no reply, and would look like a timeout.
func (l *connection) explain(err error) error {
	if last := l.conn.LastError(); last != nil && !errors.Is(err, last) {
		return fmt.Errorf("%w (%w)", err, last)
	}
	return err
}

// A dialer lets a context end a handshake, which the client has no option for.
type dialer struct {
	ctx     context.Context
	stop    func() bool
	failure error
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	d.release()
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(d.ctx, network, address)
	d.failure = err
	if err == nil {
		d.stop = context.AfterFunc(d.ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

func (d *dialer) release() {
	if d.stop != nil {
		d.stop()
	}
}
