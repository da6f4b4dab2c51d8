package migrate

import (
	"context"
	"fmt"

	"github.com/sublet/sublet/internal/glob"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/space"
	"github.com/sublet/sublet/internal/units"
)

// A room is the memory that an adoption asks of limits and of backends.
type room struct {
	*adopter

	coming map[string]int64 // by tenant, or "" for the app's own
	loads  map[string]*load // by backend
	fault  error
}

func (a *adopter) newRoom() *room {
	return &room{adopter: a, coming: map[string]int64{}, loads: map[string]*load{}}
}

func (r *room) add(it *item) {
	owner := r.ownerOf(it.twin)
	b, err := r.backend(r.homeOf(owner))
	if err != nil {
		r.fault = err
		return
	}
	if r.loads[b.name] == nil {
		r.loads[b.name] = newLoad(b)
	}
	stored := r.name.In(r.policy.Layout(b.Servers().Cluster)).Prefix(r.DB).Join(it.twin)
	size := it.size + int64(len(stored)-len(it.name))
	r.coming[owner.Tenant] += size
	r.loads[b.name].add(stored, size)
}

func (r *room) check(ctx context.Context) error {
	if r.fault != nil {
		return r.fault
	}
	for _, l := range r.loads {
		if err := l.check(); err != nil {
			return err
		}
	}
	limits := r.policy.Limits()
	if len(r.coming) == 0 || !limits.BoundsMemory() {
		return nil
	}
	pattern := "*"
	if r.name.Tenant != "" && limits.Pool() == 0 {
		pattern = glob.Escape(keyspace.TenantMark+r.name.Tenant+":") + "*"
	}
	used, err := r.usage(ctx, pattern)
	if err != nil {
		return fmt.Errorf("measure what %s holds: %w", r.name.AppName(), err)
	}
	var allUsed, allComing int64
	for _, size := range used {
		allUsed += size
	}
	for tenant, size := range r.coming {
		if err := fits(r.tenant(tenant), used[tenant], size, limits.Of(tenant).Memory); err != nil {
			return err
		}
		allComing += size
	}
	return fits(r.name.AppName(), allUsed, allComing, limits.Pool())
}

func fits(name keyspace.Name, used, coming, most int64) error {
	if most > 0 && used+coming > most {
		return fmt.Errorf("%s holds %s and would gain %s, which is past its memory limit of %s: raise that, or adopt less",
			name, units.Bytes(used), units.Bytes(coming), units.Bytes(most))
	}
	return nil
}

// usage measures the app's keys that match a pattern, by tenant.
func (r *room) usage(ctx context.Context, pattern string) (map[string]int64, error) {
	console, err := r.Open(ctx, r.name.AppName())
	if err != nil {
		return nil, err
	}
	defer console.Close()
	used := map[string]int64{}
	return used, space.Walk(console, pattern, func(keys []space.Key) error {
		var b space.Batch
		for _, key := range keys {
			b.Add(key.DB, func(frame []byte) { used[r.tenantOf(key.Name)] += int64(resp.Decode(frame).Int()) }, "MEMORY", "USAGE", key.Name)
		}
		return b.Run(console)
	})
}
