package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
)

func serveCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long:  "Run the gateway. `sublet reload` or SIGHUP reloads the configuration; SIGTERM and SIGINT drain and stop.",
		Args:  arity(0, 0),
	}
	showURLs := cmd.Flags().Bool("print-urls", false, "once serving, print how to connect, passwords included")
	noWorker := cmd.Flags().Bool("no-worker", false, "leave invalidation events to workers or to other gateways")
	runsDaemon(cmd, configPath, func(opts *server.Options) error {
		if *showURLs {
			opts.Started = func(cfg *config.Config) { printURLs(cmd.OutOrStdout(), cfg) }
		}
		if *noWorker {
			opts.Role = server.OnlyGateway
		}
		return nil
	})
	return cmd
}

// runsDaemon gives a command the flags, signals and log of a process that stays.
func runsDaemon(cmd *cobra.Command, configPath *string, adjust func(*server.Options) error) {
	format := cmd.Flags().String("log-format", "text", "text or json")
	level := cmd.Flags().String("log-level", "info", "debug, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		logger, err := newLogger(cmd.ErrOrStderr(), *format, *level)
		if err != nil {
			return err
		}
		reload, stop := make(chan os.Signal, 1), make(chan os.Signal, 2)
		signal.Notify(reload, syscall.SIGHUP)
		signal.Notify(stop, syscall.SIGTERM, os.Interrupt)
		// Otherwise a log reader that goes away would end the gateway, undrained.
		signal.Ignore(syscall.SIGPIPE)

		opts := server.Options{ConfigPath: *configPath, Version: version(), Logger: logger, Reload: reload, Stop: stop}
		if err := adjust(&opts); err != nil {
			return err
		}
		return server.Run(cmd.Context(), opts)
	}
}

func newLogger(w io.Writer, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, errors.New("--log-level must be debug, info, warn or error")
	}
	opts := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(w, opts)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, opts)), nil
	}
	return nil, errors.New("--log-format must be text or json")
}

// printURLs lists every app and, as tenants need no set-up, two examples of them.
func printURLs(w io.Writer, cfg *config.Config) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nsublet is serving. Each of these is a private Redis:\n\n")
	for _, app := range cfg.Apps {
		for _, tenant := range []string{"", "acme", "globex"} {
			// An app without tenants, or a disabled tenant, has no connection.
			if c, err := connectionOf(cfg, settings.Login{Name: keyspace.Name{Env: app.Name.Env, App: app.Name.App, Tenant: tenant}}); err == nil {
				fmt.Fprintf(table, "  %s\t%s\n", c.Login, term.Printable(c.redisCLI()))
			}
		}
	}
	fmt.Fprintln(table)
	for _, app := range cfg.Apps {
		if app.Tenants != nil {
			fmt.Fprintf(table, "%s has tenants: under its own login, write keys as %s.\n", app.Name, app.Spelling().Join("TENANT", "KEY"))
		}
	}
	_ = table.Flush()
}
