package natstest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sublet/sublet/test/harness/proctest"
)

// A Process is a throwaway server on a loopback port.
type Process struct {
	Addr, URL string

	program, dir string
	child        proctest.Child
}

// Launch is Start for use outside a test. The caller must Close the process.
func Launch(settings ...string) (*Process, error) {
	p := new(Process)
	err := p.create(settings)
	if err == nil {
		err = p.start("-1") // The server picks a free port, and logs it.
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return p, nil
}

func (p *Process) create(settings []string) (err error) {
	if p.program, err = exec.LookPath("nats-server"); err != nil {
		// Debian puts it off a user's PATH.
		if p.program, err = exec.LookPath("/usr/sbin/nats-server"); err != nil {
			return errors.New("it is not installed: run `scripts/install.sh nats-server`")
		}
	}
	if p.dir, err = os.MkdirTemp("", "sublet-nats"); err != nil {
		return err
	}
	text := fmt.Sprintf("jetstream {store_dir: %q}\n%s\n", p.dir, strings.Join(settings, "\n"))
	return os.WriteFile(filepath.Join(p.dir, "nats.conf"), []byte(text), 0o600)
}

func (p *Process) start(port string) error {
	cmd := exec.Command(p.program, "--config", "nats.conf", "--addr", "127.0.0.1", "--port", port)
	cmd.Dir, cmd.SysProcAttr = p.dir, tied()
	listening := regexp.MustCompile(`client connections on (\S+)\s`)
	return p.child.Start(cmd, os.Kill, func(log []byte) bool {
		found := listening.FindSubmatch(log)
		if found == nil || !bytes.Contains(log, []byte("Server is ready")) {
			return false
		}
		p.Addr, p.URL = string(found[1]), "nats://"+string(found[1])
		return true
	})
}

// Kill ends the server at once, and waits until it is gone.
func (p *Process) Kill() { p.child.Kill() }

// Restart kills the server if it runs, and starts it on the same address.
func (p *Process) Restart() error {
	p.Kill()
	_, port, _ := net.SplitHostPort(p.Addr)
	if err := proctest.Retry(func() error { return p.start(port) }); err != nil {
		return fmt.Errorf("restart NATS: %w", err)
	}
	return nil
}

// Close ends the server and deletes its data.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.dir)
}
