//go:build unix

package binary_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A store is a backend of any kind.
type store struct {
	url     string
	servers []*redistest.Server // its primaries
	cluster *redistest.Cluster
}

func standalone(t *testing.T, f redistest.Flavor, args ...string) *store {
	server := redistest.Start(t, f, args...)
	return &store{url: "redis://" + server.Addr, servers: []*redistest.Server{server}}
}

func plain(t *testing.T, args ...string) *store { return standalone(t, redistest.Default(t), args...) }

func clustered(t *testing.T, f redistest.Flavor) *store {
	c := redistest.StartCluster(t, f, false)
	return &store{url: "redis://" + c.Addr(), servers: c.Nodes, cluster: c}
}

func flavors(t *testing.T) []redistest.Flavor {
	all, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// do runs a command whose first argument is a stored key.
func (s *store) do(words ...string) resp.Value {
	if s.cluster != nil {
		return s.cluster.Owner(hashslot.Of(words[1])).Do(words...)
	}
	return s.servers[0].Do(words...)
}

func (s *store) keys(pattern string) (keys []string) {
	for _, server := range s.servers {
		keys = append(keys, server.Do("KEYS", pattern).Texts()...)
	}
	slices.Sort(keys)
	return keys
}

func (s *store) libraries() (counts string) {
	for _, server := range s.servers {
		counts += strconv.Itoa(len(server.Do("FUNCTION", "LIST").Elems))
	}
	return counts
}

func (s *store) record(login string) (r placement.Record) {
	_ = json.Unmarshal([]byte(s.do("HGET", placement.Key, "move:"+login).Text), &r)
	return r
}

// An estate is a site with the backends main, which has all apps at first, and big.
type estate struct {
	*site

	main, big *store
}

const movingApps = `apps:
  prod.auth: {password: s3cret}
  prod.authority: {password: s3cret}
  prod.billing: {password: s3cret, tenants: {secret: s3cret, shared: ["plans:"], overrides: {acme: {password: s3cret}, globex: {password: s3cret}}}}`

func newEstate(t *testing.T, main, big *store) *estate {
	e := &estate{newSite(t), main, big}
	e.configure(e.config(movingApps)...)
	return e
}

func twoServers(t *testing.T) *estate {
	t.Parallel()
	return newEstate(t, plain(t), plain(t))
}

func (e *estate) config(apps string) []string {
	return []string{anyPort, "timeouts: {backend: 60s}", "backends: {main: '" + e.main.url + "', big: '" + e.big.url + "'}", apps}
}

func (p *process) as(login string) *redistest.Client { return p.login("prod."+login, secret) }

// moveArgs allows for a loaded machine.
func moveArgs(login, to string, more ...string) []string {
	return append([]string{"move", "prod." + login, "--to", to, "--yes", "--max-pause", "2500ms"}, more...)
}

func (e *estate) move(login, to string, more ...string) string {
	e.t.Helper()
	return e.output(moveArgs(login, to, more...)...)
}

// launch runs a command in the background.
func (s *site) launch(args ...string) *proctest.Process {
	return proctest.Start(s.t, s.command(s.t.Context(), args...))
}

// A writer counts up, in a counter and in a list, and fails the test on any other reply than the next number.
type writer struct {
	t       *testing.T
	key     string
	written atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup
}

func startWriter(t *testing.T, c *redistest.Client, key string) *writer {
	w := &writer{t: t, key: key}
	w.running.Go(func() {
		for n := int64(1); !w.stopped.Load(); n++ {
			if err := w.write(c, strconv.FormatInt(n, 10)); err != nil {
				t.Errorf("write %d of %s: %v", n, key, err)
				return
			}
			w.written.Store(n)
		}
	})
	t.Cleanup(w.stop)
	w.goesOn()
	return w
}

func (w *writer) write(c *redistest.Client, n string) error {
	request := resp.AppendCommand(resp.AppendCommand(nil, "INCR", w.key), "RPUSH", w.key+":log", n)
	if _, err := c.Conn.Write(request); err != nil {
		return err
	}
	for range 2 {
		if reply, err := c.TryReceive(); err != nil || reply.String() != ":"+n {
			return fmt.Errorf("got %s, %w", reply, err)
		}
	}
	time.Sleep(2 * time.Millisecond) // It leaves the processors to the other tests.
	return nil
}

func (w *writer) goesOn() {
	w.t.Helper()
	from := w.written.Load()
	redistest.Eventually(w.t, "writes to "+w.key, func() bool { return w.written.Load() > from+2 || w.t.Failed() })
}

func (w *writer) stop() {
	w.stopped.Store(true)
	w.running.Wait()
}

// check stops the writer, and reads its writes back.
func (w *writer) check(c *redistest.Client) {
	w.t.Helper()
	w.goesOn()
	w.stop()
	log := c.Do("LRANGE", w.key+":log", "0", "-1").Elems
	equal(w.t, int64(len(log)), w.written.Load())
	for i, entry := range log {
		if entry.Int() != i+1 {
			w.t.Fatalf("write %d of %s is %s", i+1, w.key, entry)
		}
	}
}

// all runs commands, each a line of words, and fails the test on an error.
func all(t *testing.T, c *redistest.Client, lines ...string) {
	t.Helper()
	var request []byte
	for _, line := range lines {
		request = resp.AppendCommand(request, strings.Fields(line)...)
	}
	c.Write(string(request))
	for _, line := range lines {
		if reply := c.Receive(); reply.IsError() {
			t.Fatalf("%.100s: %s", line, reply)
		}
	}
}

func numbered(n int, format string) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = strings.ReplaceAll(format, "#", strconv.Itoa(i+1))
	}
	return lines
}
