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
		Short:   "Print the connection URL of an app, a tenant or a user",
		Example: "  redis-cli -u \"$(sublet url prod.billing.acme)\"\n  sublet url support~prod.billing",
		Args:    arity(1, 1),
	}
	asJSON := jsonFlag(cmd)
	passwordOnly := cmd.Flags().Bool("password-only", false, "put the login into the password, for clients that drop the user name")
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
		if *passwordOnly {
			c = c.withoutUser()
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
	if c.Network != "unix" {
		c.Address = reachable(c.Address)
	}
	c.URL = c.urlAs(c.Login)
	return c, nil
}

// withoutUser returns the connection for a client that sends only a password.
func (c connection) withoutUser() connection {
	c.Password = c.Login + ":" + c.Password
	c.URL = c.urlAs("")
	return c
}

func (c connection) urlAs(user string) string {
	userinfo := escape(user) + ":" + escape(c.Password) + "@"
	switch {
	case c.Network == "unix":
		return "unix://" + userinfo + strings.ReplaceAll(escape(c.Address), "%2F", "/")
	case c.TLS:
		return "rediss://" + userinfo + c.Address
	}
	return "redis://" + userinfo + c.Address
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
