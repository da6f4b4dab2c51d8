package gateway

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sublet/sublet/internal/limit"
	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/upstream"
)

// A Keeper exchanges a book's reports and grants with the other gateways of its
// backend, until ctx ends. It calls ready once it has first tried to.
type Keeper func(ctx context.Context, backend *upstream.Backend, book *limit.Book, meters *meter.Registry, logger *slog.Logger, ready func())

// A server identifies a backend across reloads. A new name, password or
// certificate leaves its connections as good as they were.
type server struct{ network, address, username string }

// A backend is a server with the gateway's accounts for it.
type backend struct {
	*upstream.Backend

	book   *limit.Book
	kept   chan struct{} // closed once its keeper has first tried
	cancel context.CancelFunc
	keeper sync.WaitGroup
}

func (g *Gateway) newBackend(settings upstream.Settings) *backend {
	return &backend{Backend: upstream.NewBackend(settings, g.options.Logger, watchdog{g}), book: limit.NewBook(g.options.Meters)}
}

// keep starts the backend's keeper, unless it runs.
func (b *backend) keep(g *Gateway) {
	if b.kept != nil {
		return
	}
	b.kept = make(chan struct{})
	var ctx context.Context
	ctx, b.cancel = context.WithCancel(g.life)
	ready := sync.OnceFunc(func() { close(b.kept) })
	b.keeper.Go(func() {
		defer ready()
		if g.options.Keep != nil {
			g.options.Keep(ctx, b.Backend, b.book, g.options.Meters, g.options.Logger, ready)
		}
	})
}

func (b *backend) await(ctx context.Context) {
	for _, done := range []<-chan struct{}{b.Probed(), b.kept} {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (b *backend) close() {
	b.cancel()
	b.keeper.Wait()
	b.Close()
}
