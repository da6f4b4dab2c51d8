//go:build frameworks

package frameworks

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// These tools need the accounting of memory and the troubles, so they run against the whole program.

func TestMonitoringToolsSeeAPrivateRedis(t *testing.T) {
	t.Parallel()
	program := binarytest.Build(t)
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		private, shared := redistest.Start(t, f), redistest.Start(t, f, "--maxmemory", "48mb")
		setKeys(redistest.Dial(t, shared.Addr), "outside:", 30_000, strings.Repeat("x", 1000))
		gateway := binarytest.Start(t, program, "serve", strings.Join([]string{
			"listen: 127.0.0.1:0",
			"admin: {listen: '127.0.0.1:0', token: token}",
			"backends: {main: 'redis://" + shared.Addr + "'}",
			"apps: {prod.shop: {password: shop}, prod.billing: {password: app, tenants: {secret: tenants, overrides: {acme: {password: acme}}}}}",
		}, "\n"))

		alone := &instance{t: t, login: "default", addr: private.Addr, env: []string{"COPY=default", "REDIS_URL=redis://" + private.Addr}}
		alone.furnish()
		want := alone.observe()
		for login, password := range map[string]string{"prod.shop": "shop", "prod.billing.acme": "acme"} {
			c := &instance{t: t, login: login, password: password, addr: watchErrors(t, login, gateway.Addr)}
			c.env = []string{"COPY=" + login, "REDIS_URL=" + c.url()}
			c.furnish()
			if got := c.observe(); got != want {
				t.Errorf("%s shows\n%s\nand a private Redis\n%s", login, got, want)
			}
			page := get(t, "http://"+gateway.Admin+"/api/v1/namespaces/"+login)
			if !strings.Contains(page, `"refusals":0`) || regexp.MustCompile(`"refusals":[1-9]|"troubles":\[[^\]]`).MatchString(page) {
				t.Errorf("the tools have made trouble: %s", page)
			}
		}
	})
}

func setKeys(c *redistest.Client, stem string, n int, value string) {
	for first := 0; first < n; first += 100 {
		words := []string{"MSET"}
		for i := first; i < first+100; i++ {
			words = append(words, stem+strconv.Itoa(i), value)
		}
		c.Send(words...)
		c.Expect("+OK")
	}
}

func (c *instance) furnish() {
	c.start("/usr/bin/ruby sidekiq/app.rb enqueue").want("default 1", "low 1")
	conn := redistest.Dial(c.t, c.addr)
	if c.password != "" {
		conn.Want("AUTH "+c.login+" "+c.password, "+OK")
	}
	setKeys(conn, "k", 300, "v")
	conn.Want("EXPIRE k1 1000", ":1")
	conn.Want("SELECT 3", "+OK")
	conn.Want("SETEX elsewhere 1000 v", "+OK")
	redistest.Eventually(c.t, "INFO to count keys and memory", func() bool {
		info := conn.Do("INFO").Text
		return strings.Contains(info, "db3:") && !strings.Contains(info, "used_memory:0")
	})
}

// observe returns what each tool says of the keys.
func (c *instance) observe() string {
	sidekiq := c.start("/usr/bin/ruby sidekiq/app.rb statistics")
	sidekiq.succeed()
	return c.exported() + "\n" + c.stat() + "\n" + sidekiq.stdout.String()
}

func (c *instance) exported() string {
	addr, line := redistest.FreeAddr(c.t), "prometheus-redis-exporter -include-system-metrics -redis.addr "+c.addr
	if c.password != "" {
		line += " -redis.user " + c.login + " -redis.password " + c.password
	}
	exporter := c.start(line + " -web.listen-address " + addr)
	defer exporter.Kill()
	var metrics string
	redistest.Eventually(c.t, "the exporter", func() bool {
		metrics = get(c.t, "http://"+addr+"/metrics")
		return metrics != ""
	})
	for _, name := range []string{"memory_used_bytes", "connected_clients", "commands_processed_total", "uptime_in_seconds", "net_input_bytes_total"} {
		if !strings.Contains(metrics, "\nredis_"+name+" ") {
			c.t.Errorf("%s has no %s", c.login, name)
		}
	}
	same := regexp.MustCompile(`(?m)^redis_(up|db_keys\{.*|db_keys_expiring.*|blocked_clients|commands_total\{cmd="(mset|expire|setex)"\}|exporter_last_scrape_error.*) .*`)
	return strings.Join(slices.Sorted(slices.Values(same.FindAllString(metrics, -1))), "\n")
}

// stat returns the keys and the blocked clients in a row of redis-cli --stat.
func (c *instance) stat() string {
	args := []string{"-oL", "redis-cli", "--stat", "-i", "0.05", "-h", "127.0.0.1", "-p", strings.TrimPrefix(c.addr, "127.0.0.1:")}
	if c.password != "" {
		args = append(args, "--user", c.login, "--pass", c.password)
	}
	cmd := exec.Command("stdbuf", args...) // It would hold its rows back from a pipe.
	rows, out := io.Pipe()
	cmd.Stdout = out
	defer proctest.Start(c.t, cmd).Kill()
	defer func() { _ = rows.Close() }()
	scanner := bufio.NewScanner(rows)
	for range 3 { // Two are headings.
		scanner.Scan()
	}
	row := strings.Fields(scanner.Text())
	return "keys " + row[0] + ", blocked " + row[3]
}

// get returns "" if nothing listens yet.
func get(t *testing.T, url string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	proctest.Must(t, err)
	request.Header.Set("Authorization", "Bearer token")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	proctest.Must(t, err)
	return string(body)
}
