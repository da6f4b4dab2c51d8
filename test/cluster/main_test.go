package cluster

import (
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(max(8, runtime.GOMAXPROCS(0))) // A gateway's loops keep their processors while they wait.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/maypok86/otter/v2.(*cache[...]).periodicCleanUp"),
		goleak.IgnoreAnyFunction("github.com/redis/rueidis.(*call).DelayDo.func1"))
}

// A world is a gateway in front of a Cluster. prod.auth is spread.
type world struct {
	*testing.T
	*redistest.Cluster

	flavor  redistest.Flavor
	gateway *gatewaytest.Gateway
}

// flavorFor deals the servers out among the tests.
func flavorFor(t *testing.T) redistest.Flavor {
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	return flavors[len(t.Name())%len(flavors)]
}

func newWorld(t *testing.T, f redistest.Flavor, replicated bool, args []string, changes ...func(*gatewaytest.Setup)) *world {
	t.Parallel()
	w := &world{T: t, Cluster: redistest.StartCluster(t, f, replicated, args...), flavor: f}
	w.gateway = w.startGateway(changes...)
	return w
}

func (w *world) startGateway(changes ...func(*gatewaytest.Setup)) *gatewaytest.Gateway {
	return gatewaytest.Start(w.T, w.Addr(), append([]func(*gatewaytest.Setup){func(s *gatewaytest.Setup) {
		s.Accountant, s.Apps["prod.auth"].Spread = accounting.Run, true
	}}, changes...)...)
}

func start(t *testing.T, changes ...func(*gatewaytest.Setup)) *world {
	return newWorld(t, flavorFor(t), false, nil, changes...)
}

func each(t *testing.T, replicated bool, test func(w *world)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) { test(newWorld(t, f, replicated, nil)) })
}

func (w *world) login(name string) *redistest.Client { return w.gateway.Login(w.T, "prod."+name) }

func (w *world) resp3(name string) *redistest.Client {
	c := w.login(name)
	c.Want("HELLO 3", "%[...")
	return c
}

// stored runs a command, whose first argument is a key, on the node that has that key.
func (w *world) stored(line string) string {
	words := strings.Fields(line)
	return w.Owner(hashslot.Of(words[1])).Do(words...).String()
}

// other returns a primary that does not have a slot.
func (w *world) other(slot int) *redistest.Server {
	for _, node := range w.Primaries() {
		if node != w.Owner(slot) {
			return node
		}
	}
	return nil
}

// apart are tenants on the first, second and third shard.
func apart() [3]string { return [3]string{"b", "c", "a"} }

// pipeline sends commands at once, and returns their replies.
func pipeline(c *redistest.Client, lines ...string) (replies []string) {
	var request []byte
	for _, line := range lines {
		request = resp.AppendCommand(request, strings.Fields(line)...)
	}
	c.Write(string(request))
	for range lines {
		replies = append(replies, c.Receive().String())
	}
	return replies
}

func (w *world) equal(got, want any) {
	w.Helper()
	if got != want {
		w.Fatalf("\n got %v\nwant %v", got, want)
	}
}

func scanAll(c *redistest.Client, pattern string, between func()) map[string]bool {
	seen := map[string]bool{}
	for cursor, more := "0", true; more; more = cursor != "0" {
		page := c.Do("SCAN", cursor, "MATCH", pattern)
		for _, key := range page.Elems[1].Texts() {
			seen[key] = true
		}
		cursor = page.Elems[0].Text
		between()
	}
	return seen
}
