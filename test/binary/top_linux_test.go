package binary_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// openTerminal returns the user's side of a new terminal, and the program's.
func (s *site) openTerminal() (user, program *os.File) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	s.must(err)
	s.must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	s.must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 12, Col: 90}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	s.must(err)
	program, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.must(err)
	user = os.NewFile(uintptr(fd), "terminal")
	s.t.Cleanup(func() { _, _ = user.Close(), program.Close() })
	return user, program
}

func TestTopIsLiveOnATerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, billing("{}"))
	p := s.serve()
	p.tenant("acme").Do("GET", "k")
	awaitAPI(p, "namespaces", func(l report.List) bool { return l.Matched == 2 })

	user, terminal := s.openTerminal()
	cmd := s.command(t.Context(), "top", "--interval", "100ms")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	top := proctest.Start(t, cmd)
	after := func(keys, want string) {
		t.Helper()
		_, err := user.WriteString(keys)
		s.must(err)
		s.must(user.SetReadDeadline(time.Now().Add(redistest.Patience)))
		for shown, chunk := "", make([]byte, 4096); !strings.Contains(shown, want); {
			n, err := user.Read(chunk)
			shown += string(chunk[:n])
			if err != nil {
				t.Fatalf("%v; %q is missing from %q", err, want, shown[max(len(shown)-2000, 0):])
			}
		}
	}
	after("", "prod.billing.acme")
	repeat(p.tenant("hooli"), 30, "GET", "k")
	after("", "\x1b[1;33mprod.billing.hooli")
	after("s", "sort: ops")
	after("/ACM\r", "1 namespace, 0 in trouble")
	after("q", "\x1b[?1049l")
	s.must(top.Wait())
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	s.must(err)
	equal(t, modes.Lflag&unix.ECHO != 0, true)
}
