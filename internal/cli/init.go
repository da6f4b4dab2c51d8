package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/config"
)

func initCommand(configPath *string) *cobra.Command {
	var starter config.Starter
	cmd := &cobra.Command{
		Use:     "init ENV.APP...",
		Short:   "Write a configuration with fresh secrets",
		Example: "  sublet init prod.auth prod.billing --tenants prod.billing --redis redis://127.0.0.1:6379",
		Args:    arity(1, math.MaxInt),
	}
	flags := cmd.Flags()
	flags.StringVar(&starter.Redis, "redis", "", "the `URL` of the Redis to share (default: run a private one)")
	flags.StringVar(&starter.DataDir, "data-dir", "", "the `directory` of the private Redis (default: sublet-data, beside the file)")
	flags.StringVar(&starter.Listen, "listen", config.DefaultListen, "the `address` for clients: HOST:PORT or unix:PATH")
	flags.StringVar(&starter.AdminListen, "admin-listen", "127.0.0.1:6381", "the `address` for /healthz and /readyz")
	flags.StringSliceVar(&starter.Tenants, "tenants", nil, "an `app` that has tenants; may be repeated")

	cmd.RunE = func(cmd *cobra.Command, apps []string) error {
		if flags.Changed("redis") && starter.Redis == "" {
			return errors.New("--redis: is empty; leave it out to run a private Redis")
		}
		if starter.Redis != "" && starter.DataDir != "" {
			return errors.New("--data-dir is for the private Redis, and --redis names another; give only one")
		}
		starter.Apps = apps
		text, err := starter.Render(*configPath)
		if err != nil {
			return blameFlag(err)
		}
		if err := writeNew(*configPath, text); err != nil {
			return err
		}
		option := ""
		if cmd.Flags().Changed("config") {
			option = " --config " + shellWord(*configPath)
		}
		return printLine(cmd, "Wrote %s. Next:\n  sublet serve%s\n  redis-cli -u \"$(sublet url %s%s)\"", *configPath, option, apps[0], option)
	}
	return cmd
}

// blameFlag restates a fault in the unwritten file as one in the flag behind it.
func blameFlag(err error) error {
	flags := map[string]string{"listen": "--listen", "admin.listen": "--admin-listen", "backends.main": "--redis"}
	if fault, ok := errors.AsType[*config.Error](err); ok && flags[fault.Field] != "" {
		return fmt.Errorf("%s: %s", flags[fault.Field], fault.Cause)
	}
	return err
}

func writeNew(path string, text []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; edit it, or name a new file with --config", path)
	}
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
