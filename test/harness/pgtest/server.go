package pgtest

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/sublet/sublet/test/harness/proctest"
)

// A Server is a running server that ends with its test. It never syncs, so what it
// has committed survives its own crash but not the machine's.
type Server struct {
	*proctest.Server

	Password string // of the superuser, postgres
	URL      string // of the superuser and the database postgres
}

// Start starts an empty server, with settings such as "max_connections=10". That
// takes about a second: tests that need no restart can share one, through NewDatabase.
func Start(t proctest.TB, settings ...string) *Server {
	t.Helper()
	s := &Server{Password: rand.Text()}
	bin := locate(t)
	// A test's own directory is closed to the user that the server may have to run as.
	dir, err := os.MkdirTemp("", "sublet-postgres")
	proctest.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	password := filepath.Join(dir, "password")
	proctest.Must(t, os.WriteFile(password, []byte(s.Password), 0o600))
	owner, err := handOver(dir, password)
	proctest.Must(t, err)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, program), append([]string{"-D", "data"}, args...)...)
		cmd.Dir = dir
		cmd.SysProcAttr = new(owner)
		cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
		return cmd
	}
	proctest.Output(t, command("initdb", "--no-sync", "--username=postgres", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--locale=C"))
	s.Server = proctest.Serve(t, proctest.Spec{
		Command: func(addr string) *exec.Cmd {
			args := []string{"-h", "127.0.0.1", "-p", proctest.Port(addr)}
			for _, setting := range append([]string{"unix_socket_directories=", "fsync=off", "full_page_writes=off", "shared_buffers=32MB"}, settings...) {
				args = append(args, "-c", setting)
			}
			return command("postgres", args...)
		},
		Ready: "ready to accept connections",
		// On SIGQUIT all its processes exit without writing anything. SIGKILL would reach only
		// the first of them, since the others leave its process group.
		Crash: syscall.SIGQUIT,
	})
	s.URL = s.urlOf("postgres")
	return s
}

// locate finds the server's programs, which Debian and Homebrew keep off PATH.
// scripts/install.sh looks in the same places.
func locate(t proctest.TB) string {
	t.Helper()
	if path, err := exec.LookPath("postgres"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		proctest.Must(t, err)
		return filepath.Dir(path)
	}
	for _, pattern := range []string{"/usr/lib/postgresql/*", "/opt/homebrew/opt/postgresql*", "/usr/local/opt/postgresql*"} {
		if paths, _ := filepath.Glob(pattern + "/bin/postgres"); len(paths) > 0 {
			return filepath.Dir(paths[len(paths)-1])
		}
	}
	t.Fatal("PostgreSQL is not installed: run `scripts/install.sh postgres`")
	return ""
}

func (s *Server) urlOf(database string) string {
	return "postgres://postgres:" + s.Password + "@" + s.Addr + "/" + database + "?sslmode=disable"
}
