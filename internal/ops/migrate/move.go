package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// LongestPause is the most that a move may be allowed. Gateways end a longer one.
	LongestPause = placement.PausedFor - 500*time.Millisecond
	// firstPause is what the first attempt is allowed. Each that fails doubles it.
	firstPause = 200 * time.Millisecond
	// A move gives up after maxSetbacks failures at the longest pause, or maxPasses fresh starts.
	maxSetbacks = 4
	maxPasses   = 12
	// A move of more than manyKeys first finds out whether the gateways could switch.
	manyKeys = 10_000
)

var (
	errReshaped = errors.New("a backend has changed shape, restarted or lost the move's record")
	errNotQuiet = errors.New("the namespace never got quiet enough to switch")
)

// An Outcome is a move that has been made.
type Outcome struct {
	// Pause is the longest that the namespace's commands were held, of Pauses times.
	Pause  time.Duration
	Pauses int
}

// A mover is one process's go at a move.
type mover struct {
	*Namespace

	plan    *Plan
	move    *placement.Move
	mirror  *mirror
	guard   *memoryGuard
	shape   string // see describe
	outcome Outcome

	allowed, longest time.Duration
	setbacks         int
	culprit          string // a large key that caused one of them
}

// Move carries out a plan, and pauses the namespace for no longer than longest at a time.
// After an error the namespace is where Home says, and the move may be unsettled.
func (n *Namespace) Move(ctx context.Context, p *Plan, longest time.Duration) (Outcome, error) {
	if p.From == p.To {
		return Outcome{}, n.restoreRecords()
	}
	m := &mover{Namespace: n, plan: p, guard: newMemoryGuard(), allowed: min(firstPause, longest), longest: longest}
	m.guard.recheck = func() error { return m.recheck(ctx) }
	defer func() {
		p.target.Connected = nil
		if m.move != nil { // The backends may be out of reach by now.
			n.view = placement.Merge(n.view, map[string]*placement.Copy{p.From: {Moves: map[keyspace.Name]placement.Record{n.name: m.move.Record}}})
		}
		n.readRecords()
	}()
	if err := m.begin(); err != nil {
		return Outcome{}, err
	}
	for pass := 1; ; pass++ {
		err := m.pass(ctx)
		if err == nil {
			return m.outcome, nil
		}
		switch ended := m.endPause(); {
		case m.move.State == placement.Moved: // Only the target's record is behind, which gateways mend.
			return m.outcome, nil
		case errors.Is(ended, placement.ErrOvertaken):
			return m.outcome, errors.New("another process has taken the move over")
		case ctx.Err() != nil || !transient(err) || pass == maxPasses:
			return m.outcome, err
		}
		n.Warn(err)
		retry.Sleep(ctx, time.Duration(pass*pass)*25*time.Millisecond)
	}
}

// restoreRecords gives both backends the record of the last move, which may have been cut short after its switch.
func (n *Namespace) restoreRecords() (err error) {
	for _, name := range []string{n.Last().From, n.Last().To} {
		if b, fault := n.backend(name); fault == nil {
			err = errors.Join(err, placement.Restore(b.Client, n.name, n.Last()))
		}
	}
	n.readRecords()
	return err
}

// transient reports whether an error may be gone at the next try.
func transient(err error) bool {
	if code := client.ErrorCode(err); code != "" {
		return slices.Contains([]string{"LOADING", "BUSY", "CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", "READONLY", "MASTERDOWN", "UNBLOCKED"}, code)
	}
	return !errors.As(err, new(*UnfitError)) && !errors.As(err, new(*RoomError)) && !errors.Is(err, errMismatch) && !errors.Is(err, errNotQuiet) &&
		!errors.Is(err, placement.ErrNoTarget) && !errors.Is(err, placement.ErrOtherConfig)
}

// after returns what Record.After is for a namespace that lives on a backend.
func (n *Namespace) after(backend string) string {
	if n.name.Tenant != "" && backend == n.homeOf(n.name.AppName()) {
		return ""
	}
	return backend
}

func (m *mover) begin() (err error) {
	p := m.plan
	if err := m.claimNames(p.target); err != nil {
		return err
	}
	if m.policy.Tenanted() {
		if err := tenants.Copy(m.name.AppName(), placement.Through(p.source.Client), placement.Through(p.target.Client)); err != nil {
			return fmt.Errorf("copy the tenants' settings: %w", err)
		}
	}
	record := placement.Record{From: p.From, To: p.To, Before: m.Own(), After: m.after(p.To), Staying: strings.Join(p.Staying, " "), Mover: m.token}
	if m.move, err = placement.Begin(m.name, p.last, record, p.source.Client, p.target.Client); err != nil {
		return err
	}
	// Of two moves in one app that begin at once, at least one finds the other's record now.
	m.readRecords()
	err = m.undisturbed()
	if err == nil && (m.Home() != p.From || m.after(p.To) != record.After || !maps.Equal(m.keySet().apart, p.renaming.apart)) {
		err = errors.New("another move in the app has ended since the checks: run the command again")
	}
	if err != nil && !p.Resumes {
		return errors.Join(err, m.move.Abort())
	}
	p.target.Connected = m.move.Holds
	return err
}

// endPause ends a pause or the readiness for one, whatever an error has hidden.
func (m *mover) endPause() (err error) {
	for range 3 { // A gateway may lift it at the same time.
		err = m.move.Reread()
		if errors.Is(err, placement.ErrOvertaken) {
			return err
		} else if err == nil && m.move.State != placement.Copying && !m.move.Settled() {
			err = m.move.Resume()
		}
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("lift the pause: %v", err) //nolint:errorlint // A lost race here is no takeover.
}

// describe returns a text that changes with anything that may have cost the mirror a key.
func (m *mover) describe() (string, error) {
	var text strings.Builder
	for i, b := range []*backend{m.plan.source, m.plan.target} {
		if err := b.Refresh(); err != nil {
			return "", fmt.Errorf("backend %s: %w", b.name, err)
		}
		infos, err := infoOf(b.Client)
		if err != nil {
			return "", fmt.Errorf("backend %s: %w", b.name, err)
		}
		servers, space := b.Servers(), m.name.In([]keyspace.Layout{m.plan.renaming.from, m.plan.renaming.to}[i], m.policy.Spelling())
		for at, p := range servers.Primaries {
			holds := space.Wide() || at == servers.Owner(hashslot.Of(space.Tag()))
			fmt.Fprintln(&text, p.ID, p.Address, infos[at]["run_id"], infos[at]["role"], holds)
			if space.Wide() {
				fmt.Fprintln(&text, p.Ranges)
			}
		}
	}
	records, err := placement.Read(placement.Through(m.plan.target.Client))
	if err != nil {
		return "", err
	}
	return text.String() + records.Moves[m.name].ID, nil
}

func (m *mover) checkShape() error {
	shape, err := m.describe()
	if err == nil && shape != m.shape {
		return errReshaped
	}
	if err != nil {
		return err
	}
	return m.guard.read()
}

// recheck is for a target that fills faster than the plan said. A pause is too short for it.
func (m *mover) recheck(ctx context.Context) error {
	if m.move.State == placement.Paused {
		return nil
	}
	if err := m.checkRoom(ctx, m.plan, m.guard, true); err != nil {
		return err
	}
	m.guard.expect(m.plan.load)
	return nil
}

// pass takes the move from whatever the target has to the switch.
func (m *mover) pass(ctx context.Context) (err error) {
	p := m.plan
	p.source.Close()
	p.target.Close()
	// An error may have hidden the switch, after which the target must be left alone.
	err = m.endPause()
	if err != nil || m.move.State == placement.Moved {
		return err
	}
	if err = m.move.Announce(); err != nil {
		return err
	}
	if m.shape, err = m.describe(); err != nil {
		return err
	}
	m.guardBoth(m.guard, p)
	m.guard.expect(p.load)
	err = m.guard.read()
	if err == nil {
		err = m.fence(p.target)
	}
	if err == nil && p.Keys > manyKeys {
		err = m.close()
		if err == nil {
			err = m.move.Resume()
		}
	}
	if err == nil {
		err = m.openMirror(ctx)
	}
	if err != nil {
		return err
	}
	defer m.mirror.feeds.close()
	m.guard.meanwhile = m.mirror.betweenExchanges
	err = m.mirror.fill()
	if err == nil && m.mirror.growth > m.mirror.compared/tolerance {
		err = m.guard.checkAgain()
	}
	for err == nil && m.move.State != placement.Moved {
		err = m.attempt()
		// The mirror outlives a pause that the gateways have ended, but no failure of a connection.
		if errors.Is(err, placement.ErrBusy) || errors.Is(err, errOverrun) || errors.Is(err, placement.ErrOvertaken) {
			err = cmp.Or(m.endPause(), m.setBack(err))
		}
	}
	return err
}

func (m *mover) openMirror(ctx context.Context) error {
	p := m.plan
	from, err := backendEndpoint("backend "+p.From, p.source.Client, m.guard)
	if err != nil {
		return err
	}
	to, err := backendEndpoint("backend "+p.To, p.target.Client, m.guard)
	if err != nil {
		return err
	}
	m.mirror = newMirror(ctx, p.source.Client, p.target.Client, from, to, m.Report)
	m.mirror.forth = p.renaming
	m.mirror.back = p.renaming.reversed()
	libraries := m.librariesOn(p.renaming.keySet, p.target)
	m.mirror.syncLibraries = func() error {
		wanted, err := libraries.listAt(p.source.Client, p.renaming.from)
		if err != nil {
			return err
		}
		return libraries.sync(wanted)
	}
	m.mirror.feeds, err = openFeeds(ctx, p.source.Client, m.settings.Timeout, p.renaming.starts(p.renaming.from))
	return err
}

// setBack allows the next attempt more time, or gives up.
func (m *mover) setBack(cause error) error {
	why := cause.Error()
	if heaviest := &m.mirror.heaviest; errors.Is(cause, errOverrun) {
		why = fmt.Sprintf("%s changed while the last were copied, and %s must be checked",
			units.Count(m.mirror.changes, "key"), units.Count(len(m.mirror.streams), "stream"))
		if heaviest.size > largestPage {
			m.culprit = fmt.Sprintf("the key %.200q has %s and keeps changing", heaviest.name, units.Bytes(heaviest.size))
		}
	}
	if m.allowed < m.longest {
		m.allowed, m.culprit = min(2*m.allowed, m.longest), ""
		return nil
	}
	m.setbacks++
	if m.setbacks < maxSetbacks {
		return nil
	}
	return fmt.Errorf("%w within %s: %s. Try a quieter time, or a longer --max-pause", errNotQuiet, m.longest, cmp.Or(m.culprit, why))
}

// converge catches up until a round takes so little time that the next fits in a pause.
func (m *mover) converge() error {
	for best, stalls := time.Duration(math.MaxInt64), 0; stalls < 3; {
		m.Report(Progress{CatchingUp, len(m.mirror.dirty)})
		began := time.Now()
		if err := cmp.Or(m.mirror.catchUp(), m.move.Holds()); err != nil {
			return err
		}
		switch took := time.Since(began); {
		case took <= m.allowed/2:
			return nil
		case took < best-best/10:
			best = took
			stalls = 0
		default:
			stalls++
		}
	}
	return errOverrun
}

func (m *mover) close() error {
	err := m.move.Close()
	if errors.Is(err, placement.ErrNoTarget) { // The fault may be the target's.
		return cmp.Or(m.checkShape(), err)
	}
	return err
}

// attempt tries to switch.
func (m *mover) attempt() error {
	for _, step := range []func() error{m.converge, m.checkShape, m.close, m.converge} {
		if err := step(); err != nil {
			return err
		}
	}
	began := time.Now()
	defer func() {
		m.outcome.Pause = max(m.outcome.Pause, time.Since(began))
		m.outcome.Pauses++
	}()
	err := m.move.Pause(m.allowed / 2)
	if err == nil {
		err = m.mirror.finish(began.Add(m.allowed))
	}
	if err == nil {
		err = m.checkShape()
	}
	if err != nil {
		return err
	}
	return m.move.Commit()
}
