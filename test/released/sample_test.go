package released_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/cli"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	configPath = "testdata/sublet.yaml"
	// dumpedAt is the servers' clock when the sample was dumped, in microseconds.
	dumpedAt = 1798886810432034
)

// A deployment is a set of servers that hold the sample, and today's gateway once it is started.
type deployment struct {
	main, big *redistest.Server
	cluster   *redistest.Cluster
	database  string
	gateway   string
}

func restore(t *testing.T, f redistest.Flavor, database string) *deployment {
	d := &deployment{main: redistest.Start(t, f), big: redistest.Start(t, f), cluster: redistest.StartCluster(t, f, false), database: database}
	replay(t, "main.redis", d.main)
	replay(t, "big.redis", d.big)
	replay(t, "cluster.redis", d.cluster.Nodes...)
	pgtest.Exec(t, database, read(t, "testdata/outbox.sql"))
	t.Setenv("MAIN", d.main.Addr)
	t.Setenv("BIG", d.big.Addr)
	t.Setenv("CLUSTER", d.cluster.Addr())
	t.Setenv("DATABASE_URL", database)
	return d
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// replay offers each command to every node, so that a key lands on its owner and a library on all.
func replay(t *testing.T, file string, nodes ...*redistest.Server) {
	for _, node := range nodes {
		c := redistest.Dial(t, node.Addr)
		for line := range strings.Lines(read(t, "testdata/"+file)) {
			if strings.Contains(line, " sublet:shield:") {
				line = redate(line)
			}
			c.Write(line)
			if reply := c.Receive(); reply.IsError() && !strings.HasPrefix(reply.Text, "MOVED ") {
				t.Fatalf("%s: %.80s: %s", file, line, reply)
			}
		}
	}
}

// redate moves the times in a shield record, which counts for minutes only, as if it had just been dumped.
func redate(line string) string {
	shift := time.Now().UnixMicro() - dumpedAt
	return regexp.MustCompile(`\b\d{16}\b`).ReplaceAllStringFunc(line, func(text string) string {
		micros, _ := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(micros+shift, 10)
	})
}

// run runs a command to its end, and returns what it printed.
func run(t *testing.T, config string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := cli.Main(t.Context(), append(args, "--config", config), &stdout, &stderr); status != 0 {
		t.Fatalf("sublet %s: status %d\n%s%s", args, status, &stdout, &stderr)
	}
	return stdout.String()
}

// start runs a command until the test ends, and returns a function that reads its log.
func start(t *testing.T, args ...string) (log func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	log = func() string { return read(t, file.Name()) }
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if status := cli.Main(ctx, append(args, "--config", configPath, "--log-format", "json"), file, file); status != 0 {
			t.Errorf("sublet %s: status %d", args, status)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
		if t.Failed() {
			t.Logf("the log of sublet %s:\n%s", args, log())
		}
		_ = file.Close()
	})
	return log
}

// serve starts a gateway that leaves the events alone.
func (d *deployment) serve(t *testing.T) {
	log := start(t, "serve", "--no-worker")
	redistest.Eventually(t, "the gateway to serve", func() bool { return t.Failed() || strings.Contains(log(), `"msg":"serving"`) })
	for line := range strings.Lines(log()) {
		var record struct{ Msg, Address string }
		if json.Unmarshal([]byte(line), &record) == nil && record.Msg == "listening" {
			d.gateway = record.Address
			return
		}
	}
	t.Fatal("the gateway does not listen")
}

// password returns what the release accepted for a login.
func password(login string) string {
	switch login {
	case "prod.billing.acme":
		return "835ada5ddbeb77d73b52c91545e7a194cb6ca3290a4c02e5f89a8a1966bc0b17"
	case "prod.billing.initech":
		return "0564b8961914e56b71e96108e18d149670f7d36f15881bef88096f8852b1f3ac"
	case "prod.billing.zen":
		return "b628fc8ffcfce0ae03bf7e0fcfafddb4b375708c1cfd759fed9b663627d9cc3b"
	case "prod.crm.acme":
		return "39bff72eaff6ae5adc6a546633dc05cfe1ff2c589a5bc67c3bec65f775e11693"
	case "prod.crm.zen":
		return "53dfec206c5d7d7c6b66fe29c79e2215a4e68c7f5bb1261df2e5d6c260e3ac17"
	case "prod.jobs.acme":
		return "f1fcb1b5fe9b99c0ae976dfa7efaa3c4674cf95cf403a1aa66fab82ba0630724"
	case "prod.jobs.zen":
		return "57f244dc369a7ca72f849da1ebb464952e2b3d9a4a39464d9403ac32f53da990"
	}
	return "password"
}

func (d *deployment) login(t *testing.T, login string) *redistest.Client {
	t.Helper()
	c := redistest.Dial(t, d.gateway)
	c.Want("AUTH "+login+" "+password(login), "+OK")
	return c
}
