package placement

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// silentAfter is how long a gateway has to notice that a move is closing.
const silentAfter = 2 * time.Second

var (
	// ErrOvertaken means that the source's record is no longer as the mover left it.
	// Gateways give up a pause that lasts too long, and another mover may take over.
	ErrOvertaken = errors.New("the move's record was changed by another process")
	// ErrBusy means that a gateway did not come to rest in time. The pause has been lifted.
	ErrBusy = errors.New("a gateway still had commands of the namespace under way")
	// ErrNoTarget means that a gateway could not serve the namespace after the switch.
	ErrNoTarget = errors.New("give every gateway and worker the same `backends`, and reload them")
	// ErrOtherConfig means that a gateway would not find all of the namespace's keys after the switch.
	ErrOtherConfig = errors.New("give it and this command the same `placement`, `tenants` and tenants' `backend`")
)

// Through returns the way to a backend's records.
func Through(c *client.Client) Caller {
	return func(command ...string) (resp.Value, error) { return c.Call(Key, command...) }
}

// A Move is one process's hold on a namespace's move.
type Move struct {
	Record

	name           keyspace.Name
	source, target *client.Client
}

// Begin starts a move, or takes over the unsettled one that last is. last is the
// View's record, if any; plan gives From, To, Before, After, Staying and Mover. target may be
// nil for a move that will only be aborted.
func Begin(name keyspace.Name, last, plan Record, source, target *client.Client) (*Move, error) {
	m := &Move{Record: last, name: name, source: source, target: target}
	if last.Number == 0 || last.Settled() {
		plan.Number = last.Number + 1
		plan.ID = rand.Text()[:12]
		plan.Step = 0
		plan.State = Copying
		m.Record = plan
	}
	if err := put(Through(source), name, m.Record); err != nil {
		return nil, err
	}
	if err := m.advance(Copying, plan.Mover); err != nil {
		return nil, err
	}
	return m, m.Announce()
}

// Announce brings the target's record up to date.
func (m *Move) Announce() error {
	if m.target == nil {
		return nil
	}
	return put(Through(m.target), m.name, m.Record)
}

// Restore gives a backend a settled record, unless it has one that is as new.
func Restore(c *client.Client, name keyspace.Name, r Record) error { return put(Through(c), name, r) }

// Holds returns ErrOvertaken unless the source says that the move is this process's.
func (m *Move) Holds() error {
	c, err := Read(Through(m.source))
	if err == nil && (c.Moves[m.name].ID != m.ID || c.Moves[m.name].Mover != m.Mover) {
		return ErrOvertaken
	}
	return err
}

func (m *Move) advance(state State, mover string) error {
	next := m.Record
	next.State = state
	next.Step++
	next.Mover = mover
	done, err := swap(Through(m.source), moveStem+m.name.String(), m.text(), next.text())
	switch {
	case err != nil:
		return err
	case !done:
		return ErrOvertaken
	}
	m.Record = next
	return nil
}

// Reread brings the move up to date after an error, which may have hidden a step's
// success. It returns ErrOvertaken if the move is another process's now.
func (m *Move) Reread() error {
	if err := put(Through(m.source), m.name, m.Record); err != nil {
		return err
	}
	c, err := Read(Through(m.source))
	if err != nil {
		return err
	}
	if r := c.Moves[m.name]; r.ID != m.ID || r.Mover != m.Mover {
		return ErrOvertaken
	}
	m.Record = c.Moves[m.name]
	return nil
}

// Close returns when every gateway is ready to pause at short notice, and can reach
// the target. It cuts off any that is silent. Pause must follow within closingFor.
func (m *Move) Close() error {
	if err := m.advance(Closing, m.Mover); err != nil {
		return err
	}
	gateways, err := m.await(silentAfter, 20*time.Millisecond)
	if err != nil {
		return err
	}
	for _, g := range gateways {
		switch g.answer {
		case noTarget:
			return errors.Join(m.Resume(), fmt.Errorf("the gateway that connects from %s cannot reach the backend %s: %w", g.from, m.To, ErrNoTarget))
		case otherConfig:
			return errors.Join(m.Resume(), fmt.Errorf("the gateway that connects from %s has another config for %s: %w", g.from, m.name.AppName(), ErrOtherConfig))
		}
	}
	return m.cutOff(gateways)
}

// Pause returns when no gateway has a command of the namespace under way, or will
// send one. Commit or Resume must follow within PausedFor.
func (m *Move) Pause(patience time.Duration) error {
	if err := m.advance(Paused, m.Mover); err != nil {
		return err
	}
	gateways, err := m.await(patience, time.Millisecond)
	if err == nil && !gateways.ready() {
		err = ErrBusy
	}
	if err != nil {
		return errors.Join(err, m.Resume())
	}
	return nil
}

// Resume goes back to copying.
func (m *Move) Resume() error { return m.advance(Copying, m.Mover) }

// Commit switches the gateways to the target. It has if the State is Moved, even
// with an error: gateways then bring the target's record up to date.
func (m *Move) Commit() error {
	if m.State != Paused {
		return ErrOvertaken
	}
	return m.settle(Moved)
}

// Abort leaves the namespace where it is.
func (m *Move) Abort() error { return m.settle(Stayed) }

func (m *Move) settle(state State) error {
	if err := m.advance(state, m.Mover); err != nil {
		return err
	}
	return m.Announce()
}

// Declare ends a dispute, or any move, by saying where a namespace lives. home is as
// Record.After, and backend as Record.To. It writes to all the backends given.
func Declare(name keyspace.Name, home, backend string, backends ...*client.Client) error {
	r := Record{ID: rand.Text()[:12], State: Moved, From: backend, To: backend, After: home}
	for _, client := range backends {
		c, err := Read(Through(client))
		if err != nil {
			return err
		}
		// A gateway may remember a later move than any backend does.
		r.Number = max(r.Number, c.Moves[name].Number+2)
	}
	var errs []error
	for _, client := range backends {
		errs = append(errs, put(Through(client), name, r))
	}
	return errors.Join(errs...)
}
