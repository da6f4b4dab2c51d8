package upstream

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/resp"
)

const globalsQuery = "local names = {} for name in pairs(_G) do names[#names + 1] = name end table.sort(names) return names"

// A prober remembers what need not be asked twice on one connection.
type prober struct {
	dialect   *command.Dialect
	noConfig  bool
	knowsLua  bool
	roundTrip time.Duration
}

// errBusy stands for a BUSY answer to any of a probe's questions.
var errBusy = errors.New("it is busy with a script")

func (p *prober) ask(b *Backend, c *Console, command ...string) (resp.Value, error) {
	c.timeout = b.Timeout()
	reply, err := c.Do(command...)
	if err != nil || !reply.IsError() || !strings.HasPrefix(reply.Text, "BUSY ") {
		return reply, err
	}
	b.watchdog.Overrun(b, &Overrun{console: c, reason: reply.Text})
	return reply, errBusy
}

func (p *prober) probe(b *Backend, c *Console) (health, error) {
	fit := b.health.Load().fit
	start := time.Now()
	info, err := p.ask(b, c, "INFO")
	if took := time.Since(start); p.roundTrip == 0 || took < p.roundTrip {
		p.roundTrip = took
	}
	facts := &Facts{Info: ParseInfo(info.Text), RoundTrip: p.roundTrip}
	if err == nil {
		b.answers.Add(1)
		if info.IsError() {
			return health{err: fmt.Errorf("it answers INFO with %s", info.Text), closed: !fit, fit: fit}, nil
		}
		if unfit := (health{err: facts.unfit(), closed: true}); unfit.err != nil {
			return unfit, nil //nolint:nilerr // The connection is sound.
		}
		err = p.learn(b, c, facts)
	}
	switch {
	case errors.Is(err, errBusy):
		return health{err: err, closed: !fit, fit: fit}, nil
	case err != nil:
		return health{}, err
	}
	if b.facts.Store(facts); facts.Info["loading"] == "1" {
		return health{err: errors.New("it is loading its data"), fit: true}, nil
	}
	return health{fit: true}, nil
}

// learn fills in the facts that INFO does not give.
func (p *prober) learn(b *Backend, c *Console, facts *Facts) error {
	if p.dialect == nil {
		commands, err := p.ask(b, c, "COMMAND")
		if err != nil {
			return err
		}
		p.dialect = command.Builtin().Dialect(command.Describe(commands))
	}
	facts.Dialect, facts.Globals = p.dialect, b.Facts().Globals
	if !p.knowsLua && facts.Info["loading"] != "1" {
		globals, err := p.ask(b, c, "EVAL", globalsQuery, "0")
		if err != nil {
			return err
		}
		facts.Globals = strings.Join(globals.Texts(), " ")
		p.knowsLua = true
	}
	if !p.noConfig {
		settings, err := p.ask(b, c, settingsQuery()...)
		if err != nil {
			return err
		}
		facts.Settings, p.noConfig = parseSettings(settings), settings.IsError() // Managed hosts block CONFIG.
	}
	return nil
}
