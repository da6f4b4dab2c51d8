// Package cli is the sublet command line: flags in, text and an exit status
// out. Each subcommand has a file, and leaves the real work to other packages.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
)

// Main runs the command line args, and returns the exit status.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "sublet",
		Short:         "Give each app and tenant a private Redis on one shared instance",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	configPath := root.PersistentFlags().StringP("config", "c", "sublet.yaml", "the configuration `file`")
	root.AddCommand(initCommand(configPath), serveCommand(configPath), checkCommand(configPath), reloadCommand(configPath), urlCommand(configPath), versionCommand())
	root.AddCommand(workerCommand(configPath), invalidateCommand(configPath), deadLettersCommand(configPath))
	root.AddCommand(keysCommand(configPath), purgeCommand(configPath), doctorCommand(configPath), demoCommand())
	root.AddCommand(outboxCommand())
	root.AddCommand(tenantCommand(configPath))
	root.AddCommand(usageCommand(configPath), topCommand(configPath))
	root.AddCommand(moveCommand(configPath), adoptCommand(configPath))
	root.AddCommand(backupCommand(configPath), restoreCommand(configPath), copyCommand(configPath))
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	addCompletion(root, configPath)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd() // It is a group too.
	refuseUnknownCommands(root)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "sublet:", term.Printable(err.Error()))
		if errors.As(err, new(findingsError)) {
			return 2
		}
		return 1
	}
	return 0
}

// refuseUnknownCommands makes each group under parent fail on a word that is none of its commands, where cobra
// would print help and succeed. A group's Annotations say what to run in place of the words that people try.
func refuseUnknownCommands(parent *cobra.Command) {
	for _, group := range parent.Commands() {
		if !group.HasSubCommands() {
			continue
		}
		refuseUnknownCommands(group)
		group.Args = cobra.ArbitraryArgs
		group.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if instead := cmd.Annotations[args[0]]; instead != "" {
				return fmt.Errorf("unknown command %q; use `%s %s`", args[0], cmd.CommandPath(), instead)
			}
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return fmt.Errorf("unknown command; `%s` has %s", cmd.CommandPath(), strings.Join(names, ", "))
		}
	}
}

// arity accepts from low to high arguments. Its error shows the usage rather than
// the arguments, among which may be a URL with a password.
func arity(low, high int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < low || len(args) > high {
			return fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

func printJSON(cmd *cobra.Command, v any) error {
	text, err := term.JSON(v, "  ")
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
	}
	return err
}

// printLine writes to standard output, and reports a full disk or a closed pipe.
func printLine(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), term.Printable(fmt.Sprintf(format, args...)))
	return err
}

// shellWord quotes s, if it needs it, for a command that the user will paste.
func shellWord(s string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:@_"
	if s != "" && strings.Trim(s, safe) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
