//go:build unix

package binary_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/sublet/sublet/internal/cli" // so that a change to the program voids cached results
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	programVariable = "SUBLET_TEST_PROGRAM"
	// secret is part of every password and value that no message may show.
	secret = "s3cret"
)

func TestMain(m *testing.M) {
	scope := proctest.NewScope(context.Background())
	if scope.Do(func() { proctest.Must(scope, os.Setenv(programVariable, binarytest.Build(scope))) }) == nil {
		m.Run()
	}
	if err := scope.Close(); err != nil {
		log.Fatal(err)
	}
}

// A site is the directory in which one test runs the program.
type site struct {
	t   *testing.T
	dir string
	env []string // all that the program sees
}

func newSite(t *testing.T) *site {
	dir, err := os.MkdirTemp("", "sublet") //nolint:usetesting // t.TempDir can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		t.Fatal(err)
	}
	return &site{t: t, dir: dir, env: []string{"PATH=" + filepath.Join(dir, "bin"), "GORACE=atexit_sleep_ms=0"}}
}

// install puts a server on the program's PATH, which is otherwise empty.
func (s *site) install(f redistest.Flavor) {
	s.t.Helper()
	s.must(os.Mkdir(s.path("bin"), 0o700))
	s.must(os.Symlink(f.Path, s.path("bin", filepath.Base(f.Path))))
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

func (s *site) exists(name string) bool {
	_, err := os.Lstat(s.path(name))
	return err == nil
}

func (s *site) read(name string) string {
	s.t.Helper()
	text, err := os.ReadFile(s.path(name))
	s.must(err)
	return string(text)
}

func (s *site) write(name, text string) {
	s.t.Helper()
	s.must(os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s *site) configure(lines ...string) {
	s.t.Helper()
	s.write("sublet.yaml", strings.Join(lines, "\n")+"\n")
}

func (s *site) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, os.Getenv(programVariable), args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// run runs the program to its end, which must have the given exit status.
func (s *site) run(status int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), redistest.Patience)
	defer cancel()
	var out, errs bytes.Buffer
	cmd := s.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		s.t.Fatalf("sublet %q: %v, want status %d\n%s%s", args, err, status, &out, &errs)
	}
	lacks(s.t, errs.String(), secret)
	return out.String(), errs.String()
}

func (s *site) output(args ...string) string {
	s.t.Helper()
	stdout, _ := s.run(0, args...)
	return strings.TrimSuffix(stdout, "\n")
}

// refuses checks that the program fails, and says why on standard error alone.
func (s *site) refuses(cause string, args ...string) {
	s.t.Helper()
	stdout, stderr := s.run(1, args...)
	equal(s.t, stdout, "")
	contains(s.t, stderr, cause)
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v, in %s", err, text)
	}
	return v
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q is missing from:\n%s", want, text)
	}
}

func lacks(t *testing.T, text, unwanted string) {
	t.Helper()
	if strings.Contains(text, unwanted) {
		t.Errorf("%q is in:\n%s", unwanted, text)
	}
}
