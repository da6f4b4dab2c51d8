package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

// audited runs job, and records what it did under the name of the command's user. The job fills
// in what it learns, such as the number of keys. It is not run if that could not be recorded.
func audited(cmd *cobra.Command, cfg *config.Config, entry audit.Entry, job func(*audit.Entry) error) error {
	if err := audit.Prepare(cfg.Audit.File); err != nil {
		return err
	}
	err := job(&entry)
	entry.Actor = audit.Command()
	entry.Failed = err != nil
	if cfg.Audit.File != "" || !server.LogAudit(cmd.Flag("config").Value.String(), entry) {
		audit.New(cfg.Audit.File, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))).Record(entry)
	}
	return err
}
