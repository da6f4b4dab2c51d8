package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/local"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

// A control is where `sublet reload` reaches a process. The process sends a greeting, the
// command a request, and the process its verdict.
type control struct {
	requests chan reloadRequest
	services []*local.Service
	cancel   context.CancelFunc
}

type reloadRequest struct {
	by      audit.Actor
	outcome chan<- error
}

type greeting struct {
	PID    int  `json:"pid"`
	Worker bool `json:"worker"`
	// Environment has a hash of the value of each variable that the file uses now.
	Environment map[string]string `json:"environment"`
}

type request struct {
	// Stale are the variables that the command sees with other values.
	Stale []string    `json:"stale"`
	By    audit.Actor `json:"by"`
}

type verdict struct {
	Error string `json:"error"`
}

// configNames returns the names by which the readers of a file are found: its path, and that with
// the links to its directory resolved. A link to the file itself may be changed to update it.
func configNames(path string) []string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return []string{path}
	}
	return slices.Compact([]string{path, filepath.Join(dir, filepath.Base(path))})
}

func environmentOf(path string) map[string]string {
	hashes := map[string]string{}
	for name, value := range config.Variables(path) {
		hashes[name] = fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
	}
	return hashes
}

func (s *server) openControl() *control {
	ctx, cancel := context.WithCancel(context.Background())
	c := &control{requests: make(chan reloadRequest), cancel: cancel}
	for _, name := range configNames(s.ConfigPath) {
		service, err := local.Listen("config " + name)
		if err != nil {
			s.Logger.Warn("`sublet reload` cannot reach this process; use SIGHUP", "error", err)
			continue
		}
		service.Serve(func(conn *local.Conn) { s.answerControl(ctx, c, conn) })
		c.services = append(c.services, service)
		if lender, err := local.Listen(loanService(name)); err == nil { // Commands work without it.
			lender.Serve(func(conn *local.Conn) { s.lendOperator(ctx, conn) })
			c.services = append(c.services, lender)
		}
		if auditor, err := local.Listen(auditService(name)); err == nil { // Likewise.
			auditor.Serve(s.answerAudit)
			c.services = append(c.services, auditor)
		}
	}
	return c
}

func (s *server) answerControl(ctx context.Context, c *control, conn *local.Conn) {
	var asked request
	hello := greeting{PID: os.Getpid(), Worker: s.Role == OnlyWorker, Environment: environmentOf(s.ConfigPath)}
	if conn.Send(hello) != nil || conn.Receive(&asked, longestPatience) != nil {
		return
	}
	outcome := make(chan error, 1)
	if len(asked.Stale) > 0 {
		outcome <- s.reloadFailed(audit.WithActor(ctx, asked.By), fmt.Errorf("the environment variable %s has another value in the running process, which keeps those that it started with; restart it", asked.Stale[0]))
	} else {
		select {
		case c.requests <- reloadRequest{asked.By, outcome}:
		case <-ctx.Done():
			outcome <- errors.New("it is stopping")
		}
	}
	var answer verdict
	if err := <-outcome; err != nil {
		answer.Error = err.Error()
	}
	_ = conn.Send(answer)
}

func (c *control) close() {
	if c == nil {
		return
	}
	c.cancel()
	for _, service := range c.services {
		service.Close()
	}
}

// Reload has each process on this machine that reads a file put it in force. It names those that have.
func Reload(ctx context.Context, path string) (reloaded []string, err error) {
	var processes []*local.Conn
	for _, name := range configNames(path) {
		processes = append(processes, local.DialAll("config "+name)...)
	}
	defer local.CloseAll(processes)
	if len(processes) == 0 {
		return nil, fmt.Errorf("no gateway or worker is running with %s; give the --config that it was started with, as its user or as root", configNames(path)[0])
	}
	type result struct {
		process string
		err     error
	}
	results := make(chan result)
	for _, conn := range processes {
		context.AfterFunc(ctx, conn.Close)
		go func() {
			process, err := askToReload(conn, environmentOf(path))
			results <- result{process, err}
		}()
	}
	var errs []error
	for range processes {
		r := <-results
		switch {
		case r.err != nil:
			errs = append(errs, r.err)
		case !slices.Contains(reloaded, r.process): // It may have been found by both names.
			reloaded = append(reloaded, r.process)
		}
	}
	slices.Sort(reloaded)
	return reloaded, errors.Join(errs...)
}

func askToReload(conn *local.Conn, environment map[string]string) (process string, err error) {
	const unbounded = time.Duration(0)
	var hello greeting
	if conn.Receive(&hello, unbounded) != nil {
		return "", errors.New("a process that reads the file does not answer; see its log")
	}
	process = fmt.Sprintf("the gateway (pid %d)", hello.PID)
	if hello.Worker {
		process = fmt.Sprintf("the worker (pid %d)", hello.PID)
	}
	asked := request{By: audit.Command()}
	for name, hash := range environment {
		if theirs, set := hello.Environment[name]; set && theirs != hash {
			asked.Stale = append(asked.Stale, name)
		}
	}
	slices.Sort(asked.Stale)
	var answer verdict
	if conn.Send(asked) != nil || conn.Receive(&answer, unbounded) != nil {
		return process, fmt.Errorf("%s gave no verdict; see its log", process)
	}
	if answer.Error != "" {
		return process, fmt.Errorf("%s keeps its old configuration: %s", process, answer.Error)
	}
	return process, nil
}
