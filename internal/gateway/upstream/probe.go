package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// GlobalsQuery is a script that returns the global names of a server's Lua, in order.
// It names loadstring only if that works.
const GlobalsQuery = `local names, compiles = {}, pcall(function() assert(loadstring('return true')()) end)
for name in pairs(_G) do
  if name ~= 'loadstring' or compiles then names[#names + 1] = name end
end
table.sort(names)
return names`

// A prober remembers what need not be asked twice on one connection.
type prober struct {
	dialect   *command.Dialect
	met       bool // the node knows which server this is
	noConfig  bool
	noUnblock bool
	knowsLua  bool
	roundTrip time.Duration
	meansAt   int64 // the server's count of commands when it was last asked for their times
}

// meansEvery is after how many commands it is asked again, which spares one that is idle.
const meansEvery = 500

// ErrRefusesWrites is why a server that answers is not ready.
var ErrRefusesWrites = errors.New("it refuses writes")

// errBusy stands for a BUSY answer to any of a probe's questions.
var errBusy = errors.New("it is busy with a script")

// ask keeps a lookout for each question by itself: a new connection overtakes several on a slow server, but not one.
func (p *prober) ask(n *Node, c *client.Conn, command ...string) (reply resp.Value, err error) {
	c.SetTimeout(2 * n.backend.patience()) // The lookout gives up first.
	n.watched(func() { reply, err = c.Do(command...) })
	if err != nil || !reply.IsError() || !strings.HasPrefix(reply.Text, "BUSY ") {
		return reply, err
	}
	n.watched(func() { n.backend.hooks.Watchdog.Overrun(n, &Overrun{conn: c, reason: reply.Text}) })
	return reply, errBusy
}

func (p *prober) probe(n *Node, c *client.Conn) (health, error) {
	before := n.health.Load()
	start := time.Now()
	reply, err := p.ask(n, c, "INFO")
	if took := time.Since(start); p.roundTrip == 0 || took < p.roundTrip {
		p.roundTrip = took
	}
	stated := n.Stated()
	info := &ServerInfo{Fields: stated.Fill(client.ParseInfo(reply.Text)), Persistent: stated.Persistent, RoundTrip: p.roundTrip}
	if err == nil {
		n.answers.Add(1)
		if reply.IsError() {
			return before.failing(fmt.Errorf("it answers INFO with %s", reply.Text)), nil
		}
		if unfit := (health{err: info.unfit(n.clustered), access: closed}); unfit.err != nil {
			return unfit, nil //nolint:nilerr // The connection is sound.
		}
		if !p.met {
			p.met = true
			n.meet(identityOf(info.Fields).runID, false)
		}
		n.shares.observe(info.Fields)
		err = p.learn(n, c, info)
	}
	var refusal error
	if err == nil {
		refusal, err = p.tryWrite(n, c, info)
	}
	switch {
	case errors.Is(err, errBusy):
		return before.failing(err), nil
	case err != nil:
		return health{}, err
	}
	n.info.Store(info)
	if info.Fields["loading"] == "1" {
		return health{err: errors.New("it is loading its data"), fit: true}, nil
	}
	return health{refusal: refusal, fit: true}, nil
}

// tryWrite sends a write that changes nothing, and says why the server refuses it, if for its own state.
func (p *prober) tryWrite(n *Node, c *client.Conn, info *ServerInfo) (refusal, err error) {
	if identityOf(info.Fields).replica {
		return fmt.Errorf("%w: it is a replica", ErrRefusesWrites), nil
	}
	key := keyspace.Record("probe")
	if slot := n.Slot(); n.clustered && slot >= 0 {
		key = keyspace.Anchor(slot)
	}
	reply, err := p.ask(n, c, "PERSIST", key)
	if code, _, _ := strings.Cut(reply.Text, " "); reply.IsError() && slices.Contains([]string{"READONLY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN"}, code) {
		refusal = fmt.Errorf("%w: %s", ErrRefusesWrites, reply.Text)
	}
	return refusal, err
}

// learn fills in what INFO does not give.
func (p *prober) learn(n *Node, c *client.Conn, info *ServerInfo) error {
	if p.dialect == nil {
		commands, err := p.ask(n, c, "COMMAND")
		if err != nil {
			return err
		}
		unblocked, err := p.ask(n, c, "CLIENT", "UNBLOCK", strconv.Itoa(c.ID()))
		if err != nil {
			return err
		}
		p.noUnblock = c.ID() == 0 || (unblocked.IsError() && !strings.HasPrefix(unblocked.Text, "LOADING "))
		p.dialect = command.Builtin().Dialect(command.Describe(commands))
	}
	info.NoUnblock = p.noUnblock
	info.Dialect, info.Globals = p.dialect, n.Info().Globals
	if !p.knowsLua && info.Fields["loading"] != "1" {
		globals, err := p.ask(n, c, "EVAL", GlobalsQuery, "0")
		if err != nil {
			return err
		}
		info.Globals = strings.Join(globals.Texts(), " ")
		p.knowsLua = true
	}
	info.means = n.Info().means
	if commands := client.Info(info.Fields).Int("total_commands_processed"); commands > p.meansAt+meansEvery || commands < p.meansAt {
		stats, err := p.ask(n, c, "INFO", "commandstats")
		if err != nil {
			return err
		}
		info.means, p.meansAt = parseMeans(client.ParseInfo(stats.Text)), commands
	}
	if !p.noConfig {
		settings, err := p.ask(n, c, settingsQuery()...)
		if err != nil {
			return err
		}
		info.Settings = parseSettings(settings)
		info.databases, _ = strconv.Atoi(info.Settings["databases"])
		p.noConfig = settings.IsError() // Managed hosts block CONFIG.
	}
	return nil
}
