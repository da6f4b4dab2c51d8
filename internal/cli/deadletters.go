package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/telemetry/units"
)

func deadLettersCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{Use: "dead-letters", Short: "List, replay or drop the events that could not be applied"}
	add := func(use, short string, job func(cmd *cobra.Command, t target, ids []string, asJSON bool) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: arity(1, 10_000)}
		asJSON := jsonFlag(sub)
		sub.RunE = func(sub *cobra.Command, args []string) error {
			return inNamespace(sub, *configPath, args[0], func(t target) error {
				if t.name.Tenant != "" {
					return fmt.Errorf("dead letters belong to the app: give %s", t.name.AppName())
				}
				return job(sub, t, args[1:], *asJSON)
			})
		}
		cmd.AddCommand(sub)
		return sub
	}
	add("list APP [ID...]", "Show dead letters, oldest first, with their reasons", listDeadLetters)
	add("replay APP [ID...]", "Apply dead letters by today's rules, and remove those that now work", replayDeadLetters)
	add("drop APP {ID... | --all}", "Remove dead letters without applying them", dropDeadLetters).Flags().Bool("all", false, "drop every letter")
	return cmd
}

func listDeadLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	all := []worker.DeadLetter{}
	settings, hasRules := t.cfg.Invalidation()[t.name]
	err := worker.Choose(t.conn, ids, func(letters []worker.DeadLetter) error {
		for _, l := range letters {
			if hasRules {
				l.Reason = l.ReasonNow(&settings)
			}
			all = append(all, l)
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(cmd, map[string]any{"letters": all})
	}
	return errors.Join(printDeadLetters(cmd, all), printLine(cmd, "%s has %s", t.name, units.Count(len(all), "dead letter")))
}

func printDeadLetters(cmd *cobra.Command, letters []worker.DeadLetter) error {
	for _, l := range letters {
		l.Data = units.Shorten(l.Data, 200)
		if err := printLine(cmd, "%s  %s  %s  %s\n  reason: %s\n  data:   %s", l.ID, l.Time.Format(time.RFC3339), units.Escape(l.Source), units.Escape(l.Type), units.Escape(l.Reason), units.Escape(l.Data)); err != nil {
			return err
		}
	}
	return nil
}

func replayDeadLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	settings, ok := t.cfg.Invalidation()[t.name]
	if !ok {
		return fmt.Errorf("%s has no `invalidation` in the config", t.name)
	}
	applied, failed, err := worker.Replay(cmd.Context(), t.Open, t.name, &settings, ids)
	if err == nil && len(failed) > 0 {
		err = fmt.Errorf("%s still cannot be applied; mend the rules or the `format`, or use `sublet dead-letters drop`", units.Count(len(failed), "letter"))
	}
	if asJSON {
		return errors.Join(printJSON(cmd, map[string]any{"applied": applied, "failed": append([]worker.DeadLetter{}, failed...)}), err)
	}
	return errors.Join(printDeadLetters(cmd, failed), printLine(cmd, "applied %s", units.Count(applied, "letter")), err)
}

func dropDeadLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	if all, _ := cmd.Flags().GetBool("all"); all == (len(ids) > 0) {
		return errors.New("give either the letters' ids or --all")
	}
	dropped := 0
	err := worker.Choose(t.conn, ids, func(letters []worker.DeadLetter) error {
		chosen := make([]string, len(letters))
		for i, l := range letters {
			chosen[i] = l.ID
		}
		n, err := worker.Drop(t.conn, chosen)
		dropped += n
		return err
	})
	if err != nil && dropped == 0 {
		return err
	}
	if asJSON {
		return errors.Join(printJSON(cmd, map[string]int{"dropped": dropped}), err)
	}
	return errors.Join(printLine(cmd, "dropped %s", units.Count(dropped, "letter")), err)
}
