//go:build unix

package binary_test

import (
	"bufio"
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestRedisCLIMonitorsATenantOnAnotherGateway(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, billing("{}"))
	a, b := s.serve(), s.serve()
	for _, p := range []*process{a, b} {
		awaitAPI(p, "overview", func(o report.Overview) bool { return o.Scope.Gateways == 2 })
	}
	pool := b.login("prod.billing", "s3cret-billing")
	url := "redis://prod.billing.acme:" + derived("s3cret-tenants", "prod.billing.acme") + "@" + a.address()

	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	cli := exec.CommandContext(ctx, "redis-cli", "--no-auth-warning", "-u", url, "monitor")
	output, err := cli.StdoutPipe()
	proctest.Must(t, err)
	proctest.Must(t, cli.Start())
	defer func() {
		cancel()
		_ = cli.Wait()
	}()
	lines := bufio.NewScanner(output)
	lines.Scan()
	equal(t, lines.Text(), "OK")

	pool.Want("SELECT 3", "+OK")
	pool.Want("SET t:globex:invoice:7 theirs", "+OK")
	pool.Want("SET t:acme:invoice:42 paid", "+OK")
	lines.Scan()
	_, line, _ := strings.Cut(lines.Text(), " ")
	equal(t, line, "[3 "+pool.Conn.LocalAddr().String()+`] "SET" "invoice:42" "paid"`)
}
