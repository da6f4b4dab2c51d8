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
	"time"

	"github.com/sublet/sublet/internal/redistest"
)

// A Process is a throwaway server on a loopback port.
type Process struct {
	Addr, URL string

	program, dir string
	cmd          *exec.Cmd
	done         chan struct{}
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
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, done := exec.Command(p.program, "--config", "nats.conf", "--addr", "127.0.0.1", "--port", port), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.dir, log, log, tied()
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.done = cmd, done
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	listening := regexp.MustCompile(`client connections on (\S+)\s`)
	for deadline := time.Now().Add(redistest.Patience); time.Now().Before(deadline); {
		select {
		case <-done:
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("the server exited: %s", text)
		case <-time.After(5 * time.Millisecond):
		}
		text, _ := os.ReadFile(log.Name())
		if found := listening.FindSubmatch(text); found != nil && bytes.Contains(text, []byte("Server is ready")) {
			p.Addr, p.URL = string(found[1]), "nats://"+string(found[1])
			return nil
		}
	}
	p.Kill()
	return errors.New("the server never became ready")
}

// Kill ends the server at once, and waits until it is gone.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

// Restart kills the server if it runs, and starts it on the same address.
func (p *Process) Restart() (err error) {
	p.Kill()
	_, port, _ := net.SplitHostPort(p.Addr)
	// Some outgoing connection may hold the port for a moment.
	for deadline := time.Now().Add(redistest.Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if err = p.start(port); err == nil {
			return nil
		}
	}
	return fmt.Errorf("restart NATS: %w", err)
}

// Close ends the server and deletes its data.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.dir)
}
