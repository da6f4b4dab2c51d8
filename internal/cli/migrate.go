package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// openNamespace connects straight to the backends on which a namespace may live.
func openNamespace(ctx context.Context, cfg *config.Config, name keyspace.Name) (*migrate.Namespace, error) {
	if os.Getenv("GOGC") == "" { // A copy keeps little and drops much, so collecting would take half its time.
		debug.SetGCPercent(400)
	}
	backends, err := server.Backends(cfg)
	if err != nil {
		return nil, err
	}
	return migrate.Open(ctx, migrate.Settings{Directory: cfg.Directory, Backends: backends, Timeout: cfg.Timeouts.Backend}, name)
}

// watched runs a job that shows its progress towards total keys, if that is known. The
// first signal asks it to stop, and the next ends the process.
func watched(cmd *cobra.Command, n *migrate.Namespace, total int, job func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	p := startProgress(cmd.ErrOrStderr())
	defer p.end()
	n.Report = func(at migrate.Progress) {
		switch at.Stage {
		case migrate.CatchingUp:
			p.set("%s: %s changed", at.Stage, units.Count(at.Keys, "key"))
		case migrate.Measuring:
			total = at.Keys
			p.set("%s: %s so far", at.Stage, units.Count(at.Keys, "key"))
		default:
			whole, bar := max(total, at.Keys, 1), ""
			if filled := 24 * at.Keys / whole; p.redraws {
				bar = "[" + strings.Repeat("#", filled) + strings.Repeat("-", 24-filled) + "] "
			}
			p.set("%s: %s%s of %s", at.Stage, bar, units.Number(at.Keys), units.Count(whole, "key"))
		}
	}
	n.Warn = func(cause error) {
		_ = p.aside(func() error {
			_, err := fmt.Fprintln(cmd.ErrOrStderr(), "starting a fresh pass:", cell(cause.Error()))
			return err
		})
	}
	return job(ctx)
}
