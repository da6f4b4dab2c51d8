package gateway_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type setup = gatewaytest.Setup

// A world is a gateway and its backend.
type world struct {
	*gatewaytest.Gateway

	t       *testing.T
	flavor  redistest.Flavor
	backend *redistest.Server
	direct  *redistest.Client
}

// eachWorld runs a test with both drivers, with one loop and two, and on every
// installed server.
func eachWorld(t *testing.T, test func(t *testing.T, w *world), changes ...func(*setup)) {
	t.Helper()
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	for i, way := range []struct {
		name   string
		driver eventloop.Driver
		loops  int
	}{{"native", eventloop.Native, 1}, {"portable", eventloop.Portable, 2}, {"two-loops", eventloop.Native, 2}} {
		flavor := flavors[i%len(flavors)]
		t.Run(way.name+"/"+flavor.Name, func(t *testing.T) {
			t.Parallel()
			drive := func(s *setup) { s.Driver, s.Loops = way.driver, way.loops }
			w := newWorld(t, redistest.Start(t, flavor), append([]func(*setup){drive}, changes...)...)
			w.flavor = flavor
			test(t, w)
		})
	}
}

func newWorld(t *testing.T, backend *redistest.Server, changes ...func(*setup)) *world {
	t.Helper()
	return &world{Gateway: gatewaytest.Start(t, backend.Addr, changes...), t: t, backend: backend, direct: redistest.Dial(t, backend.Addr)}
}

func (w *world) login(name string) *redistest.Client {
	w.t.Helper()
	return w.Login(w.t, name)
}

func (w *world) login3(name string) *redistest.Client {
	w.t.Helper()
	c := w.login(name)
	c.Want("HELLO 3", "%[...")
	return c
}

// wantStored checks the names of all keys on the backend.
func (w *world) wantStored(want ...string) {
	w.t.Helper()
	if got := sorted(w.direct.Do("KEYS", "*")); !slices.Equal(got, want) {
		w.t.Fatalf("the backend holds %q, want %q", got, want)
	}
}

func (w *world) awaitBlocked(n int) {
	w.t.Helper()
	redistest.Eventually(w.t, fmt.Sprint(n, " blocked clients"), func() bool { return number(w.direct, "blocked_clients") == n })
}

func sorted(v resp.Value) []string { return slices.Sorted(slices.Values(v.Texts())) }

// field returns a field of INFO.
func field(c *redistest.Client, name string) string {
	_, rest, _ := strings.Cut(c.Do("INFO", "everything").Text, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func number(c *redistest.Client, name string) int {
	n, _ := strconv.Atoi(field(c, name))
	return n
}

// fill sets n keys whose names start with stem.
func fill(c *redistest.Client, stem string, n int) {
	for from := 0; from < n; from += 1000 {
		args := []string{"MSET"}
		for i := from; i < min(from+1000, n); i++ {
			args = append(args, stem+strconv.Itoa(i), "v")
		}
		c.Send(args...)
		c.Expect("+OK")
	}
}

func wantClosed(t *testing.T, c *redistest.Client) {
	t.Helper()
	if !c.Closed() {
		t.Fatal("the connection stayed open")
	}
}

func commands(lines ...string) string {
	var raw []byte
	for _, line := range lines {
		raw = resp.AppendCommand(raw, strings.Fields(line)...)
	}
	return string(raw)
}

// pipeline takes pairs of a command and its reply, and sends all the commands in one write.
func pipeline(t *testing.T, c *redistest.Client, pairs ...string) {
	t.Helper()
	var lines []string
	for pair := range slices.Chunk(pairs, 2) {
		lines = append(lines, pair[0])
	}
	c.Write(commands(lines...))
	for pair := range slices.Chunk(pairs, 2) {
		c.Expect(pair[1])
	}
}
