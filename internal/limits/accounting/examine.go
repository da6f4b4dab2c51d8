package accounting

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// An UnfitError says that a backend cannot keep a promise of the configuration.
type UnfitError struct{ Reason string }

func (e *UnfitError) Error() string { return e.Reason }

// errTooFull is for the servers that take no subscriber while they are over their maxmemory.
var errTooFull = errors.New("the backend is over its maxmemory, and refuses SUBSCRIBE until it is not: delete some keys, or raise maxmemory")

// A server is what a backend can do for limits. A fault names what it refuses.
type server struct {
	info                                map[string]string
	memory                              share.Info
	snapshots                           bool
	leaseFault, ledgerFault, clockFault string
}

func examine(conn *client.Conn, tag string) (*server, error) {
	info, err := conn.Info()
	if err != nil {
		return nil, err
	}
	s := &server{info: info}
	if s.info["loading"] == "1" {
		return nil, errors.New("it is loading its data")
	}
	s.memory = share.ReadInfo(s.info)
	absent := keyspace.Record("quota", "1", "probe") + tag
	for _, probe := range []struct {
		fault   *string
		needs   string
		command []string
	}{
		{&s.leaseFault, "EVAL with writes, and PUBSUB", []string{"EVAL", "#!lua flags=allow-oom\nredis.call('pubsub', 'numsub') redis.call('time') return redis.call('unlink', KEYS[1])", "1", absent}},
		{&s.leaseFault, "PUBLISH", []string{"PUBLISH", absent, ""}},
		{&s.ledgerFault, "MEMORY USAGE", []string{"MEMORY", "USAGE", absent}},
		{&s.ledgerFault, "PTTL", []string{"PTTL", absent}},
		{&s.ledgerFault, "TYPE", []string{"TYPE", absent}},
		{&s.ledgerFault, "SCAN", []string{"SCAN", "0", "COUNT", "1", "MATCH", absent}},
		{&s.ledgerFault, "CLIENT TRACKING", []string{"CLIENT", "TRACKING", "OFF"}},
		{&s.ledgerFault, "CLIENT ID", []string{"CLIENT", "ID"}},
		{&s.clockFault, "OBJECT", []string{"OBJECT", "IDLETIME", absent}},
		// These are last, since a subscriber may run nothing else. No other gateway's probe publishes on this channel.
		{&s.leaseFault, "SUBSCRIBE", []string{"SUBSCRIBE", absent + ":" + rand.Text()}},
		{&s.leaseFault, "UNSUBSCRIBE", []string{"UNSUBSCRIBE"}},
	} {
		reply, err := conn.Do(probe.command...)
		if err != nil || strings.HasPrefix(reply.Text, "BUSY ") || strings.HasPrefix(reply.Text, "CLUSTERDOWN ") || redirected(reply.Text) {
			return nil, errors.Join(err, errors.New("it does not answer"))
		}
		if strings.HasPrefix(reply.Text, "OOM ") {
			return nil, errTooFull
		}
		if reply.IsError() && *probe.fault == "" {
			*probe.fault = "the backend refuses " + probe.needs
		}
	}
	save, err := conn.Do("CONFIG", "GET", "save")
	s.snapshots = save.Field("save").Text != ""
	return s, err
}

// lacks returns an UnfitError for each promise that the server cannot keep.
func (s *server) lacks(apps map[string]admission.App) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(apps)) {
		app := apps[name]
		add := func(when bool, format string, args ...any) {
			if when {
				errs = append(errs, &UnfitError{name + " " + fmt.Sprintf(format, args...)})
			}
		}
		const fix = ": allow that for the gateway's user, or use another backend, or remove the limit"
		fault := cmp.Or(s.leaseFault, s.ledgerFault)
		add(fault != "" && app.BoundsMemory(), "has a memory limit, but %s"+fix, fault)
		add(s.clockFault != "" && app.Any(func(l settings.Limits) bool { return l.Memory > 0 && l.Eviction != settings.NoEviction }),
			"evicts its coldest keys, but %s"+fix, s.clockFault)
		add(s.leaseFault != "" && app.Any(func(l settings.Limits) bool { return l.Ops > 0 }), "has a limit on ops, which gateways share, but %s"+fix, s.leaseFault)
		add(app.Needs.Persistence && s.info["aof_enabled"] != "1" && !s.snapshots,
			"needs persistence, but the backend shows neither an append-only file nor snapshots: set `appendonly yes` there")
		add(client.Older(s.info, app.Needs.Version),
			"needs version %s, but the backend is %s: upgrade it, or use another", app.Needs.Version, s.info["redis_version"])
	}
	return errors.Join(errs...)
}

// exposure says why the server's memory cannot be shared out, or "" if it can, or has no bound.
func (s *server) exposure() string {
	fault := cmp.Or(s.leaseFault, s.ledgerFault)
	switch {
	case s.info["maxmemory"] == "":
		return "the backend does not say how much memory it has: give each app a `limits.memory`"
	case fault != "" && s.memory.MaxMemory > 0:
		return fault + ": allow that for the gateway's user"
	}
	return ""
}

func (s *server) warn(logger *slog.Logger, apps map[string]admission.App, unfit error) {
	if unfit != nil {
		logger.Error("the backend cannot keep a configured promise", "error", unfit)
	}
	if s.memory.MaxMemory == 0 {
		return
	}
	for name, app := range apps {
		guarded := app.Any(func(l settings.Limits) bool { return l.Eviction == settings.NoEviction || len(l.Keep) > 0 })
		if policy := s.info["maxmemory_policy"]; guarded && policy != string(settings.NoEviction) {
			logger.Warn("the backend itself may evict protected keys if it is filled other than through a gateway; set its maxmemory-policy to noeviction",
				"app", name, "policy", policy)
		}
	}
}

// Check returns what a backend cannot do that the apps' limits and needs
// require. A backend that cannot be reached is checked when it can, by Run.
func Check(ctx context.Context, endpoint client.Endpoint, limits map[string]settings.AppLimits) error {
	apps := map[string]admission.App{}
	for name, app := range limits {
		apps[name] = admission.App{AppLimits: app}
	}
	if (&server{leaseFault: "?", clockFault: "?"}).lacks(apps) == nil {
		return nil // Nothing is promised.
	}
	const patience = 3 * time.Second
	servers, err := endpoint.Discover(ctx, patience, nil)
	if err != nil {
		return nil
	}
	conn, err := endpoint.At(servers.Primaries[servers.Owner(0)].Address).Open(ctx, patience)
	if err != nil {
		return nil
	}
	defer conn.Close()
	tag := ""
	if servers.Cluster {
		tag = ":" + hashslot.Tag(0)
	}
	if s, err := examine(conn, tag); err == nil {
		return s.lacks(apps)
	}
	return nil
}
