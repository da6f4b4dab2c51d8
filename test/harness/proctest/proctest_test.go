//go:build unix

package proctest_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// victimVariable makes the test binary a victim: it starts servers, and never gets to its cleanups.
const victimVariable = "SUBLET_TEST_VICTIM"

// A victim starts its servers before its test, so that no time-out can come too early.
func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) != "" {
		scope := proctest.NewScope(context.Background())
		if err := scope.Do(func() { startServers(scope) }); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// startServers prints the ids of processes that are hard to end.
func startServers(t proctest.TB) {
	running, frozen := redistest.Start(t, redistest.Default(t)), redistest.Start(t, redistest.Default(t))
	frozen.Freeze()
	postgres := pgtest.Start(t) // Under root, it runs as another user.
	session := pgtest.Connect(t, postgres.URL).PgConn().PID()
	postgres.Freeze()
	parent := proctest.Start(t, exec.Command("/bin/sh", "-c", "sleep 600 & echo $!; wait"))
	parent.AwaitLog("\n")
	fmt.Println("started", running.Pid(), frozen.Pid(), postgres.Pid(), session, natstest.Start(t).Pid(), parent.Pid(), strings.TrimSpace(parent.Log()), "and no more")
}

func TestServersDieWithTheirTest(t *testing.T) {
	if os.Getenv(victimVariable) != "" {
		<-t.Context().Done()
	}
	for ending, timeout := range map[string]string{"SIGKILL": "1h", "time-out": "1ms"} {
		t.Run(ending, func(t *testing.T) {
			cmd := exec.Command(os.Args[0], "-test.run=^TestServersDieWithTheirTest$", "-test.timeout="+timeout)
			cmd.Env = append(os.Environ(), victimVariable+"=1", "TMPDIR="+openTempDir(t))
			victim := proctest.Start(t, cmd)
			victim.AwaitLog("and no more")
			if ending == "SIGKILL" {
				victim.Signal(syscall.SIGKILL)
			} else {
				victim.AwaitLog("test timed out")
			}
			if victim.Wait() == nil {
				t.Fatal("the victim ended in good order")
			}
			_, rest, _ := strings.Cut(victim.Log(), "started")
			list, _, _ := strings.Cut(rest, "and no more")
			pids := strings.Fields(list)
			if len(pids) != 7 {
				t.Fatalf("the victim printed:\n%s", victim.Log())
			}
			for _, pid := range pids {
				proctest.Eventually(t, "process "+pid+" to end", func() bool { return !alive(t, pid) })
			}
		})
	}
}

// openTempDir returns a directory that another user can enter, for the files that a victim leaves.
func openTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "victim") //nolint:usetesting // The parent of t.TempDir is closed.
	proctest.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	proctest.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// alive takes a zombie for dead: in a container, nothing may reap an orphan.
func alive(t *testing.T, pid string) bool {
	n, err := strconv.Atoi(pid)
	proctest.Must(t, err)
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	return syscall.Kill(n, 0) == nil && !strings.Contains(string(stat), ") Z ")
}

func TestAServerOutlivesTheThreadThatStartedIt(t *testing.T) {
	flavor := redistest.Default(t)
	servers := make([]*redistest.Server, 2) // One may get the main thread, which never ends.
	for i := range servers {
		var starting sync.WaitGroup
		starting.Go(func() {
			runtime.LockOSThread() // The thread ends with the goroutine.
			servers[i] = redistest.Start(t, flavor)
		})
		starting.Wait()
	}
	for _, server := range servers {
		server.MustLast()
		redistest.Dial(t, server.Addr).Want("PING", "+PONG")
	}
}

func TestAFailureEndsAScopeAndItsServers(t *testing.T) {
	flavor := redistest.Default(t)
	var addr string
	err := proctest.Run(t.Context(), func(scope proctest.TB) {
		server := redistest.Start(scope, flavor)
		server.MustLast()
		addr = server.Addr
		go scope.Fatal("the cause")
		<-t.Context().Done()
	})
	if text := fmt.Sprint(err); !strings.HasPrefix(text, "the cause") || !strings.Contains(text, "Ready to accept") {
		t.Errorf("got %v, want the cause and the server's log", err)
	}
	if conn, err := net.Dial("tcp", addr); err == nil {
		conn.Close()
		t.Error("the server still listens")
	}
}

func TestAProcessThatMustLastMayOnlyBeKilled(t *testing.T) {
	run := func(end func(*proctest.Process)) error {
		return proctest.Run(t.Context(), func(scope proctest.TB) {
			p := proctest.Start(scope, exec.Command("sleep", "600"))
			p.MustLast()
			end(p)
		})
	}
	proctest.Must(t, run((*proctest.Process).Kill))
	if err := run((*proctest.Process).Stop); !strings.Contains(fmt.Sprint(err), "ended by itself") {
		t.Errorf("got %v", err)
	}
}
