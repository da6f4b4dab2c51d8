//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/supervisor"
)

type server struct {
	address string
	cmd     *exec.Cmd
	console *client.Conn
}

func startServer(ctx context.Context, program string) (s *server, err error) {
	if program == "" {
		if program, err = supervisor.Find(); err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s = &server{address: listener.Addr().String()}
	_ = listener.Close()
	_, port, _ := net.SplitHostPort(s.address)
	s.cmd = exec.CommandContext(ctx, program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dbfilename", "none.rdb")
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	endpoint := client.Endpoint{Network: "tcp", Address: s.address}
	for range 500 {
		s.console, err = endpoint.Open(ctx, time.Minute)
		if err == nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	if err == nil {
		if pid, _ := s.info("process_id"); int(pid) != s.cmd.Process.Pid {
			err = errors.New("another process took its port")
		}
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("%s did not come up: %w", program, err)
	}
	return s, nil
}

func (s *server) stop() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func (s *server) fill(keys int, write func(i int) []string) (refusal error) {
	const batch = 2000
	for from := 0; from < keys && refusal == nil; from += batch {
		var writes client.Batch
		for i := from; i < min(from+batch, keys); i++ {
			writes.Add("", nil, write(i)...)
		}
		refusal = writes.Run(s.console)
	}
	return refusal
}

// info returns the sum of some fields of INFO.
func (s *server) info(fields ...string) (sum float64, err error) {
	reply, err := s.console.Call("INFO")
	info := client.ParseInfo(reply.Text)
	for _, field := range fields {
		value, _ := strconv.ParseFloat(info[field], 64)
		sum += value
	}
	return sum, err
}

func (s *server) cpuSeconds() (float64, error) { return s.info("used_cpu_sys", "used_cpu_user") }
