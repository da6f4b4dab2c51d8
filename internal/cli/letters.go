package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/invalidation/worker"
)

func lettersCommand(configPath *string) *cobra.Command {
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
	add("list APP [ID...]", "Show dead letters, oldest first, with their reasons", listLetters)
	add("replay APP [ID...]", "Apply dead letters by today's rules, and remove those that now work", replayLetters)
	add("drop APP {ID... | --all}", "Remove dead letters without applying them", dropLetters).Flags().Bool("all", false, "drop every letter")
	return cmd
}

func listLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	all := []worker.DeadLetter{}
	err := worker.Choose(t.console, ids, func(letters []worker.DeadLetter) error {
		all = append(all, letters...)
		return nil
	})
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(cmd, map[string]any{"letters": all})
	}
	return errors.Join(printLetters(cmd, all), printLine(cmd, "%s has %s", t.name, count(len(all), "dead letter")))
}

func printLetters(cmd *cobra.Command, letters []worker.DeadLetter) error {
	for _, l := range letters {
		if len(l.Data) > 200 {
			l.Data = l.Data[:200] + "..."
		}
		if err := printLine(cmd, "%s  %s  %s  %s\n  reason: %s\n  data:   %s", l.ID, l.Time.Format(time.RFC3339), cell(l.Source), cell(l.Type), cell(l.Reason), cell(l.Data)); err != nil {
			return err
		}
	}
	return nil
}

func replayLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	settings, ok := t.cfg.Invalidation()[t.name]
	if !ok {
		return fmt.Errorf("%s has no `invalidation` in the config", t.name)
	}
	applied, failed, err := worker.Replay(cmd.Context(), t.Open, t.name, &settings.Rules, ids)
	if err == nil && len(failed) > 0 {
		err = fmt.Errorf("%s still cannot be applied; mend the rules, or use `sublet dead-letters drop`", count(len(failed), "letter"))
	}
	if asJSON {
		return errors.Join(printJSON(cmd, map[string]any{"applied": applied, "failed": append([]worker.DeadLetter{}, failed...)}), err)
	}
	return errors.Join(printLetters(cmd, failed), printLine(cmd, "applied %s", count(applied, "letter")), err)
}

func dropLetters(cmd *cobra.Command, t target, ids []string, asJSON bool) error {
	if all, _ := cmd.Flags().GetBool("all"); all == (len(ids) > 0) {
		return errors.New("give either the letters' ids or --all")
	}
	dropped := 0
	err := worker.Choose(t.console, ids, func(letters []worker.DeadLetter) error {
		chosen := make([]string, len(letters))
		for i, l := range letters {
			chosen[i] = l.ID
		}
		n, err := worker.Drop(t.console, chosen)
		dropped += n
		return err
	})
	if err != nil && dropped == 0 {
		return err
	}
	if asJSON {
		return errors.Join(printJSON(cmd, map[string]int{"dropped": dropped}), err)
	}
	return errors.Join(printLine(cmd, "dropped %s", count(dropped, "letter")), err)
}
