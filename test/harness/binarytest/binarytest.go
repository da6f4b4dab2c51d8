// Package binarytest builds the sublet program and runs it, for tests, benchmarks
// and examples. It knows the program only by its flags and its log.
package binarytest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/sublet/sublet/test/harness/proctest"
)

// Root returns the directory of the repository. It works from any of its modules.
func Root(t proctest.TB) string {
	t.Helper()
	return strings.TrimSpace(proctest.Output(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sublet/sublet")))
}

// Build compiles sublet, and returns the program's path. A test that calls it should
// import internal/cli, so that a change to the program voids the test's cached result.
func Build(t proctest.TB) string {
	t.Helper()
	return BuildDir(t, "cmd/sublet")
}

// BuildDir compiles the program in a directory of the repository, with the race detector if the caller has it.
func BuildDir(t proctest.TB, dir string) string {
	t.Helper()
	out := t.TempDir()
	cmd := exec.Command("go", "build", "-C", filepath.Join(Root(t), dir), "-o", out)
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		cmd.Args = append(cmd.Args, "-race")
	}
	proctest.Output(t, cmd)
	return filepath.Join(out, filepath.Base(dir))
}

// A Daemon is a running `sublet serve` or `sublet worker`.
type Daemon struct {
	*proctest.Process

	// Config is the path of its configuration.
	Config string
	// Addr and Admin are where it listens, if it does. A configuration should leave the choice of ports to the system.
	Addr, Admin string
}

// Start runs a subcommand of program with the text of a configuration until t ends,
// and waits until it serves. env is added to the environment.
func Start(t proctest.TB, program, subcommand, config string, env ...string) *Daemon {
	t.Helper()
	dir := t.TempDir()
	d := &Daemon{Config: filepath.Join(dir, "sublet.yaml")}
	proctest.Must(t, os.WriteFile(d.Config, []byte(config), 0o600))
	cmd := exec.Command(program, subcommand, "--log-format", "json")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), env...)
	d.Process = proctest.Start(t, cmd)
	d.AwaitLog(`"msg":"serving"`)
	for line := range strings.Lines(d.Log()) {
		var record struct{ Msg, Address string }
		_ = json.Unmarshal([]byte(line), &record) // The last line may be unfinished.
		switch record.Msg {
		case "listening":
			d.Addr = record.Address
		case "admin listening":
			d.Admin = record.Address
		}
	}
	return d
}
