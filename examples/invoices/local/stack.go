package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/test/harness/pgtest"
)

// A stack is PostgreSQL, the gateway with its worker and private Redis, and the API.
type stack struct {
	bin, source, listen string

	env    []string
	exited chan error
}

// run calls ready once all serve, and stops them when ctx ends or one of them does.
func (s *stack) run(ctx context.Context, ready func(apiURL, databaseURL string)) error {
	state, err := os.MkdirTemp("", "invoices")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(state) }()
	db, err := pgtest.Launch()
	if err != nil {
		return err
	}
	defer db.Close()
	s.exited = make(chan error, 2)
	s.env = append(os.Environ(), "STATE_DIR="+state, "DATABASE_URL="+db.URL, "LISTEN="+s.listen,
		"BILLING_PASSWORD="+rand.Text(), "BILLING_TENANT_SECRET="+rand.Text())
	if err := s.migrate(ctx, db.URL); err != nil {
		return err
	}

	config := "--config=" + filepath.Join(s.source, "sublet.yaml")
	_, stopGateway, err := s.start("sublet", "serve", config, "--print-urls", "--log-level=warn")
	if err != nil {
		return err
	}
	defer stopGateway()
	redisURL, err := s.command("sublet", "url", "dev.billing", config).Output()
	if err != nil {
		return fmt.Errorf("sublet url: %w", err)
	}
	s.env = append(s.env, "REDIS_URL="+strings.TrimSpace(string(redisURL)))
	apiURL, stopAPI, err := s.start("invoices")
	if err != nil {
		return err
	}
	defer stopAPI()

	ready(apiURL, db.URL)
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.exited:
		return err
	}
}

func (s *stack) migrate(ctx context.Context, url string) error {
	schema, err := os.ReadFile(filepath.Join(s.source, "schema.sql"))
	if err != nil {
		return err
	}
	outbox, err := s.command("sublet", "outbox", "sql", "customers", "--columns=tenant_id,id").Output()
	if err != nil {
		return fmt.Errorf("sublet outbox sql: %w", err)
	}
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, string(schema)+string(outbox))
	return err
}

func (s *stack) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Env, cmd.Stderr = s.env, os.Stderr
	return cmd
}

// start returns a program's first line of output, which it prints once it serves.
func (s *stack) start(program string, args ...string) (line string, stop func(), err error) {
	cmd := s.command(program, args...)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	line, err = bufio.NewReader(stdout).ReadString('\n')
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait()
		s.exited <- fmt.Errorf("%s ended with %s", program, cmd.ProcessState)
	}()
	if err != nil {
		return "", nil, <-s.exited
	}
	return strings.TrimSpace(line), func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-done
	}, nil
}
