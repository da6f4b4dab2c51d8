package tenants

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
)

// MaxTenants is how many of an app's tenants may have settings.
const MaxTenants = 1_000_000

// ErrTooMany is the error for one more than MaxTenants.
var ErrTooMany = errors.New("a million of the app's tenants have settings, which is the most; give the usual limits in tenants.limits")

// A Host is the gateway that a Store works for.
type Host interface {
	// Holders returns the backends that an app or any of its tenants lives on, or is moving to. The app's own is first.
	Holders(app keyspace.Name) []*upstream.Backend
	// Reassign returns when the gateway acts on a change of an app's assignments.
	Reassign(app keyspace.Name, change settings.Reassignment)
}

// A Mode is how much a Store does.
type Mode int

// The modes. A command leaves the disk to the gateways, which may run as another user.
const (
	Keep      Mode = iota // it reads, saves and puts back all records
	OnlyRead              // it reads all, and writes only what Set is given
	OnlyWrite             // it knows only the tenants that Set is given
)

// Options are fixed for a store's life.
type Options struct {
	Host Host
	Mode Mode
	// Dirs are all read. The first that can be written gets the changes.
	Dirs   []string
	Logger *slog.Logger
}

// A Store has the assignments of all apps. It is safe for concurrent use.
type Store struct {
	options Options
	life    context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	mu      sync.Mutex
	apps    map[keyspace.Name]*app // every one that it has had
	current []*app
	pollers map[*upstream.Backend]*poller
}

// New returns a store that has no backends until Follow.
func New(options Options) *Store {
	s := &Store{options: options, apps: map[keyspace.Name]*app{}, pollers: map[*upstream.Backend]*poller{}}
	s.life, s.cancel = context.WithCancel(context.Background())
	return s
}

// Assignments returns those of an app. The first call reads them from disk.
func (s *Store) Assignments(name keyspace.Name) *settings.Assignments { return s.app(name).assigned }

func (s *Store) app(name keyspace.Name) *app {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.apps[name] == nil {
		s.apps[name] = s.newApp(name)
	}
	return s.apps[name]
}

func (s *Store) inForce() []*app {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.current)
}

// Follow names the apps with tenants, and all backends.
func (s *Store) Follow(names []keyspace.Name, backends []*upstream.Backend) {
	var apps []*app
	for _, name := range names {
		apps = append(apps, s.app(name))
	}
	if apps == nil {
		backends = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = apps
	for backend, p := range s.pollers {
		if !slices.Contains(backends, backend) {
			p.stop()
			delete(s.pollers, backend)
		}
	}
	for _, backend := range backends {
		if s.pollers[backend] != nil {
			continue
		}
		ctx, stop := context.WithCancel(s.life)
		p := &poller{
			store: s, life: ctx, stop: stop, rounds: make(chan chan struct{}), copies: map[*app]*followed{},
			reader: link{backend: backend}, writer: link{backend: backend},
		}
		s.pollers[backend] = p
		if s.options.Mode != OnlyWrite {
			s.tasks.Go(func() { p.run(ctx) })
		}
	}
}

func (s *Store) poller(backend *upstream.Backend) *poller {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pollers[backend]
}

// Await returns once what a backend has now is in force, or cannot be read.
func (s *Store) Await(ctx context.Context, backend *upstream.Backend) {
	p, done := s.poller(backend), make(chan struct{})
	if p == nil || s.options.Mode == OnlyWrite {
		return
	}
	select {
	case p.rounds <- done:
	case <-ctx.Done():
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// Close stops the store.
func (s *Store) Close() {
	s.cancel()
	s.tasks.Wait()
	for _, a := range s.inForce() {
		_ = a.save() // It is logged.
	}
}

// Set stores a change on the app's own backend, and puts it in force in this process.
func (s *Store) Set(name keyspace.Name, change Change) error {
	a := s.app(name.AppName())
	a.mu.Lock()
	_, known := a.records[name.Tenant]
	full := !known && len(a.records) >= MaxTenants
	a.mu.Unlock()
	if full && (change.Suspended == nil || !*change.Suspended) {
		return ErrTooMany
	}
	return s.store(a, name.Tenant, func(r record) record { return r.with(change) })
}

// PutBack stores what this process knows of a tenant again, if the backend has lost it.
func (s *Store) PutBack(name keyspace.Name) error {
	return s.store(s.app(name.AppName()), name.Tenant, func(r record) record { return r })
}

// store replaces a tenant's record with what next makes of the latest one.
func (s *Store) store(a *app, tenant string, next func(record) record) error {
	var p *poller
	if holders := s.options.Host.Holders(a.name); len(holders) > 0 {
		p = s.poller(holders[0])
	}
	if p == nil {
		return errors.New("the configuration is changing; try again")
	}
	var found *reading
	p.writing.Lock()
	err := p.writer.use(p.life, func(conn *client.Conn) error {
		texts, _, err := readFields(conn.Call, Key(a.name), recordStem, []string{tenant})
		for err == nil {
			wanted := swap{tenant: tenant, old: texts[0], next: next(readRecord(texts[0]).merge(a.shareable(tenant))).text()}
			found, err = write(conn.Call, Key(a.name), []swap{wanted})
			if err != nil || found.texts[tenant] == wanted.next {
				break
			}
			texts[0] = found.texts[tenant]
		}
		return err
	})
	p.writing.Unlock()
	if err != nil {
		return fmt.Errorf("the backend %s did not confirm the change; try again: %w", p.writer.backend.Name(), err)
	}
	a.learn(found.texts, nil, false)
	return nil
}

// Save returns once all that is known of an app is on this gateway's disk, or says why not.
func (s *Store) Save(app keyspace.Name) error { return s.app(app).save() }

// List returns, in order, up to most of an app's tenants that have a record and sort after an id.
func (s *Store) List(app keyspace.Name, after string, most int) []string {
	a := s.app(app)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sorted == nil {
		a.sorted = slices.Sorted(maps.Keys(a.records))
	}
	first, found := slices.BinarySearch(a.sorted, after)
	if found {
		first++
	}
	return slices.Clone(a.sorted[first:min(first+most, len(a.sorted))])
}
