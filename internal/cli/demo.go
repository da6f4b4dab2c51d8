package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/demo"
	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/telemetry/units"
)

type demoReport struct {
	Results []demo.Result `json:"results"`
	Seconds float64       `json:"seconds"`
	// These are there while the demo stays.
	Dashboard string `json:"dashboard,omitempty"`
	Config    string `json:"config,omitempty"`
}

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run six failures of a shared Redis, without and with sublet",
		Long: "Run six failures of a shared Redis, without and with sublet, and then keep the dashboard open on live traffic.\n" +
			"It starts its own throwaway servers, touches no other, and reads no configuration.",
		Args: arity(0, 0),
	}
	exit := cmd.Flags().Bool("exit", false, "end after the results")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		signal.Ignore(syscall.SIGPIPE) // It must clean up even if its reader has gone.
		stage, report, err := runFailures(ctx, cmd, *asJSON)
		if stage != nil {
			defer stage.Close()
		}
		if err != nil && ctx.Err() != nil {
			return errors.New("the demo was interrupted")
		} else if err != nil {
			return err
		}
		if !*exit {
			report.Dashboard, report.Config = stage.Dashboard, stage.Config
		}
		if *asJSON {
			err = printJSON(cmd, report)
		} else {
			err = printEpilogue(term.NewPrinter(cmd.OutOrStdout()), stage, report)
		}
		if err != nil || *exit {
			return err
		}
		return stage.Live(ctx)
	}
	return cmd
}

// runFailures prints each row as soon as it has been measured.
func runFailures(ctx context.Context, cmd *cobra.Command, asJSON bool) (stage *demo.Stage, report demoReport, err error) {
	const row = "%-17s  %s  %s  %s\n"
	began, p := time.Now(), term.NewPrinter(cmd.OutOrStdout())
	if stage, err = demo.Start(ctx, version()); err != nil {
		return nil, report, err
	}
	if !asJSON {
		fmt.Fprint(p, "The same clients run twice, on throwaway servers that are set up alike. Only their URL differs.\n\n")
		fmt.Fprintf(p, "%17s  %s\n", "", p.Styled(term.Bold, "WITHOUT SUBLET  WITH SUBLET"))
	}
	for _, failure := range demo.Failures() {
		if err := p.Flush(); err != nil {
			return stage, report, err
		}
		r, err := stage.Compare(ctx, failure)
		if err != nil {
			return stage, report, err
		}
		report.Results = append(report.Results, r)
		if !asJSON {
			without, with := term.Bold, term.Bold
			if r.With < r.Without {
				without, with = term.Red, term.Green
			}
			fmt.Fprintf(p, row, r.Title, p.Styled(without, fmt.Sprintf("%14s", units.Number(r.Without))), p.Styled(with, fmt.Sprintf("%11s", units.Number(r.With))),
				"of "+units.Number(r.Of)+" "+r.Measure)
		}
	}
	report.Seconds = time.Since(began).Seconds()
	return stage, report, p.Flush()
}

func printEpilogue(p term.Printer, stage *demo.Stage, report demoReport) error {
	fmt.Fprintf(p, "\nMeasured in %.1f s.\n", report.Seconds)
	if report.Dashboard == "" {
		return p.Flush()
	}
	fmt.Fprint(p, "\nLive traffic now runs through the gateway:\n")
	for _, role := range demo.Roles() {
		if role.Story != "" {
			fmt.Fprintf(p, "  %-22s %s\n", role.Login, role.Story)
		}
	}
	fmt.Fprintf(p, "\nThe dashboard: %s\n\nIn another terminal:\n", p.Styled(term.Bold, stage.Dashboard))
	program, option := shellWord(os.Args[0]), " -c "+shellWord(stage.Config)
	for _, command := range []string{"top" + option, "usage demo.billing.hooli" + option, "keys demo.billing.hooli" + option, "doctor --redis " + shellWord(stage.Plain)} {
		fmt.Fprintln(p, units.Escape("  "+program+" "+command))
	}
	fmt.Fprintln(p, "\nCtrl-C stops it all, and removes its files.")
	return p.Flush()
}
