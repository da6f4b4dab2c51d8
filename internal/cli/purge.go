package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/ops/purge"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/tenancy"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

type purgeOptions struct{ yes, dryRun, asJSON bool }

type purgeReport struct {
	Login   string     `json:"login"`
	Pattern string     `json:"pattern,omitempty"`
	Found   purge.Plan `json:"found"`
	Deleted int        `json:"deleted"`
	// OldCopies is what was deleted, besides, where a move had left it.
	OldCopies []operator.Tally `json:"old_copies,omitempty"`
	Purged    bool             `json:"purged"` // false if it was not confirmed, or was cut short
}

func purgeCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge LOGIN [PATTERN]",
		Short: "Delete a namespace's keys, in all databases",
		Long: "Delete a namespace's keys, in all databases: queues and sessions too. An app's include its tenants'.\n" +
			"With no pattern, its stored scripts, functions and dead letters go as well.\n" +
			"It shows what it will delete, and waits for the login's name on standard input.",
		Example: "  sublet purge prod.billing.acme\n  sublet purge prod.auth 'session:*' --yes",
		Args:    arity(1, 2),
	}
	var opts purgeOptions
	cmd.Flags().BoolVarP(&opts.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "only show what would be deleted")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pattern, err := patternOf(args)
		if err != nil {
			return err
		}
		opts.asJSON = *asJSON
		return inNamespace(cmd, *configPath, args[0], func(t target) error {
			if err := t.mustBeLogin(); err != nil {
				return err
			}
			job := &purge.Job{
				Open: t.Open, Copies: t.Copies, Conn: t.conn,
				Name: t.name, Policy: t.cfg.Directory.Policy(t.name), Pattern: pattern, Whole: len(args) == 1,
			}
			job.DropLetters = tenancy.LetterDropper(t.cfg, t.name)
			return runPurge(cmd, t.cfg, job, opts)
		})
	}
	return cmd
}

func runPurge(cmd *cobra.Command, cfg *config.Config, job *purge.Job, opts purgeOptions) (err error) {
	report := purgeReport{Login: job.Name.String()}
	if !job.Whole {
		report.Pattern = job.Pattern
	}
	p := term.StartProgress(cmd.ErrOrStderr())
	report.Found, err = job.Plan(cmd.Context(), func(found int) { p.Set("searching %s: %s so far", job.Name, units.Count(found, "key")) })
	p.End()
	if err != nil {
		return fmt.Errorf("nothing was deleted: %w", err)
	}
	switch {
	case !opts.asJSON:
		err = printPlan(cmd.OutOrStdout(), job, report.Found)
	case !opts.yes && !opts.dryRun:
		err = printPlan(cmd.ErrOrStderr(), job, report.Found)
	}
	if err == nil && !opts.yes && !opts.dryRun {
		err = confirmName(cmd, report.Login)
	}
	if err == nil && !opts.dryRun {
		entry := audit.Entry{Action: "purge", Target: report.Login, Detail: report.Pattern, Keys: &report.Deleted}
		err = audited(cmd, cfg, entry, func(*audit.Entry) error { return deleteWithProgress(cmd, job, &report) })
		report.Purged = err == nil
	}
	switch {
	case opts.asJSON:
		return errors.Join(err, printJSON(cmd, report))
	case !report.Purged:
		return err
	}
	return printLine(cmd, "Deleted %s from %s%s.", units.Count(report.Deleted, "key"), job.Name, andOldCopies(report.OldCopies))
}

func deleteWithProgress(cmd *cobra.Command, job *purge.Job, report *purgeReport) (err error) {
	p := term.StartProgress(cmd.ErrOrStderr())
	defer p.End()
	report.Deleted, err = job.Run(cmd.Context(), func(deleted int) {
		p.Set("deleting: %s of %s", units.Number(deleted), units.Count(max(deleted, report.Found.Keys), "key"))
	})
	if err == nil {
		report.OldCopies, err = job.PurgeCopies(cmd.Context())
	}
	if err != nil {
		return fmt.Errorf("the purge stopped after %s%s; run it again: %w", units.Count(report.Deleted, "key"), andOldCopies(report.OldCopies), err)
	}
	return nil
}

// andOldCopies goes on from a number of keys.
func andOldCopies(copies []operator.Tally) string {
	var text strings.Builder
	for _, c := range copies {
		fmt.Fprintf(&text, ", and %s from the old copy on %s", units.Number(c.Keys), c.Backend)
	}
	return text.String()
}

func printPlan(out io.Writer, job *purge.Job, plan purge.Plan) error {
	const shown = 12
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	what := keysAndSize(plan.Keys, plan.Bytes)
	if !job.Whole {
		what += " matching " + units.Escape(shellWord(job.Pattern))
	}
	fmt.Fprintf(table, "Purging %s deletes %s", job.Name, what)
	if plan.Tenants > 0 {
		fmt.Fprintf(table, " across %s", units.Count(plan.Tenants, "tenant"))
	}
	fmt.Fprint(table, andOldCopies(plan.OldCopies))
	if job.Whole {
		fmt.Fprint(table, ", and any stored scripts, functions and dead letters")
	}
	fmt.Fprintln(table, ".")
	if plan.Obstacle != "" {
		fmt.Fprintf(table, "It cannot be complete yet: %s.\n", units.Escape(plan.Obstacle))
	}
	if plan.Keys == 0 {
		return table.Flush()
	}
	fmt.Fprintln(table, "\n  DB\tCONTEXT\tKEYS\tWITHOUT TTL\tMEMORY\tFOR EXAMPLE")
	left := plan.Keys
	for _, g := range plan.Groups[:min(len(plan.Groups), shown)] {
		context := term.Short(g.Context)
		if context == "" {
			context = "(other)"
		}
		fmt.Fprintf(table, "  %d\t%s\t%s\t%s\t%s\t%s\n", g.DB, context, units.Number(g.Keys), units.Number(g.Lasting), formatMeasured(g.Bytes), term.Short(g.Example))
		left -= g.Keys
	}
	if left > 0 {
		fmt.Fprintf(table, "  and %s in other contexts\n", units.Count(left, "key"))
	}
	fmt.Fprintln(table)
	return table.Flush()
}
