package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

type adoptReport struct {
	Login  string `json:"login"`
	DryRun bool   `json:"dry_run"`
	Take   bool   `json:"take"`
	Follow bool   `json:"follow"`
	migrate.AdoptResult
}

func adoptCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt LOGIN --from URL",
		Short: "Bring an existing app's keys into a namespace",
		Long: "Bring an existing app's keys into a namespace, from a logical database or an old prefix.\n" +
			"With --follow the app keeps running: restart it with its new URL once adopt says that it is in step,\n" +
			"and then stop adopt with Ctrl-C. Without --follow, stop the app first.\n" +
			"It leaves the source alone, and never replaces what the app has written through the gateway: such a\n" +
			"key is a conflict, and the exit status is then 2. It refuses if the keys would not fit.\n" +
			"On the namespace's own server, --take renames them instead.",
		Example: "  sublet adopt prod.auth --from redis://10.0.0.5/3 --follow\n  sublet adopt prod.shop --from redis://10.0.0.5 --prefix shop_database_ --dry-run\n" +
			"  sublet adopt prod.blog --from redis://10.0.0.5 --exclude 'shop_database_*' --take\n  sublet adopt prod.auth --forget",
		Args: arity(1, 1),
	}
	var adoption migrate.Adoption
	from := addServerFlags(cmd, "from", "the `URL` of the Redis that has the keys; it may end in a database's number")
	cmd.Flags().StringVar(&adoption.Prefix, "prefix", "", "take only the keys that start with this `text`, and take it off them")
	cmd.Flags().IntVar(&adoption.DB, "db", 0, "the `number` of the namespace's database that gets the keys")
	cmd.Flags().BoolVar(&adoption.DryRun, "dry-run", false, "only show what would be adopted")
	cmd.Flags().BoolVar(&adoption.Take, "take", false, "rename the keys in place of copying them, if the source is the namespace's own server")
	cmd.Flags().StringArrayVar(&adoption.Exclude, "exclude", nil, "leave out the keys that match this `pattern`; may be repeated")
	cmd.Flags().BoolVar(&adoption.Follow, "follow", false, "keep following the source until SIGINT or SIGTERM, then catch up and exit")
	forget := cmd.Flags().Bool("forget", false, "delete the receipts that --follow keeps, once the app has moved in")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case *forget && (from.url != "" || adoption.DryRun || adoption.Follow || adoption.Take || cmd.Flags().Changed("db")):
			return errors.New("--forget takes only a login, and is for all its databases")
		case *forget:
			return withNamespace(cmd, *configPath, args[0], func(cfg *config.Config, name keyspace.Name, n *migrate.Namespace) error {
				return runForget(cmd, cfg, name, n, *asJSON)
			})
		case from.url == "":
			return errors.New("say where the keys are, with --from redis://HOST:PORT/DATABASE")
		case adoption.DB < 0 || adoption.DB >= keyspace.Databases:
			return fmt.Errorf("--db must be from 0 to %d", keyspace.Databases-1)
		case adoption.Follow && adoption.Take:
			return errors.New("--take renames the keys from under the app, so it cannot --follow: stop the app, or leave out --take")
		case slices.Contains(adoption.Exclude, ""):
			return errors.New("--exclude: is empty; give a pattern, such as 'shop_*'")
		}
		if adoption.Source, adoption.SourceDB, err = from.endpoint(); err != nil {
			return err
		}
		return withNamespace(cmd, *configPath, args[0], func(cfg *config.Config, name keyspace.Name, n *migrate.Namespace) error {
			return runAdopt(cmd, cfg, name, n, adoption, *asJSON)
		})
	}
	return cmd
}

func withNamespace(cmd *cobra.Command, configPath, login string, job func(*config.Config, keyspace.Name, *migrate.Namespace) error) error {
	cfg, name, err := loadLogin(configPath, login)
	if err != nil {
		return err
	}
	n, err := openNamespace(cmd.Context(), cfg, name)
	if err != nil {
		return err
	}
	defer n.Close()
	return job(cfg, name, n)
}

func runForget(cmd *cobra.Command, cfg *config.Config, name keyspace.Name, n *migrate.Namespace, asJSON bool) error {
	var found bool
	err := audited(cmd, cfg, audit.Entry{Action: "adopt", Target: name.String(), Detail: "forget"}, func(*audit.Entry) (err error) {
		found, err = n.Forget(cmd.Context())
		return err
	})
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(cmd, map[string]any{"login": name.String(), "forgotten": found})
	case found:
		return printLine(cmd, "Deleted the receipts of %s. Its keys stay.", name)
	}
	return printLine(cmd, "%s has no receipts.", name)
}

func runAdopt(cmd *cobra.Command, cfg *config.Config, name keyspace.Name, n *migrate.Namespace, adoption migrate.Adoption, asJSON bool) (err error) {
	// The gateway starts only when it is asked for: a backend that is full would evict for its connections.
	var gateway *server.Attachment
	adoption.Open = func(ctx context.Context, name keyspace.Name) (_ *client.Conn, err error) {
		if gateway, err = server.Attach(cmd.Context(), cfg); err != nil {
			return nil, err
		}
		return gateway.Open(ctx, name)
	}
	defer func() {
		if gateway != nil {
			gateway.Detach()
		}
	}()
	report := adoptReport{Login: name.String(), DryRun: adoption.DryRun, Take: adoption.Take, Follow: adoption.Follow}
	announceFollowing(cmd, n, &adoption, name, asJSON)
	adopt := func(*audit.Entry) error {
		return withProgress(cmd, n, 0, func(ctx context.Context) (err error) {
			report.AdoptResult, err = n.Adopt(ctx, adoption)
			return err
		})
	}
	if adoption.DryRun {
		err = adopt(nil)
	} else {
		err = audited(cmd, cfg, audit.Entry{Action: "adopt", Target: name.String(), Detail: adoptDetail(adoption), Keys: &report.Adopted}, adopt)
	}
	switch {
	case err != nil && report.Adopted > 0:
		return fmt.Errorf("the adoption stopped after %s, and running it again goes on from there: %w", units.Count(report.Adopted, "key"), err)
	case err != nil:
		return err
	case asJSON:
		err = printJSON(cmd, report)
	default:
		err = printLine(cmd, "%s", describeIntake(report))
	}
	if left := report.Conflicts.Count + report.Changed.Count; left > 0 {
		return errors.Join(err, findingsError{fmt.Errorf("the namespace differs from the source in %s", units.Count(left, "key"))})
	}
	return err
}

func adoptDetail(a migrate.Adoption) string {
	detail := fmt.Sprintf("from %s/%d", a.Source.Address, a.SourceDB)
	switch {
	case a.Follow:
		return detail + " follow"
	case a.Take:
		return detail + " take"
	}
	return detail
}
