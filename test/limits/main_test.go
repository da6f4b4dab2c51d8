package limits

import (
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kb = 1 << 10
	mb = 1 << 20
)

type (
	setup  = gatewaytest.Setup
	client = redistest.Client
	// limits are by app. prod.billing and prod.shop have tenants.
	limits = map[string]settings.AppLimits
)

func lru(memory int64) settings.Limits {
	return settings.Limits{Memory: memory, Eviction: settings.AllKeys}
}
func strict(memory int64) settings.Limits {
	return settings.Limits{Memory: memory, Eviction: settings.NoEviction}
}

func with(apps limits) func(*setup) {
	return func(s *setup) {
		s.Accountant = accounting.Run
		s.Apps["prod.shop"].Tenants = &settings.Tenants{Secret: "shop-secret"}
		for name, app := range s.Apps {
			setLimits(app, apps[name])
		}
	}
}

func setLimits(app *settings.App, all settings.AppLimits) {
	app.Limits, app.Needs, app.Invalidates, app.Streams = all.Limits, all.Needs, all.Invalidates, all.Streams
	if app.Tenants == nil {
		return
	}
	app.Tenants.Limits, app.Tenants.Overrides = all.Tenants, map[string]settings.Override{}
	for tenant, own := range all.Overrides {
		app.Tenants.Overrides[tenant] = settings.Override{Limits: own}
	}
}

func start(t *testing.T, backend *redistest.Server, apps limits) *gatewaytest.Gateway {
	t.Helper()
	return gatewaytest.Start(t, backend.Addr, with(apps))
}

func field(c *client, name string) string {
	_, rest, _ := strings.Cut(c.Do("INFO", "everything").Text, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func number(c *client, name string) int {
	n, _ := strconv.Atoi(field(c, name))
	return n
}

func key(stem string, i int) string { return stem + strconv.Itoa(i) }

// run sends n commands from each client, depth at a time, and counts the replies
// that are OOM. Any other error fails the test, unless it starts with one of allowed.
func run(t *testing.T, clients []*client, n, depth int, command func(i int) []string, allowed ...string) (oom int) {
	t.Helper()
	for from := 0; from < n; from += depth {
		for j, c := range clients {
			var raw []byte
			for i := from; i < min(from+depth, n); i++ {
				raw = resp.AppendCommand(raw, command(i*len(clients)+j)...)
			}
			c.Write(string(raw))
		}
		for _, c := range clients {
			for range min(depth, n-from) {
				reply := c.Receive()
				code, _, _ := strings.Cut(reply.Text, " ")
				switch {
				case !reply.IsError() || strings.Contains(strings.Join(allowed, " "), code):
				case code == "OOM":
					oom++
				default:
					t.Fatalf("got %s", reply)
				}
			}
		}
	}
	return oom
}

// write sets n keys of 1 KiB.
func write(t *testing.T, c *client, stem string, n int, options ...string) (oom int) {
	t.Helper()
	value := strings.Repeat("v", 1000)
	return run(t, []*client{c}, n, 50, func(i int) []string { return append([]string{"SET", key(stem, i), value}, options...) })
}

// count counts those of the keys from write that exist, without using them.
func count(c *client, stem string, n int) int {
	args := []string{"EXISTS"}
	for i := range n {
		args = append(args, key(stem, i))
	}
	return c.Do(args...).Int()
}

// held measures the keys that match a pattern, on the backend.
func held(direct *client, pattern string) int {
	const script = `local total = 0
for _, key in ipairs(redis.call('keys', ARGV[1])) do total = total + (redis.call('memory', 'usage', key, 'samples', 0) or 0) end
return total`
	return direct.Do("EVAL_RO", script, "0", pattern).Int()
}

func near(got, want int) bool { return 10*got >= 9*want && 10*got <= 11*want }

func awaitUsage(t *testing.T, c *client, want func() int) {
	t.Helper()
	redistest.Eventually(t, "the usage to be right", func() bool { return near(number(c, "used_memory"), want()) })
}
