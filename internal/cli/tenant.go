package cli

import (
	"cmp"
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/tenancy"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/units"
)

func tenantCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{Use: "tenant", Short: "Give tenants plans and limits, suspend them, or erase them"}
	cmd.Annotations = map[string]string{"suspend": "set LOGIN --suspend", "resume": "set LOGIN --resume", "delete": "erase LOGIN"}
	cmd.AddCommand(tenantSetCommand(configPath), tenantShowCommand(configPath), tenantListCommand(configPath), tenantEraseCommand(configPath))
	return cmd
}

// withTenants runs job on the tenants of a login's app, or for "" of all apps.
func withTenants(cmd *cobra.Command, configPath, login string, mode tenants.Mode, job func(*tenancy.Service) error) error {
	name, err := keyspace.Parse(login)
	if err != nil && login != "" {
		return err
	}
	cfg, err := config.Load(configPath)
	if err != nil {
		return err
	}
	attachment, err := server.Attach(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	defer attachment.Detach()
	return job(attachment.Tenants(cmd.Context(), configPath, mode, name.AppName()))
}

// withTenant is withTenants for one tenant.
func withTenant(cmd *cobra.Command, configPath, login string, mode tenants.Mode, job func(*tenancy.Service, keyspace.Name) error) error {
	return withTenants(cmd, configPath, login, mode, func(s *tenancy.Service) error {
		name, err := s.Find(login)
		if err != nil {
			return err
		}
		return job(s, name)
	})
}

func tenantSetCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set LOGIN",
		Short: "Change a tenant's plan, limits or state, on every gateway",
		Long:  "Change a tenant's plan, limits or state. Every gateway follows within a second.\nWhat no flag names stays as it is.",
		Example: "  sublet tenant set prod.billing.acme --plan free\n  sublet tenant set prod.billing.acme --limits '{memory: 8mb, eviction: allkeys-lru}'\n" +
			"  sublet tenant set prod.billing.acme --suspend",
		Args: arity(1, 1),
	}
	plan := cmd.Flags().String("plan", "", "the `name` of one of tenants.plans, or '' for none")
	limits := cmd.Flags().String("limits", "", "its own `limits`, written as in the config, or '' for none")
	suspend := cmd.Flags().Bool("suspend", false, "drop its clients, and shut its login and its keys")
	resume := cmd.Flags().Bool("resume", false, "end a suspension")
	cmd.MarkFlagsMutuallyExclusive("suspend", "resume")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var request tenancy.Request
		if cmd.Flags().Changed("plan") {
			request.Plan = plan
		}
		if cmd.Flags().Changed("limits") {
			request.Limits = []byte(cmp.Or(*limits, "{}"))
		}
		if *suspend || *resume {
			request.Suspended = suspend
		}
		// It reads first: limits inherit from the plan, and the state that it prints may be only on a gateway's disk.
		return withTenant(cmd, *configPath, args[0], tenants.OnlyRead, func(s *tenancy.Service, name keyspace.Name) error {
			tenant, err := setTenant(cmd, s, name, request)
			if err != nil {
				return err
			}
			return printTenant(cmd, tenant, *asJSON)
		})
	}
	return cmd
}

func setTenant(cmd *cobra.Command, s *tenancy.Service, name keyspace.Name, request tenancy.Request) (tenant tenancy.Tenant, err error) {
	change, err := s.Check(cmd.Context(), name, request)
	if err != nil {
		return tenant, err
	}
	err = audited(cmd, s.Config, audit.Entry{Action: "settings", Target: name.String(), Detail: tenancy.Summary(change)}, func(*audit.Entry) error {
		tenant, err = s.Set(name, change)
		if err == nil && change.Suspended != nil && *change.Suspended { // A command has no disk of its own to keep it on.
			return s.Settle(cmd.Context(), name)
		}
		return err
	})
	return tenant, err
}

func tenantShowCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{Use: "show LOGIN", Short: "Show a tenant's plan, state and limits", Args: arity(1, 1)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withTenant(cmd, *configPath, args[0], tenants.OnlyRead, func(s *tenancy.Service, name keyspace.Name) error {
			tenant, err := s.Show(name)
			if err != nil {
				return err
			}
			return printTenant(cmd, tenant, *asJSON)
		})
	}
	return cmd
}

func tenantListCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{Use: "list [APP]", Short: "List the tenants that have settings or an override", Args: arity(0, 1)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		app := cmp.Or(args...)
		return withTenants(cmd, *configPath, app, tenants.OnlyRead, func(s *tenancy.Service) error {
			all := []tenancy.Tenant{}
			for after, more := "", true; more; more = after != "" {
				page, err := s.List(app, after, tenancy.MaxPage)
				if err != nil {
					return err
				}
				all, after = append(all, page.Tenants...), page.Next
			}
			if *asJSON {
				return printJSON(cmd, tenancy.Page{Tenants: all})
			}
			return printTenants(cmd, all)
		})
	}
	return cmd
}

func printTenant(cmd *cobra.Command, tenant tenancy.Tenant, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, tenant)
	}
	if tenant.Warning != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", term.Printable(tenant.Warning))
	}
	return printTenants(cmd, []tenancy.Tenant{tenant})
}

func printTenants(cmd *cobra.Command, all []tenancy.Tenant) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TENANT\tPLAN\tSTATE\tLIMITS")
	for _, t := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", units.Escape(t.Login), units.Escape(cmp.Or(t.Plan, "-")), t.State, units.Escape(tenancy.LimitsText(t.Effective)))
	}
	return table.Flush()
}

func tenantEraseCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase LOGIN",
		Short: "Suspend a tenant, and delete its keys, scripts, functions and dead letters",
		Long:  "Suspend a tenant, and delete its keys, scripts, functions and dead letters.\nIt waits for the login's name on standard input.",
		Args:  arity(1, 1),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withTenant(cmd, *configPath, args[0], tenants.OnlyWrite, func(s *tenancy.Service, name keyspace.Name) error {
			if !*yes {
				if err := confirmName(cmd, name.String()); err != nil {
					return err
				}
			}
			done, err := eraseTenant(cmd, s, name)
			switch {
			case *asJSON:
				return errors.Join(err, printJSON(cmd, done))
			case err != nil:
				return err
			}
			return printLine(cmd, "Suspended %s, and deleted %s%s.", name, units.Count(done.Deleted, "key"), andOldCopies(done.OldCopies))
		})
	}
	return cmd
}

func eraseTenant(cmd *cobra.Command, s *tenancy.Service, name keyspace.Name) (done tenancy.Erasure, err error) {
	err = audited(cmd, s.Config, audit.Entry{Action: "erase", Target: name.String(), Keys: &done.Deleted}, func(*audit.Entry) error {
		p := term.StartProgress(cmd.ErrOrStderr())
		defer p.End()
		done, err = s.Erase(cmd.Context(), name, func(deleted int) { p.Set("deleting: %s so far", units.Count(deleted, "key")) })
		return err
	})
	if err != nil {
		return done, fmt.Errorf("the erasure stopped after %s; run it again: %w", units.Count(done.Deleted, "key"), err)
	}
	return done, nil
}
