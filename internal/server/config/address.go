package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// maxSocketPath is what sockaddr_un holds on macOS, the least of the platforms.
const maxSocketPath = 103

// Address is a place to listen, in the terms of net.Listen.
type Address struct {
	Network string // tcp or unix; empty in the zero Address, which is no listener
	Address string
}

// String spells the address as the file does.
func (a Address) String() string {
	if a.Network == "unix" {
		return "unix:" + a.Address
	}
	return a.Address
}

func (d *document) parseAddress(s string) (Address, error) {
	if path, ok := strings.CutPrefix(s, "unix:"); ok {
		path, err := d.socketPath(strings.TrimPrefix(path, "//"))
		return Address{Network: "unix", Address: path}, err
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil || !validHost(host) {
		return Address{}, errors.New("must be HOST:PORT, such as " + DefaultListen + ", or unix:PATH")
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return Address{}, errors.New("the port must be a number up to 65535")
	}
	return Address{Network: "tcp", Address: net.JoinHostPort(host, strconv.FormatUint(n, 10))}, nil
}

func validHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || quotable(host)
}

func (d *document) socketPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the Unix socket has no path")
	}
	path = d.resolve(path)
	if len(path) > maxSocketPath {
		return "", fmt.Errorf("the Unix socket's full path is %d bytes long, and the limit is %d", len(path), maxSocketPath)
	}
	return path, nil
}

func (v value) address() (Address, error) {
	s, err := v.text()
	if err != nil {
		return Address{}, err
	}
	a, err := v.doc.parseAddress(s)
	if err != nil {
		return Address{}, v.errorf("%v", err)
	}
	return a, nil
}

// listener reads an address that no other field listens on.
func (v value) listener() (Address, error) {
	a, err := v.address()
	if err != nil || a.AnyPort() {
		return a, err
	}
	return a, v.claim(a)
}

// localListener reads the address of a listener that asks for no password.
func (v value) localListener() (Address, error) {
	a, err := v.address()
	if err != nil {
		return a, err
	}
	if a.Network == "tcp" {
		// A name is only as local as the resolver says, so pin it.
		if port, ok := strings.CutPrefix(a.Address, "localhost:"); ok {
			a.Address = "127.0.0.1:" + port
		}
		if ip, err := netip.ParseAddrPort(a.Address); err != nil || !ip.Addr().IsLoopback() {
			return a, v.errorf("asks for no password, so it must be a loopback address or unix:PATH")
		}
		if a.AnyPort() {
			return a, v.errorf("needs a fixed port, not 0")
		}
	}
	return a, v.claim(a)
}

// AnyPort reports whether the system picks the port.
func (a Address) AnyPort() bool {
	return a.Network == "tcp" && strings.HasSuffix(a.Address, ":0")
}

func (v value) claim(a Address) error {
	if owner, taken := v.doc.listeners[a]; taken {
		return v.errorf("%s is already used by %s", a, owner)
	}
	v.doc.listeners[a] = v.field
	return nil
}

// ParseAddress reads an address from the command line.
func ParseAddress(s string) (Address, error) {
	dir, err := os.Getwd()
	if err != nil {
		return Address{}, err
	}
	a, err := (&document{dir: dir}).parseAddress(s)
	if err != nil {
		return a, fmt.Errorf("an address %w", err)
	}
	return a, nil
}
