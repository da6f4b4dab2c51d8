package pgtest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/sublet/sublet/test/harness/proctest"
)

// A Process is a throwaway server on a loopback port. It never syncs, so what it
// has committed survives its own crash but not the machine's.
type Process struct {
	Addr     string
	Password string // of the superuser, postgres
	URL      string // of the superuser and the database postgres

	bin, dir string
	settings []string
	owner    *syscall.SysProcAttr
	child    proctest.Child
}

// Launch is Start for use outside a test. The caller must Close the process.
func Launch(settings ...string) (*Process, error) {
	p := &Process{Password: rand.Text(), settings: settings}
	err := p.create()
	if err == nil {
		err = p.startAnywhere()
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	return p, nil
}

// locate finds the server's programs, which Debian and Homebrew keep off PATH.
// scripts/install.sh looks in the same places.
func locate() (string, error) {
	if path, err := exec.LookPath("postgres"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		return filepath.Dir(path), err
	}
	for _, pattern := range []string{"/usr/lib/postgresql/*", "/opt/homebrew/opt/postgresql*", "/usr/local/opt/postgresql*"} {
		if paths, _ := filepath.Glob(pattern + "/bin/postgres"); len(paths) > 0 {
			return filepath.Dir(paths[len(paths)-1]), nil
		}
	}
	return "", errors.New("it is not installed: run `scripts/install.sh postgres`")
}

func (p *Process) create() (err error) {
	if p.bin, err = locate(); err != nil {
		return err
	}
	// A test's own directory is closed to the user that the server may have to run as.
	if p.dir, err = os.MkdirTemp("", "sublet-postgres"); err != nil {
		return err
	}
	password := filepath.Join(p.dir, "password")
	if err := os.WriteFile(password, []byte(p.Password), 0o600); err != nil {
		return err
	}
	if p.owner, err = handOver(p.dir, password); err != nil {
		return err
	}
	out, err := p.command("initdb", "--no-sync", "--username=postgres", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--locale=C").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

func (p *Process) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.SysProcAttr, cmd.Env = p.dir, p.owner, []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	return cmd
}

func (p *Process) urlOf(database string) string {
	return "postgres://postgres:" + p.Password + "@" + p.Addr + "/" + database + "?sslmode=disable"
}

func (p *Process) startAnywhere() (err error) {
	for range 5 { // Another process may take a free port first.
		if p.Addr, err = freeAddr(); err != nil {
			return err
		}
		p.URL = p.urlOf("postgres")
		err = p.start()
		if err == nil {
			return nil
		}
	}
	return err
}

func (p *Process) start() error {
	_, port, _ := net.SplitHostPort(p.Addr)
	args := []string{"-h", "127.0.0.1", "-p", port}
	for _, setting := range append([]string{"unix_socket_directories=", "fsync=off", "full_page_writes=off", "shared_buffers=32MB"}, p.settings...) {
		args = append(args, "-c", setting)
	}
	// On SIGQUIT all its processes exit without writing anything. SIGKILL would reach only the first of them.
	return p.child.Start(p.command("postgres", args...), syscall.SIGQUIT, func(log []byte) bool {
		return bytes.Contains(log, []byte("ready to accept connections"))
	})
}

// Kill crashes the server, and waits until it is gone. The next start recovers from the WAL.
func (p *Process) Kill() { p.child.Kill() }

// Restart crashes the server if it runs, and starts it on the same address.
func (p *Process) Restart() error {
	p.Kill()
	if err := proctest.Retry(p.start); err != nil {
		return fmt.Errorf("restart PostgreSQL: %w", err)
	}
	return nil
}

// Close ends the server and deletes its data.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.dir)
}
