// Package demo runs what goes wrong on a shared Redis, without the gateway and with
// it. It starts every server that it uses, and can be pointed at no other.
package demo

import (
	"context"
	"crypto/rand"
	_ "embed" // for the template
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
)

// serverMemory is the maxmemory of both servers.
const serverMemory = 32 << 20

//go:embed sublet.yaml.tmpl
var configTemplate string

// A Stage is two servers with the same settings, one of them behind a gateway.
type Stage struct {
	// Config is the path of the gateway's configuration.
	Config string
	// Dashboard is a URL that logs in.
	Dashboard string
	// Plain is the URL of the server that has no gateway.
	Plain string

	without, with endpoints
	dir           string
	cleanups      []func()
}

// Start sets the stage in a temporary directory. Call Close even if ctx has ended.
func Start(ctx context.Context, version string) (*Stage, error) {
	program, err := supervisor.Find()
	if err != nil {
		return nil, errors.New("the demo starts a Redis of its own, and neither redis-server nor valkey-server is on PATH. " +
			"Install one (Debian, Ubuntu: `sudo apt-get install redis-server`; macOS: `brew install redis`)")
	}
	s := &Stage{}
	if s.dir, err = os.MkdirTemp("", "sublet-demo-"); err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, func() { _ = os.RemoveAll(s.dir) })
	if err := s.set(ctx, program, version); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close stops all that Start began, and removes its files.
func (s *Stage) Close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *Stage) set(ctx context.Context, program, version string) error {
	plain, err := s.startServer(ctx, program, "plain")
	if err != nil {
		return err
	}
	s.without, s.Plain = direct(plain), urlOf(plain)
	backend, err := s.startServer(ctx, program, "backend")
	if err != nil {
		return err
	}
	for range 3 { // Another process may take a free port first.
		err = s.startGateway(ctx, urlOf(backend), version)
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return err
}

// startServer runs a Redis that is set up as a shared cache commonly is.
func (s *Stage) startServer(ctx context.Context, program, name string) (supervisor.Endpoint, error) {
	server, err := supervisor.Start(ctx, supervisor.Options{Program: program, Dir: filepath.Join(s.dir, name), MaxMemory: serverMemory, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return supervisor.Endpoint{}, err
	}
	s.cleanups = append(s.cleanups, server.Stop)
	return server.Endpoint(), direct(server.Endpoint()).run(ctx, func(a *run) {
		a.connect("").do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "appendonly", "no")
	})
}

func urlOf(e supervisor.Endpoint) string {
	if e.Network == "unix" {
		return (&url.URL{Scheme: "unix", Path: e.Address}).String()
	}
	return (&url.URL{Scheme: "redis", User: url.UserPassword("", e.Password), Host: e.Address}).String()
}

func (s *Stage) startGateway(ctx context.Context, backend, version string) error {
	addresses, err := freeAddresses(ctx, 2)
	if err != nil {
		return err
	}
	token := rand.Text()
	s.Config, s.Dashboard = filepath.Join(s.dir, "sublet.yaml"), "http://"+addresses[1]+"/#token="+token
	if err := writeConfig(s.Config, map[string]string{"Listen": addresses[0], "Admin": addresses[1], "Token": token, "Backend": backend}); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	started, ended := make(chan *config.Config, 1), make(chan error, 1)
	go func() {
		ended <- server.Run(running, server.Options{
			ConfigPath: s.Config, Version: version, Logger: slog.New(slog.DiscardHandler),
			Started: func(cfg *config.Config) { started <- cfg },
		})
	}()
	select {
	case cfg := <-started:
		s.with = through(cfg)
		s.cleanups = append(s.cleanups, func() {
			stop()
			<-ended
		})
		return nil
	case err := <-ended:
		stop()
		return fmt.Errorf("start the gateway: %w", errors.Join(err, ctx.Err()))
	}
}

func freeAddresses(ctx context.Context, n int) (addresses []string, err error) {
	for range n {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // Only at the end, so that they differ.
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func writeConfig(path string, values map[string]string) error {
	text := os.Expand(configTemplate, func(name string) string {
		if name == "secret" {
			return strconv.Quote(rand.Text())
		}
		return strconv.Quote(values[name])
	})
	return os.WriteFile(path, []byte(text), 0o600)
}
