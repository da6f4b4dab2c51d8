package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/retry"
)

const (
	// A pass stops to mend the changed keys once it knows of manyChanges. Past maxBacklog, a fresh pass takes less memory.
	manyChanges = 10_000
	maxBacklog  = 1 << 20
	// Once it is told to stop, a follower has lastRounds to find the source still, in up to lastPasses.
	lastRounds = 5
	lastPasses = 3
	// checkShapeEvery is how often the servers are asked whether they are still the same.
	checkShapeEvery = time.Second
	longestBackoff  = 2 * time.Second
)

// A fatalError is one that a fresh pass would not mend.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// A follower is an adoption that keeps up with its source. It writes straight to the backend: see swap.go.
type follower struct {
	*adopter

	records followRecords
	run     uint32
	// stop closes when it is time to catch up and end.
	stop <-chan struct{}
	// opened is called once nothing stands in the way of the first pass.
	opened func()
	// claimed means that the records name this process, and filled that a pass has seen every key.
	claimed, filled bool
	// touched are the namespace's keys that others have changed, and whose receipts do not say so yet.
	touched map[string]struct{}
	// unsettled are the keys that this round has changed, or failed to.
	unsettled Finding
	backoff   time.Duration

	// These last for one pass.
	mirror   *mirror
	writers  map[string]*client.Conn // by address
	appFeeds feeds
	shape    string
}

// followerStem starts the name of each connection on which a follower changes a namespace's keys.
func followerStem(name keyspace.Name) string { return "sublet-follower-" + name.String() + "," }

func (f *follower) writerStem() string { return followerStem(f.name) + strconv.Itoa(f.DB) + "," }

// follow mirrors the source until stop closes, and then catches up.
func (a *adopter) follow(ctx context.Context, stop <-chan struct{}, planned AdoptResult) error {
	f := &follower{
		adopter: a, records: recordsOf(a.name, a.DB, a.to.cluster), run: 1 + rand.Uint32N(math.MaxUint32), stop: stop, touched: map[string]struct{}{},
	}
	f.opened = sync.OnceFunc(func() { a.Planned(planned) })
	for late := 0; ; {
		err := f.pass(ctx)
		if f.stopping() {
			late++
		}
		if err == nil {
			return nil
		}
		if !f.claimed || !transient(err) || errors.As(err, new(fatalError)) || late > lastPasses {
			if f.claimed && !errors.Is(err, errTakenOver) {
				_, _ = f.home.deleteStarting(ctx, f.records.drafts()) // The next run deletes those that this cannot.
			}
			return err
		}
		f.Warn(err)
		f.backoff = min(2*f.backoff+pollEvery, longestBackoff)
		retry.Sleep(ctx, f.backoff)
	}
}

func (f *follower) stopping() bool {
	select {
	case <-f.stop:
		return true
	default:
		return false
	}
}

// pass brings the namespace in step from whatever it has, and keeps it so for as long as both feeds hold.
func (f *follower) pass(ctx context.Context) error {
	defer f.close()
	if err := f.open(ctx); err != nil {
		return err
	}
	f.opened()
	if err := f.fill(); err != nil {
		return err
	}
	f.backoff = 0
	f.InStep()
	for checked := time.Now(); !f.stopping(); {
		began := time.Now()
		if err := f.round(); err != nil {
			return err
		}
		if time.Since(checked) > checkShapeEvery {
			checked = time.Now()
			if err := f.checkShape(); err != nil {
				return err
			}
		}
		// A large key that keeps changing must not have all of the servers' time.
		retry.Sleep(ctx, min(max(time.Since(began)/4, pollEvery), time.Second))
	}
	return f.finish()
}

func (f *follower) open(ctx context.Context) (err error) {
	f.writers = map[string]*client.Conn{}
	if f.claimed {
		f.source.Close()
		f.home.Close()
	}
	if f.shape, err = f.describe(); err != nil {
		return err
	}
	f.watchServers()
	if err := cmp.Or(f.guard.read(), f.checkUnmoved()); err != nil {
		return err
	}
	if f.from, err = backendEndpoint("the source", f.source, f.guard); err != nil {
		return err
	}
	if f.to, err = backendEndpoint("backend "+f.home.name, f.home.Client, f.guard); err != nil {
		return err
	}
	f.mirror = newMirror(ctx, f.source, f.home.Client, f.from, f.to, f.Report)
	f.mirror.forth = intoNamespace{f.adopter}
	f.mirror.back = outOfNamespace{f.adopter}
	f.mirror.mend = f.mend
	var prefixes []string
	if f.Prefix != "" {
		prefixes = []string{f.Prefix}
	}
	if f.mirror.feeds, err = openFeeds(ctx, f.source, f.settings.Timeout, prefixes); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if err := f.openWriters(ctx); err != nil {
		return fmt.Errorf("backend %s: %w", f.home.name, err)
	}
	if err := f.claim(); err != nil {
		return err
	}
	_, err = f.home.deleteStarting(ctx, f.records.drafts())
	return err
}

func (f *follower) close() {
	for _, feed := range f.appFeeds { // What it has heard holds, even if it has ended.
		for stored := range client.Keys(feed.Take(nil)) {
			f.touch(string(stored))
		}
	}
	f.appFeeds.close()
	f.appFeeds = nil
	for _, writer := range f.writers {
		writer.Close()
	}
	if f.mirror != nil {
		f.mirror.feeds.close()
		f.mirror = nil
	}
}

// watchServers has the guard watch the primaries of the moment, all of the backend's as ones that get keys.
func (f *follower) watchServers() {
	f.guard.servers = slices.DeleteFunc(f.guard.servers, func(g *serverMemory) bool { return g.client.Servers().Find(g.address) < 0 })
	for _, p := range f.source.Servers().Primaries {
		f.guard.add("the source", f.source, p.Address)
	}
	for _, address := range f.home.primariesOf(f.space()) {
		f.guard.add("backend "+f.home.name, f.home.Client, address).target = true
	}
}

// describe returns a text that changes with whatever may change keys, and yet leave the feeds silent.
func (f *follower) describe() (string, error) {
	var text strings.Builder
	for _, c := range []*client.Client{f.source, f.home.Client} {
		if err := c.Refresh(); err != nil {
			return "", err
		}
		for _, p := range c.Servers().Primaries {
			info, err := c.InfoAt(p.Address)
			if err != nil {
				return "", err
			}
			calls, err := c.InfoAt(p.Address, "commandstats")
			if err != nil {
				return "", err
			}
			fmt.Fprintln(&text, p.ID, p.Address, p.Ranges, info["run_id"], info["role"], calls.Part("cmdstat_swapdb", "calls"))
		}
	}
	return text.String(), nil
}

func (f *follower) checkShape() error {
	for _, writer := range f.writers { // The feed of the app's writes falls silent without it.
		if _, err := writer.Call("PING"); err != nil {
			return fmt.Errorf("backend %s: %w", f.home.name, err)
		}
	}
	shape, err := f.describe()
	if err != nil {
		return err
	}
	if shape != f.shape {
		return errors.New("a server has restarted, changed its role or its slots, or swapped databases")
	}
	return cmp.Or(f.guard.read(), f.checkUnmoved())
}

// fill goes over both sides. Deletes come first, since they make room.
func (f *follower) fill() error {
	keepUp := func() error {
		if len(f.mirror.dirty) < manyChanges {
			return f.mirror.betweenExchanges()
		}
		return f.round()
	}
	if _, err := f.mirror.sweep(keepUp); err != nil {
		return err
	}
	if err := f.mirror.flush(); err != nil {
		return err
	}
	err := f.mirror.walk(Copying, func(items []*keyInfo) error {
		if err := f.mend(items); err != nil {
			return err
		}
		return keepUp()
	})
	if err != nil {
		return err
	}
	f.filled = true
	if err := f.round(); err != nil {
		return err
	}
	return f.checkShape()
}

// round mends all that has changed before the call.
func (f *follower) round() error {
	f.unsettled = Finding{}
	if err := f.noteAppWrites(); err != nil {
		return err
	}
	return f.mirror.catchUp()
}

func (f *follower) checkBacklog() error {
	if len(f.mirror.dirty) > maxBacklog {
		return client.ErrOverflow
	}
	return nil
}

// finish catches up until the source is still. If it never is, the keys that changed last are the evidence.
func (f *follower) finish() error {
	for range lastRounds {
		if err := f.round(); err != nil {
			return err
		}
		if f.unsettled.Count == 0 {
			break
		}
		time.Sleep(pollEvery)
	}
	f.result.Changed = f.unsettled
	return f.checkShape()
}

// intoNamespace is the mapping from the source's names to stored ones.
type intoNamespace struct{ *adopter }

func (m intoNamespace) pattern() string { return glob.Escape(m.Prefix) + "*" }

func (m intoNamespace) rename(name string) (string, bool) {
	key, ok := strings.CutPrefix(name, m.Prefix)
	if !ok || m.skips(name) || m.excludes(name) {
		return "", false
	}
	return m.storedOn(m.home, key), true
}

// outOfNamespace is the reverse.
type outOfNamespace struct{ *adopter }

func (m outOfNamespace) pattern() string { return m.keySet().pattern() }

func (m outOfNamespace) rename(stored string) (string, bool) {
	db, key, ok := m.space().Locate([]byte(stored))
	if !ok || db != m.DB {
		return "", false
	}
	name := m.Prefix + string(key)
	_, ok = intoNamespace(m).rename(name)
	return name, ok
}
