package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  arity(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(cmd, map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
		}
		return printLine(cmd, "sublet %s (%s, %s)", version(), runtime.Version(), platform)
	}
	return cmd
}

// release is set by the linker, in `make dist`.
var release string //nolint:gochecknoglobals // The linker can set only a variable, and nothing else writes it.

// version is the release, or else what the Go toolchain recorded: the module's
// version, or in a clone the tag or commit. So `go install` gets it right too.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
