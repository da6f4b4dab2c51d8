package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/tenancy"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

func (s *server) reload(ctx context.Context) error {
	if err := s.tryReload(ctx); err != nil {
		return s.reloadFailed(ctx, err)
	}
	s.record(ctx, audit.Entry{Action: "reload"}, nil)
	s.reports.NoteReload(nil)
	s.Logger.Info("configuration reloaded", "apps", len(s.cfg.Apps))
	return nil
}

// reloadFailed reports err, and returns it. Any goroutine may call it.
func (s *server) reloadFailed(ctx context.Context, err error) error {
	s.record(ctx, audit.Entry{Action: "reload"}, err)
	s.reports.NoteReload(err)
	s.Logger.Error("reload failed; the old configuration stays in force", "error", err)
	return err
}

// tryReload does everything that can fail before it changes anything. The backends' records
// are the last of those steps, so that only their own failure has to take them back.
func (s *server) tryReload(ctx context.Context) error {
	cfg, err := s.load()
	if err != nil {
		return err
	}
	if err := needsRestart(s.cfg, cfg); err != nil {
		return err
	}
	if cfg.Audit != s.cfg.Audit { // A file that fails already must not block an urgent change.
		if err := audit.Prepare(cfg.Audit.File); err != nil {
			return err
		}
	}
	if err := tenancy.CheckReload(s.cfg, cfg); err != nil {
		return err
	}
	s.assignTenants(cfg)
	if err := s.checkSharers(cfg); err != nil {
		return err
	}
	found, missed := inspect(ctx, cfg, s.backends(cfg), silentPatience)
	defer found.close()
	if ctx.Err() != nil {
		return errors.New("it is stopping")
	}
	if err := errors.Join(s.newMismatches(ctx, cfg, missed), s.newFaults(ctx, found)); err != nil {
		return err
	}
	bound, err := s.bind(cfg)
	if err != nil {
		return err
	}
	if err := found.recordLayouts(); err != nil {
		bound.close()
		return err
	}
	s.apply(ctx, cfg, bound, found)
	return nil
}

// newMismatches returns the backends that answer, and that the new config could not connect to. The
// open connections would hide that for a while. One that the config in force has too blocks no other change.
func (s *server) newMismatches(ctx context.Context, cfg *config.Config, missed map[string]error) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(missed)) {
		if s.isNewMismatch(ctx, name, s.backends(cfg)[name], missed[name]) {
			errs = append(errs, fmt.Errorf("backend %s: %w", name, missed[name]))
		}
	}
	return errors.Join(errs...)
}

func (s *server) isNewMismatch(ctx context.Context, name string, next client.Endpoint, failure error) bool {
	before := s.backends(s.cfg)[name]
	tryBefore := func() error {
		_, err := before.Discover(ctx, silentPatience, nil)
		return err
	}
	switch {
	case !errors.As(failure, new(*client.MismatchError)):
		// A server that disagrees about TLS only hangs up or is silent, so it must answer the old way.
		return before.Address == next.Address && (before.TLS == nil) != (next.TLS == nil) && tryBefore() == nil
	case before.Address != next.Address, before.Username != next.Username, before.Password != next.Password:
		return true
	}
	return !errors.As(tryBefore(), new(*client.MismatchError))
}

// newFaults returns the faults for which a reload is refused. One that the config in force has
// too must not block an urgent change. An unmet need does: the same edit can take it out.
func (s *server) newFaults(ctx context.Context, found inspection) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(found)) {
		c := found[name]
		if len(c.faults) == 0 {
			continue
		}
		var standing []fault
		if before, kept := s.backends(s.cfg)[name]; kept && before.Address == c.endpoint.Address && before.Username == c.endpoint.Username {
			standing = c.standingFaults(ctx, s.cfg, residents(s.gateway.Homes(), name))
		}
		for _, f := range c.faults {
			if !slices.ContainsFunc(standing, f.same) {
				errs = append(errs, f)
			}
		}
	}
	return errors.Join(errs...)
}

// apply cannot fail.
func (s *server) apply(ctx context.Context, cfg *config.Config, bound *boundSockets, found inspection) {
	s.monitor.stop()
	if cfg.Audit != s.cfg.Audit { // Or else the old place would not show who ended its lines.
		s.record(ctx, audit.Entry{Action: "reload", Detail: "audit.file changes"}, nil)
		s.audit.SetFile(cfg.Audit.File)
	}
	s.identity.Store(s.identify(cfg))
	for name, c := range found {
		if len(c.changes) > 0 {
			s.gateway.ReadRecords(ctx, name)
		}
	}
	// Apply drops the clients whom a listener no longer logs in, so old listeners
	// change before it. New listeners may name new apps, so they open after it.
	s.updateListeners(cfg)
	s.applyToGateway(cfg)
	s.followTenants(cfg)
	s.awaitNewTenants(ctx, cfg)
	s.applyToReports(ctx, cfg, 0)
	s.monitor = s.startMonitor(cfg, s.monitor.after(found))
	s.worker.Apply(cfg.Invalidation())
	s.openListeners(cfg, bound.clients)
	s.switchAdmin(cfg, bound.admin)
	s.cfg = cfg
}

func needsRestart(old, next *config.Config) error {
	switch {
	case old.Loops != next.Loops:
		return errors.New("changing `loops` needs a restart")
	case old.StateDir != next.StateDir:
		return errors.New("changing `state_dir` needs a restart")
	case (old.Private == nil) != (next.Private == nil):
		return errors.New("changing between the private Redis and `backends` needs a restart")
	case old.Private != nil && *old.Private != *next.Private:
		return errors.New("changing `private` needs a restart")
	}
	return nil
}
