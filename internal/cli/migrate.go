package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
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

// withProgress runs a job that shows its progress towards total keys, if that is known. The
// first signal asks it to stop, and the next ends the process.
func withProgress(cmd *cobra.Command, n *migrate.Namespace, total int, job func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	p := term.StartProgress(cmd.ErrOrStderr())
	defer p.End()
	n.Report = func(at migrate.Progress) {
		switch at.Stage {
		case migrate.Idle:
			p.Set("")
			_ = p.Aside(func() error { return nil })
		case migrate.CatchingUp:
			p.Set("%s: %s changed", at.Stage, units.Count(at.Keys, "key"))
		case migrate.Saving, migrate.Measuring:
			total = at.Keys
			p.Set("%s: %s so far", at.Stage, units.Count(at.Keys, "key"))
		default:
			whole := max(total, at.Keys, 1)
			p.Set("%s: %s%s of %s", at.Stage, p.Bar(at.Keys, whole), units.Number(at.Keys), units.Count(whole, "key"))
		}
	}
	n.Warn = func(cause error) {
		_ = p.Aside(func() error {
			_, err := fmt.Fprintln(cmd.ErrOrStderr(), "starting a fresh pass:", units.Escape(cause.Error()))
			return err
		})
	}
	return job(ctx)
}
