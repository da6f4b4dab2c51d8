package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/invalidation/immediate"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

func invalidateCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invalidate LOGIN {--key KEY | --tag TAG | --all}... | APP --explain [EVENT]",
		Short: "Delete cached data now, and say what was removed",
		Long: "Delete cached data now. It returns only when the bytes are gone from Redis.\n" +
			"--tag and --all list the namespace's keys. For queues and sessions too, use purge.\n" +
			"--explain deletes nothing: it shows what a sample event would. EVENT is JSON or a file, or else standard input.",
		Example: "  sublet invalidate prod.billing.acme --key invoice:42 --tag customer:7\n  sublet invalidate prod.billing.acme --all\n" +
			`  sublet invalidate prod.billing --explain '{"type": "invoice.updated", "data": {"tenantId": "acme", "invoiceId": 42}}'`,
		Args: arity(1, 2),
	}
	var r immediate.Request
	cmd.Flags().StringArrayVar(&r.Keys, "key", nil, "a `key` of any kind; not a pattern")
	cmd.Flags().StringArrayVar(&r.Tags, "tag", nil, "the library's entries with this `tag`")
	cmd.Flags().BoolVar(&r.All, "all", false, "every library entry and shielded key, in all databases")
	cmd.Flags().IntVar(&r.DB, "db", 0, "the database of --key and --tag")
	explain := cmd.Flags().Bool("explain", false, "show the rules and keys of a sample event, and delete nothing")
	for _, other := range []string{"key", "tag", "all", "db"} {
		cmd.MarkFlagsMutuallyExclusive("explain", other)
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *explain:
			return explainEvent(cmd, *configPath, args, *asJSON)
		case len(args) > 1:
			return errors.New("give one login, and each key or tag after --key or --tag")
		case len(r.Keys)+len(r.Tags) == 0 && !r.All:
			return errors.New("say what to delete, with --key, --tag or --all")
		}
		return inNamespace(cmd, *configPath, args[0], func(t target) error {
			r.App, r.Tenant = t.name.AppName().String(), t.name.Tenant
			result, err := runInvalidate(cmd, t, r)
			switch {
			case errors.As(err, new(immediate.RequestError)):
				return err
			case err != nil:
				return fmt.Errorf("only %s removed%s; run it again: %w", units.Count(result.Removed, "key"), andOldCopies(result.OldCopies), err)
			case *asJSON:
				return printJSON(cmd, result)
			}
			for _, key := range result.Keys {
				if err := printLine(cmd, "db%d  %s", key.DB, units.Escape(key.Name)); err != nil {
					return err
				}
			}
			return printLine(cmd, "removed %s from %s%s", units.Count(result.Removed, "key"), t.name, andOldCopies(result.OldCopies))
		})
	}
	return cmd
}

func runInvalidate(cmd *cobra.Command, t target, r immediate.Request) (result immediate.Result, err error) {
	if !r.All {
		return immediate.Run(cmd.Context(), t.open, t.Copies, t.cfg.Directory, r)
	}
	err = audited(cmd, t.cfg, audit.Entry{Action: "invalidate", Target: t.name.String(), Keys: &result.Removed}, func(*audit.Entry) error {
		result, err = immediate.Run(cmd.Context(), t.open, t.Copies, t.cfg.Directory, r)
		return err
	})
	return result, err
}
