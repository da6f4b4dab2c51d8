package main

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A stack is PostgreSQL, the gateway with its worker and private Redis, and the API.
type stack struct {
	apiURL, databaseURL string

	t       proctest.TB
	env     []string
	servers []*proctest.Process
}

// startStack builds the programs, and returns once all serve. They end with t.
func startStack(t proctest.TB, listen string) *stack {
	sublet, invoices := binarytest.Build(t), binarytest.BuildDir(t, "examples/invoices")
	source := filepath.Join(binarytest.Root(t), "examples/invoices")
	s := &stack{t: t, databaseURL: pgtest.Start(t).URL}
	s.env = append(os.Environ(), "STATE_DIR="+t.TempDir(), "DATABASE_URL="+s.databaseURL, "LISTEN="+listen,
		"BILLING_PASSWORD="+rand.Text(), "BILLING_TENANT_SECRET="+rand.Text())

	schema, err := os.ReadFile(filepath.Join(source, "schema.sql"))
	proctest.Must(t, err)
	outbox := proctest.Output(t, s.command(sublet, "outbox", "sql", "customers", "--columns=tenant_id,id"))
	pgtest.Exec(t, s.databaseURL, string(schema)+outbox)

	config := "--config=" + filepath.Join(source, "sublet.yaml")
	s.serve(sublet, "serve", config, "--print-urls", "--log-level=warn")
	redisURL := proctest.Output(t, s.command(sublet, "url", "dev.billing", config))
	s.env = append(s.env, "REDIS_URL="+strings.TrimSpace(redisURL))
	s.apiURL = s.serve(invoices)
	return s
}

func (s *stack) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = s.env, os.Stderr
	return cmd
}

// serve returns a program's first line of output, which it prints once it serves.
func (s *stack) serve(program string, args ...string) string {
	p := proctest.Start(s.t, s.command(program, args...))
	s.t.Cleanup(p.Stop)
	p.AwaitLog("\n")
	p.MustLast()
	s.servers = append(s.servers, p)
	line, _, _ := strings.Cut(p.Log(), "\n")
	return line
}

// wait returns when the gateway or the API has ended.
func (s *stack) wait() {
	for !slices.ContainsFunc(s.servers, func(p *proctest.Process) bool { return !p.Running() }) {
		time.Sleep(100 * time.Millisecond)
	}
}
