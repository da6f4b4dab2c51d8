package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// pipeName stands for standard input or output.
const pipeName = "-"

type backupReport struct {
	Login string `json:"login"`
	migrate.Inventory
}

func backupCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup LOGIN -o FILE",
		Short: "Save an app or a tenant to a file",
		Long: "Save an app or a tenant to a file, while it is in use: all databases, TTLs, stream groups, scripts\n" +
			"and functions. The file gets its name only once it is whole. Keys are read one after another, so\n" +
			"under writes it is not a picture of one moment. It replaces only an empty file, or a backup of the same login.",
		Example: "  sublet backup prod.billing.acme -o acme.backup\n  sublet backup prod.billing -o - | gzip > billing.backup.gz",
		Args:    arity(1, 1),
	}
	path := cmd.Flags().StringP("output", "o", "", "the `file` to write, or - for standard output")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out := cmd.OutOrStdout()
		switch {
		case *path == "":
			return errors.New("say where the backup goes, with -o FILE, or -o - for a pipe")
		case *path == pipeName && term.IsTerminal(out):
			return errors.New("a backup is not text: send it to a pipe or a file")
		case *path == pipeName:
			cmd.SetOut(cmd.ErrOrStderr())
		}
		cfg, name, err := loadLogin(*configPath, args[0])
		if err != nil {
			return err
		}
		report := backupReport{Login: name.String()}
		save := func(to io.Writer) (err error) {
			report.Inventory, err = saveNamespace(cmd, cfg, name, to)
			return err
		}
		err = audited(cmd, cfg, audit.Entry{Action: "backup", Target: report.Login, Keys: &report.Keys}, func(*audit.Entry) error {
			if *path == pipeName {
				return save(out)
			}
			return backupfile.Save(*path, migrate.BackupOf(name), save)
		})
		if err != nil {
			return fmt.Errorf("no backup was made: %w", err)
		}
		if report.Keys == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: the backup has no keys, since %s has none: check the login's spelling\n", name)
		}
		if *asJSON {
			return printJSON(cmd, report)
		}
		return printLine(cmd, "Saved %s from %s.", describeInventory(report.Inventory), name)
	}
	return cmd
}

func loadLogin(configPath, login string) (*config.Config, keyspace.Name, error) {
	name, err := keyspace.Parse(login)
	if err != nil {
		return nil, name, err
	}
	cfg, err := config.Load(configPath)
	return cfg, name, err
}

func saveNamespace(cmd *cobra.Command, cfg *config.Config, name keyspace.Name, to io.Writer) (saved migrate.Inventory, err error) {
	n, err := openNamespace(cmd.Context(), cfg, name)
	if err != nil {
		return saved, err
	}
	defer n.Close()
	err = withProgress(cmd, n, 0, func(ctx context.Context) (err error) {
		saved, err = n.Backup(ctx, to)
		return err
	})
	return saved, err
}

func describeInventory(c migrate.Inventory) string {
	text := keysAndSize(c.Keys, c.Bytes)
	if c.Scripts > 0 {
		text += ", " + units.Count(c.Scripts, "script")
	}
	switch {
	case c.Libraries == 1:
		text += ", 1 function library"
	case c.Libraries > 1:
		text += ", " + units.Number(c.Libraries) + " function libraries"
	}
	return text
}
