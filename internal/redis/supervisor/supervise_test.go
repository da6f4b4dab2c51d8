//go:build unix

package supervisor_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func options(t *testing.T, f redistest.Flavor, dir string) supervisor.Options {
	t.Helper()
	return supervisor.Options{Program: f.Path, Dir: dir, MaxMemory: 64 << 20, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func start(t *testing.T, opts supervisor.Options) (*supervisor.Server, *redistest.Client) {
	t.Helper()
	s, err := supervisor.Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s, redistest.Dial(t, "unix:"+s.Endpoint().Address)
}

func wantPrivate(t *testing.T, dir string) {
	t.Helper()
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("%s: got %v, %v; want mode 0700", dir, info, err)
	}
}

func TestSettingsAndDataAcrossRuns(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		opts := options(t, f, t.TempDir())
		s, c := start(t, opts)
		wantPrivate(t, filepath.Dir(s.Endpoint().Address))
		for name, want := range map[string]string{"port": "0", "maxmemory": "67108864", "maxmemory-policy": "noeviction", "appendonly": "yes"} {
			c.Want("CONFIG GET "+name, `["`+name+`" "`+want+`"]`)
		}
		c.Want("SET k v", "+OK")
		s.Stop()
		if !c.Closed() {
			t.Fatal("the server outlived Stop")
		}
		_, c = start(t, opts)
		c.Want("GET k", `"v"`)
	})
}

func TestRestartsAKilledServer(t *testing.T) {
	logged := make(chan string, 100)
	opts := options(t, redistest.Default(t), t.TempDir())
	opts.Logger = slog.New(slog.NewTextHandler(lineWriter(logged), nil))
	s, c := start(t, opts)
	c.Want("SET k v", "+OK")
	pid, err := strconv.Atoi(regexp.MustCompile(`process_id:(\d+)`).FindStringSubmatch(c.Do("INFO", "server").Text)[1])
	if err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	var log string
	redistest.Eventually(t, "a second start", func() bool {
		for len(logged) > 0 {
			log += <-logged
		}
		return strings.Count(log, "private Redis is running") == 2
	})
	redistest.Dial(t, "unix:"+s.Endpoint().Address).Want("GET k", `"v"`)
}

type lineWriter chan<- string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestAwkwardDirectories(t *testing.T) {
	for _, name := range []string{"a \"b\\\nport 1 é", strings.Repeat("deep", 40)} {
		dir := filepath.Join(t.TempDir(), name)
		if err := os.MkdirAll(filepath.Join(dir, "redis"), 0o750); err != nil {
			t.Fatal(err)
		}
		s, c := start(t, options(t, redistest.Default(t), dir))
		c.Want("CONFIG GET port", `["port" "0"]`)
		wantPrivate(t, filepath.Join(dir, "redis"))
		wantPrivate(t, filepath.Dir(s.Endpoint().Address))
		s.Stop()
		if _, err := os.Stat(s.Endpoint().Address); !os.IsNotExist(err) {
			t.Errorf("the socket is left behind: %v", err)
		}
	}
}

func TestDirectoryIsLocked(t *testing.T) {
	opts := options(t, redistest.Default(t), t.TempDir())
	_, c := start(t, opts)
	if _, err := supervisor.Start(t.Context(), opts); err == nil || !strings.Contains(err.Error(), "in use by another sublet") {
		t.Errorf("got %v", err)
	}
	c.Want("PING", "+PONG")
}

func TestFailureToStartQuotesTheServer(t *testing.T) {
	opts := options(t, redistest.Default(t), t.TempDir())
	s, _ := start(t, opts)
	s.Stop()
	manifest := filepath.Join(opts.Dir, "redis", "appendonlydir", "appendonly.aof.manifest")
	if err := os.WriteFile(manifest, []byte("damaged\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := supervisor.Start(t.Context(), opts); err == nil || !strings.Contains(err.Error(), "manifest") {
		t.Errorf("got %v", err)
	}
}

func TestFind(t *testing.T) {
	dir := t.TempDir()
	server := redistest.Default(t).Path
	t.Setenv("PATH", dir)
	if _, err := supervisor.Find(); err == nil || !strings.Contains(err.Error(), "apt-get install") {
		t.Errorf("got %v, want how to install a server", err)
	}
	for _, name := range []string{"valkey-server", "redis-server"} {
		want := filepath.Join(dir, name)
		if err := os.Symlink(server, want); err != nil {
			t.Fatal(err)
		}
		if got, err := supervisor.Find(); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
