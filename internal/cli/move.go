package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

type moveOptions struct {
	to, from                    string
	rollback, settle, deleteOld bool
	yes, dryRun, asJSON         bool
	maxPause                    time.Duration
}

type moveReport struct {
	Login   string           `json:"login"`
	Backend string           `json:"backend"` // where it lives now
	DryRun  bool             `json:"dry_run"`
	Plan    *migrate.Plan    `json:"plan,omitempty"`
	Moved   bool             `json:"moved"`
	PauseMS float64          `json:"pause_ms"`
	Pauses  int              `json:"pauses"`
	Config  *configChange    `json:"config,omitempty"`
	Old     *migrate.OldCopy `json:"old_copy,omitempty"`
	Deleted int              `json:"deleted"`
}

// A configChange makes the config say where a namespace lives. An empty value removes the field.
type configChange struct {
	Path  []string `json:"path"`
	Value string   `json:"value"`
}

// A moveRun is one use of the command.
type moveRun struct {
	moveOptions

	cmd    *cobra.Command
	cfg    *config.Config
	name   keyspace.Name
	n      *migrate.Namespace
	report moveReport
}

func moveCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move LOGIN --to BACKEND",
		Short: "Move a namespace to another backend while it is in use",
		Long: "Move an app, or one tenant, to another backend while it is in use. It copies, catches up, holds the\n" +
			"namespace's commands for a moment, and switches every gateway. If it is cut short, run it again.\n" +
			"The old copy stays until you ask for --delete-old.",
		Example: "  sublet move prod.billing.acme --to big --dry-run\n  sublet move prod.billing.acme --to big\n" +
			"  sublet move prod.billing.acme --delete-old",
		Args: arity(1, 1),
	}
	r := &moveRun{cmd: cmd}
	flags := cmd.Flags()
	flags.StringVar(&r.to, "to", "", "the `backend` to move to, by its name in the config")
	flags.DurationVar(&r.maxPause, "max-pause", time.Second, "give up rather than hold commands for longer than this")
	flags.BoolVar(&r.rollback, "rollback", false, "end an unfinished move, and delete its partial copy")
	flags.BoolVar(&r.settle, "settle", false, "copy nothing, and record that the namespace lives on the --to backend")
	flags.BoolVar(&r.deleteOld, "delete-old", false, "delete the copy that the move leaves, or without --to that the last one left")
	flags.StringVar(&r.from, "from", "", "with --delete-old, the `backend` that has the copy, if an earlier move left it")
	flags.BoolVarP(&r.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&r.dryRun, "dry-run", false, "only check, and show what would be done")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		r.asJSON = *asJSON
		if err = r.check(); err != nil {
			return err
		}
		if r.name, err = keyspace.Parse(args[0]); err != nil {
			return err
		}
		if r.cfg, err = config.Load(*configPath); err != nil {
			return err
		}
		return r.run()
	}
	return cmd
}

func (o *moveOptions) check() error {
	switch {
	case o.rollback && (o.settle || o.deleteOld):
		return errors.New("--rollback goes with neither --settle nor --delete-old")
	case o.settle && (o.to == "" || o.deleteOld):
		return errors.New("--settle needs --to, and does not go with --delete-old")
	case o.from != "" && (!o.deleteOld || o.to != ""):
		return errors.New("--from goes with --delete-old alone: a move starts from wherever the namespace lives")
	case o.to == "" && !o.rollback && !o.deleteOld:
		return errors.New("say where to, with --to BACKEND; or pass --rollback or --delete-old")
	case o.maxPause < 10*time.Millisecond || o.maxPause > migrate.LongestPause:
		return fmt.Errorf("--max-pause must be from 10ms to %s", migrate.LongestPause)
	}
	return nil
}

func (r *moveRun) run() (err error) {
	if r.cfg.Private != nil {
		return errors.New("a move needs two `backends` in the config, and this one runs a private Redis: see `sublet adopt`")
	}
	if r.n, err = openNamespace(r.cmd.Context(), r.cfg, r.name); err != nil {
		return err
	}
	defer r.n.Close()
	switch {
	case r.rollback:
		err = r.rollBack()
	case r.settle:
		err = r.settleHome()
	case r.to != "":
		err = r.move()
	default:
		err = r.delete(r.from, "old", !r.yes)
	}
	if r.asJSON && (err == nil || r.report.Moved) {
		r.report.Login, r.report.Backend, r.report.DryRun = r.name.String(), r.n.Home(), r.dryRun
		return errors.Join(err, printJSON(r.cmd, r.report))
	}
	return err
}

// say prints for people. With --json they see only what they are asked about.
func (r *moveRun) say(format string, args ...any) {
	if !r.asJSON {
		_ = printLine(r.cmd, format, args...)
	}
}

// propose shows what is about to be done, and has ask confirm it.
func (r *moveRun) propose(text string, ask func(*cobra.Command) error) error {
	r.say("%s", text)
	if r.yes || r.dryRun {
		return nil
	} else if r.asJSON {
		fmt.Fprintln(r.cmd.ErrOrStderr(), text)
	}
	return ask(r.cmd)
}

func (r *moveRun) confirmName(cmd *cobra.Command) error { return confirmName(cmd, r.name.String()) }

func describeStock(s migrate.Contents) string {
	text := keysAndSize(s.Keys, s.Bytes)
	if s.Libraries == 1 {
		return text + " and 1 function library"
	} else if s.Libraries > 1 {
		return text + " and " + units.Number(s.Libraries) + " function libraries"
	}
	return text
}

func (r *moveRun) proposeMove(plan *migrate.Plan) error {
	text := fmt.Sprintf("Moving %s from %s to %s copies %s.", r.name, plan.From, plan.To, describeStock(plan.Contents))
	if plan.Resumes {
		text += "\nThis resumes a move that was cut short, or takes over one that is running."
	}
	if len(plan.Staying) > 0 {
		text += "\nThese tenants have a backend of their own, and stay there: " + strings.Join(plan.Staying, ", ") + "."
	}
	if r.deleteOld {
		return r.propose(text+"\nThe copy on "+plan.From+" is then deleted.", r.confirmName)
	}
	return r.propose(text, confirm)
}

func (r *moveRun) move() error {
	var plan *migrate.Plan
	err := withProgress(r.cmd, r.n, 0, func(ctx context.Context) (err error) {
		plan, err = r.n.Plan(ctx, r.to)
		return err
	})
	if err != nil {
		return err
	}
	if plan.From == plan.To {
		r.say("%s already lives on %s.", r.name, r.to)
	} else {
		r.report.Plan = plan
		if err := r.proposeMove(plan); err != nil {
			return err
		}
	}
	if r.dryRun {
		r.say("The checks passed, and nothing was changed.")
		return nil
	}
	var outcome migrate.Outcome
	began := time.Now()
	err = r.audited("from "+plan.From+" to "+plan.To, &plan.Keys, func() error {
		return withProgress(r.cmd, r.n, plan.Keys, func(ctx context.Context) (err error) {
			outcome, err = r.n.Move(ctx, plan, r.maxPause)
			return err
		})
	})
	if err != nil {
		return r.stopped(err)
	}
	r.report.Moved = plan.From != plan.To
	if r.report.Moved {
		r.report.PauseMS, r.report.Pauses = float64(outcome.Pause.Microseconds())/1000, outcome.Pauses
		r.say("Moved %s to %s in %s. Its commands were paused for %.0f ms.", r.name, r.to, units.Elapsed(time.Since(began)), r.report.PauseMS)
	}
	r.sayConfig()
	switch {
	case r.deleteOld:
		return r.delete("", "old", !r.yes && !r.report.Moved)
	case r.report.Moved:
		r.say("The old copy is still on %s. Delete it with `sublet move %s --delete-old`.", plan.From, r.name)
	}
	return nil
}

// audited runs a step that changes something, unless this is a dry run.
func (r *moveRun) audited(detail string, keys *int, step func() error) error {
	if r.dryRun {
		return step()
	}
	entry := audit.Entry{Action: "move", Target: r.name.String(), Detail: detail, Keys: keys}
	return audited(r.cmd, r.cfg, entry, func(*audit.Entry) error { return step() })
}

func (r *moveRun) stopped(cause error) error {
	if last := r.n.Last(); last.Number > 0 && !last.Settled() {
		return fmt.Errorf("%w\n%s still lives on %s. Run the command again to resume, or `sublet move %[2]s --rollback` to give up", cause, r.name, r.n.Home())
	}
	return cause
}

// sayConfig prints the change after which the config agrees with the records.
func (r *moveRun) sayConfig() {
	own := r.n.Own()
	if own == r.cfg.Directory.Configured(r.name) {
		return
	}
	path := []string{"apps", r.name.AppName().String()}
	if r.name.Tenant != "" {
		path = append(path, "tenants", "overrides", r.name.Tenant)
	}
	r.report.Config = &configChange{append(path, "backend"), own}
	var text strings.Builder
	for depth, field := range path {
		fmt.Fprintf(&text, "%s%s:\n", strings.Repeat("  ", depth+1), yamlWord(field))
	}
	text.WriteString(strings.Repeat("  ", len(path)+1))
	if own == "" {
		r.say("To make that permanent, remove this `backend` from every gateway's config:\n\n%sbackend: %s\n", &text, yamlWord(r.cfg.Directory.Configured(r.name)))
		return
	}
	r.say("To make that permanent, put this in every gateway's config:\n\n%sbackend: %s\n", &text, yamlWord(own))
}

// yamlWord quotes a name that YAML might take for something else.
func yamlWord(name string) string {
	if lower := strings.ToLower(name); lower[0] < 'a' || lower == "null" || lower == "true" || lower == "false" {
		return `"` + name + `"`
	}
	return name
}

func (r *moveRun) rollBack() error {
	if to := r.n.Last().To; r.to != "" && to != "" && r.to != to {
		return fmt.Errorf("the last move of %s is to %s: leave out --to", r.name, to)
	}
	var partial string
	err := r.audited("rollback", nil, func() (err error) {
		partial, err = r.n.Rollback(r.dryRun)
		return err
	})
	if err != nil {
		return err
	} else if r.dryRun {
		r.say("Rolling back would leave %s on %s, and delete the partial copy on %s.", r.name, r.n.Home(), partial)
		return nil
	}
	r.say("%s stays on %s.", r.name, r.n.Home())
	if err := r.delete(partial, "partial", false); err != nil {
		return fmt.Errorf("the move is rolled back, but %s may still have its partial copy; run the command again: %w", partial, err)
	}
	return nil
}

func (r *moveRun) settleHome() error {
	var there migrate.Contents
	err := withProgress(r.cmd, r.n, 0, func(ctx context.Context) (err error) {
		there, err = r.n.PlanSettle(ctx, r.to)
		return err
	})
	if err == nil {
		err = r.propose(fmt.Sprintf("Settling makes every gateway serve %s from %s, where it has %s. Nothing is copied.", r.name, r.to, describeStock(there)), confirm)
	}
	if err != nil || r.dryRun {
		return err
	}
	if err := r.audited("settle on "+r.to, &there.Keys, func() error { return r.n.Settle(r.to) }); err != nil {
		return err
	}
	r.say("%s lives on %s.", r.name, r.to)
	r.sayConfig()
	return nil
}

func (r *moveRun) delete(backend, which string, ask bool) error {
	err := withProgress(r.cmd, r.n, 0, func(ctx context.Context) (err error) {
		r.report.Old, err = r.n.FindOldCopy(ctx, backend)
		return err
	})
	if err != nil {
		return fmt.Errorf("nothing was deleted: %w", err)
	}
	old := r.report.Old
	if len(old.Spared) > 0 {
		r.say("These tenants did not move with %s, so their keys on %s are kept: %s.", r.name, old.Backend, strings.Join(old.Spared, ", "))
	}
	if ask || r.dryRun {
		text := fmt.Sprintf("%s lives on %s. Deleting its %s copy on %s removes %s.", r.name, r.n.Home(), which, old.Backend, keysAndSize(old.Keys, old.Bytes))
		if old.Only {
			text += "\nThat is the only copy: it has no keys on " + r.n.Home() + "."
		}
		if err := r.propose(text, r.confirmName); err != nil || r.dryRun {
			return err
		}
	}
	err = r.audited("delete the "+which+" copy on "+old.Backend, &r.report.Deleted, func() error {
		return withProgress(r.cmd, r.n, old.Keys, func(ctx context.Context) (err error) {
			r.report.Deleted, err = r.n.Delete(ctx, old)
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("deleting stopped after %s: %w", units.Count(r.report.Deleted, "key"), err)
	}
	r.say("Deleted the %s copy on %s: %s.", which, old.Backend, units.Count(r.report.Deleted, "key"))
	return nil
}
