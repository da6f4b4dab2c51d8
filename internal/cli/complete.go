package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/server/config"
)

// addCompletion teaches the shell a command's arguments, and those of the commands
// under it. It goes by the usage line, so a new command needs no code for it.
func addCompletion(cmd *cobra.Command, configPath *string) {
	for _, sub := range cmd.Commands() {
		addCompletion(sub, configPath)
	}
	if cmd.PersistentFlags().Lookup("config") != nil {
		_ = cmd.MarkPersistentFlagFilename("config", "yaml", "yml", "json")
	}
	for flag, choices := range map[string][]string{
		"log-format": {"text", "json"},
		"log-level":  {"debug", "info", "warn", "error"},
		"fail-on":    {"critical", "warning", "info", "never"},
	} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	if cmd.HasSubCommands() || cmd.ValidArgsFunction != nil {
		return
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	usage := append(strings.Fields(cmd.Use), "")
	if first := strings.Trim(usage[1], "[]."); first == "LOGIN" || first == "APP" {
		cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 && usage[2] == "FILE" {
				return nil, cobra.ShellCompDirectiveDefault
			}
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return completeLogin(config.Logins(*configPath), typed, first == "APP")
		}
	}
}

func completeLogin(logins []string, typed string, onlyApps bool) ([]string, cobra.ShellCompDirective) {
	logins = slices.DeleteFunc(logins, func(login string) bool {
		return !strings.HasPrefix(login, typed) || (onlyApps && strings.Count(login, ".") > 1)
	})
	if len(logins) == 1 && strings.HasSuffix(logins[0], ".") { // A tenant's name goes on from there.
		return logins, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return logins, cobra.ShellCompDirectiveNoFileComp
}
