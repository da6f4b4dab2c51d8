package binary_test

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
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

// shownOn returns a screen's rows, each after the style of its first cell.
func shownOn(screen *vt.Emulator) string {
	var shown strings.Builder
	for y, row := range strings.Split(screen.String(), "\n") {
		shown.WriteString(screen.CellAt(0, y).Style.String() + row + "\n")
	}
	return shown.String()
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
	// Only the cells that change are sent, so it takes a terminal to tell what is shown.
	screen := vt.NewEmulator(90, 12)
	defer func() { _ = screen.Close() }()
	go func() { _, _ = io.Copy(io.Discard, screen) }() // its answers to queries
	after := func(keys, want string) {
		t.Helper()
		_, err := user.WriteString(keys)
		s.must(err)
		s.must(user.SetReadDeadline(time.Now().Add(redistest.Patience)))
		for sent, chunk := "", make([]byte, 4096); !strings.Contains(shownOn(screen)+sent, want); {
			n, err := user.Read(chunk)
			sent += string(chunk[:n])
			_, _ = screen.Write(chunk[:n])
			if err != nil {
				t.Fatalf("%v; %q is missing from %q", err, want, shownOn(screen))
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
