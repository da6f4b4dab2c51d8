package cli

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/server/config"
)

func urlCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "url LOGIN",
		Short:   "Print the connection URL of an app or a tenant",
		Example: "  redis-cli -u \"$(sublet url prod.billing.acme)\"",
		Args:    arity(1, 1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := settings.ParseLogin(args[0])
		if err != nil {
			return err
		}
		cfg, err := config.Load(*configPath)
		if err != nil {
			return err
		}
		c, err := connectionOf(cfg, name)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, c)
		}
		return printLine(cmd, "%s", c.URL)
	}
	return cmd
}

// connection is what a client needs to log in.
type connection struct {
	URL      string `json:"url"`
	Login    string `json:"login"`
	Password string `json:"password"`
	Network  string `json:"network"`
	Address  string `json:"address"`
	TLS      bool   `json:"tls"`
}

func connectionOf(cfg *config.Config, name settings.Login) (connection, error) {
	password, err := cfg.Directory.Password(name)
	if err != nil {
		return connection{}, err
	}
	if cfg.Listen.AnyPort() {
		return connection{}, errors.New("`listen` has port 0, so the port is known only to the running gateway; see its log")
	}
	c := connection{Login: name.String(), Password: password, Network: cfg.Listen.Network, Address: cfg.Listen.Address, TLS: cfg.TLS != nil}
	userinfo := escape(c.Login) + ":" + escape(password) + "@"
	if c.Network == "unix" {
		c.URL = "unix://" + userinfo + strings.ReplaceAll(escape(c.Address), "%2F", "/")
		return c, nil
	}
	c.Address = reachable(c.Address)
	scheme := "redis"
	if c.TLS {
		scheme = "rediss"
	}
	c.URL = scheme + "://" + userinfo + c.Address
	return c, nil
}

// redisCLI returns a command that opens the connection.
func (c connection) redisCLI() string {
	if c.Network == "unix" { // redis-cli has no URL for a socket
		return fmt.Sprintf("redis-cli -s %s --user %s --pass %s", shellWord(c.Address), shellWord(c.Login), shellWord(c.Password))
	}
	return "redis-cli -u " + shellWord(c.URL)
}

// escape encodes more than a URL requires: shells act on $, & and ;, and some
// clients read + as a space.
func escape(s string) string {
	return strings.ReplaceAll(url.QueryEscape(s), "+", "%20")
}

// reachable turns "every interface" into one that a client can dial.
func reachable(address string) string {
	host, port, _ := net.SplitHostPort(address)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}
