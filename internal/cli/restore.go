package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// A restoreJob is a restore, or the second half of a copy.
type restoreJob struct {
	migrate.Restoration

	cmd         *cobra.Command
	cfg         *config.Config
	yes, asJSON bool
	// name is the namespace that is written to, or that is copied to a server.
	name   keyspace.Name
	report restoreReport
}

type restoreReport struct {
	From string `json:"from"`
	To   string `json:"to"`
	migrate.Restored
}

func newRestoreJob(cmd *cobra.Command) *restoreJob {
	j := &restoreJob{cmd: cmd}
	cmd.Flags().BoolVar(&j.Replace, "replace", false, "overwrite keys of the same name, and delete a namespace's other keys")
	cmd.Flags().BoolVarP(&j.yes, "yes", "y", false, "do not ask before replacing")
	cmd.Flags().BoolVar(&j.asJSON, "json", false, "print JSON")
	return j
}

func restoreCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore LOGIN FILE",
		Short: "Load a backup into an app or a tenant",
		Long: "Load a backup into the app or tenant that it was made of, or into another. FILE may be - for a pipe.\n" +
			"It changes nothing if the file is damaged, if the keys would not fit, or if one of them exists.\n" +
			"With --replace it makes the namespace what the backup is: it overwrites those, and deletes all others.",
		Example: "  sublet restore prod.billing.acme acme.backup --replace\n  gunzip < billing.backup.gz | sublet restore staging.billing -",
		Args:    arity(2, 2),
	}
	j := newRestoreJob(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if j.cfg, j.name, err = loadLogin(*configPath, args[0]); err != nil {
			return err
		}
		j.report.To = j.name.String()
		return j.run(func(use func(*backupfile.Reader) error) error {
			if args[1] == pipeName {
				return backupfile.Receive(cmd.InOrStdin(), use)
			}
			return backupfile.Open(args[1], use)
		})
	}
	return cmd
}

func copyCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy LOGIN (OTHER_LOGIN | --to URL)",
		Short: "Clone an app or a tenant, or write it to a plain Redis",
		Long: "Clone an app or a tenant into another login, or write it to a plain Redis with bare names and real\n" +
			"databases. It is a backup and a restore in one, by way of a temporary file, and leaves the source alone.\n" +
			"It changes nothing if the keys would not fit, or without --replace if one of them exists.",
		Example: "  sublet copy prod.billing.acme staging.billing.acme\n  sublet copy prod.auth --to redis://10.0.0.7:6379",
		Args:    arity(1, 2),
	}
	j := newRestoreJob(cmd)
	to := addServerFlags(cmd, "to", "the `URL` of a plain Redis that gets the keys")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var source keyspace.Name
		if j.cfg, source, err = loadLogin(*configPath, args[0]); err != nil {
			return err
		}
		j.report.From = source.String()
		if err := j.aim(source, args[1:], to); err != nil {
			return err
		}
		return j.run(func(use func(*backupfile.Reader) error) error {
			return backupfile.Spool(func(file io.Writer) error {
				_, err := saveNamespace(cmd, j.cfg, source, file)
				return err
			}, use)
		})
	}
	return cmd
}

// aim sets where a copy goes.
func (j *restoreJob) aim(source keyspace.Name, logins []string, to *serverFlags) (err error) {
	if (len(logins) == 0) == (to.url == "") {
		return errors.New("say where the copy goes: either another login, or --to redis://HOST:PORT")
	}
	if to.url != "" {
		endpoint, db, err := to.endpoint()
		j.name, j.Server, j.ServerDB = source, &endpoint, db
		j.report.To = endpoint.Address
		return err
	}
	if strings.Contains(logins[0], "://") { // It may hold a password, so it is not shown.
		return fmt.Errorf("a URL goes after --to: `sublet copy %s --to URL`", source)
	}
	if j.name, err = keyspace.Parse(logins[0]); err != nil {
		return err
	}
	j.report.To = j.name.String()
	if j.name == source || j.name == source.AppName() || j.name.AppName() == source {
		return fmt.Errorf("%s and %s have keys in common, so one cannot be copied to the other", source, j.name)
	}
	return to.checkUnused()
}

// run restores the backup that open gives to its argument, and reports. A refusal is audited too.
func (j *restoreJob) run(open func(use func(*backupfile.Reader) error) error) error {
	err := audited(j.cmd, j.cfg, audit.Entry{Action: j.cmd.Name(), Target: j.name.String(), Keys: &j.report.Keys}, func(entry *audit.Entry) error {
		err := j.restore(open)
		entry.Detail = j.auditDetail()
		return err
	})
	switch {
	case err != nil:
		return err
	case j.asJSON:
		return printJSON(j.cmd, j.report)
	}
	return printLine(j.cmd, "%s", j.describe())
}

func (j *restoreJob) auditDetail() string {
	var words []string
	switch {
	case j.Server != nil:
		words = append(words, "to", j.report.To)
	case j.report.From != "": // A file that is refused may not have said.
		words = append(words, "from", j.report.From)
	}
	if j.Replace {
		words = append(words, "replace")
	}
	return strings.Join(words, " ")
}

func (j *restoreJob) restore(open func(use func(*backupfile.Reader) error) error) error {
	n, err := openNamespace(j.cmd.Context(), j.cfg, j.name)
	if err != nil {
		return err
	}
	defer n.Close()
	// The gateway starts only when it is asked for: a backend that is full would evict for its connections.
	var gateway *server.Attachment
	j.Open = func(ctx context.Context, name keyspace.Name) (_ *client.Conn, err error) {
		if gateway == nil {
			if gateway, err = server.Attach(j.cmd.Context(), j.cfg); err != nil {
				return nil, err
			}
		}
		return gateway.Open(ctx, name)
	}
	defer func() {
		if gateway != nil {
			gateway.Detach()
		}
	}()
	var restore *migrate.Restore
	err = open(func(file *backupfile.Reader) error {
		err := withProgress(j.cmd, n, 0, func(ctx context.Context) (err error) {
			restore, err = n.PlanRestore(ctx, file, j.Restoration)
			return err
		})
		if err != nil {
			return err
		}
		defer restore.Close()
		return j.carryOut(n, restore)
	})
	if err != nil && restore == nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return err
}

func (j *restoreJob) carryOut(n *migrate.Namespace, restore *migrate.Restore) error {
	plan := restore.Plan()
	j.report.From = plan.Login.String()
	if plan.Overwritten+plan.Deleted > 0 && !j.yes {
		fmt.Fprintf(j.cmd.ErrOrStderr(), "%s gets %s from %s. Of the keys and libraries that it has now, that overwrites %s and deletes %s.\n",
			j.report.To, describeInventory(plan.Inventory), plan.Login, units.Number(plan.Overwritten), units.Number(plan.Deleted))
		if err := confirm(j.cmd); err != nil {
			return err
		}
	}
	return withProgress(j.cmd, n, plan.Keys, func(ctx context.Context) (err error) {
		if j.report.Restored, err = restore.Write(ctx); err != nil {
			return fmt.Errorf("the %s stopped after %s, and running it again with --replace finishes it: %w", j.cmd.Name(), units.Count(j.report.Keys, "key"), err)
		}
		return nil
	})
}

func (j *restoreJob) describe() string {
	r, verb := j.report, "Restored"
	if j.cmd.Name() == "copy" {
		verb = "Copied"
	}
	lines := []string{fmt.Sprintf("%s %s from %s to %s.", verb, describeInventory(r.Inventory), r.From, r.To)}
	note := func(n int, what string) {
		if n > 0 {
			lines = append(lines, what+": "+units.Count(n, "key")+".")
		}
	}
	note(r.Deleted, "Deleted, as not in the backup")
	note(r.Expired, "Left out, as expired by now")
	note(r.Kept, "Left as a client wrote them meanwhile")
	return strings.Join(lines, "\n")
}
