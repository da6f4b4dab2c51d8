package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const startTimeout = 15 * time.Second

// installed returns the first of the programs that exists, or else the first.
func installed(programs ...string) string {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err == nil {
			return program
		}
	}
	return programs[0]
}

func freeAddr(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// A server is a child process that speaks the Redis protocol.
type server struct {
	endpoint
	cmd    *exec.Cmd
	output bytes.Buffer // to be read only after exited is closed
	exited chan struct{}
}

// startServer runs a program until ctx ends, and waits until it serves a GET.
func startServer(ctx context.Context, at endpoint, program string, args ...string) (*server, error) {
	s := &server{endpoint: at, cmd: exec.CommandContext(ctx, program, args...), exited: make(chan struct{})}
	s.cmd.Stdout, s.cmd.Stderr = &s.output, &s.output
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = s.cmd.Wait()
		close(s.exited)
	}()
	giveUp := time.AfterFunc(startTimeout, s.stop)
	defer giveUp.Stop()
	for {
		err := s.probe(ctx)
		if err == nil {
			return s, nil
		}
		select {
		case <-s.exited:
			return nil, fmt.Errorf("%s did not come up: %w\n%s", program, err, &s.output)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s *server) probe(ctx context.Context) error {
	c, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if s.bus != "" { // A node serves no key until its Cluster has formed.
		_, err = c.do("PING")
		return err
	}
	_, err = c.do("GET", keyName(0))
	return err
}

func (s *server) stop() {
	_ = s.cmd.Process.Kill()
	<-s.exited
}

// cpuTime gives the user and system time of a stopped server's whole life.
func (s *server) cpuTime() time.Duration {
	return s.cmd.ProcessState.UserTime() + s.cmd.ProcessState.SystemTime()
}

// residentMiB gives the server's resident set size.
func (s *server) residentMiB(ctx context.Context) (float64, error) {
	out, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(s.cmd.Process.Pid)).Output()
	if err != nil {
		return 0, fmt.Errorf("ask ps for the resident size: %w", err)
	}
	kib, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kib / 1024, err
}
