// Package purge empties a namespace, or the part of it that matches a pattern. It
// looks first, so that an operator can see what will go. It knows no stored names.
package purge

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Job is one purge. Call Plan, Run and PurgeCopies, in that order.
type Job struct {
	Open   operator.Opener
	Copies operator.Copies
	Conn   *client.Conn // to Name
	Name   keyspace.Name
	Policy *settings.Policy
	// Pattern chooses the keys, unless Whole is set. That takes them all, and the
	// stored scripts, functions and dead letters too.
	Pattern string
	Whole   bool
	// DropLetters removes a tenant's dead letters and waiting events, which lie among its app's keys. It gets a connection to the app.
	DropLetters func(app *client.Conn) error

	tenants map[string]bool
}

// spansTenants reports whether some of the namespace's keys belong to tenants.
func (j *Job) spansTenants() bool { return j.Name.Tenant == "" && j.Policy.Tenanted() }

// owner returns the tenant of one of an app's keys, and the key as that tenant sees it.
func (j *Job) owner(key string) (tenant, rest string) {
	if name, own, ok := j.Policy.Spelling().Cut([]byte(key)); ok && j.spansTenants() {
		return string(name), key[len(key)-len(own):]
	}
	return "", key
}

// mayReach reports whether the pattern could match a key of a tenant.
func (j *Job) mayReach(tenant string) bool {
	literal, _ := glob.Literal([]byte(j.Pattern))
	start := string(literal)
	stem := j.Policy.Spelling().Join(tenant, "")
	return strings.HasPrefix(start, stem) || strings.HasPrefix(stem, start)
}

// Run deletes, and returns how many keys there were. progress gets that number as
// it grows. After an error, the purge can be made again.
func (j *Job) Run(ctx context.Context, progress func(deleted int)) (deleted int, err error) {
	if j.spansTenants() {
		if err := operator.Tenants(j.Conn, j.note); err != nil {
			return 0, err
		}
	}
	// This comes before the pass, so that no load that began earlier can land behind it.
	var batch operator.Batch
	j.cancelLoads(&batch, "")
	for some := range slices.Chunk(slices.Sorted(maps.Keys(j.tenants)), client.KeysPerCommand) {
		for _, tenant := range some {
			j.cancelLoads(&batch, tenant)
		}
		if err := batch.Run(j.Conn); err != nil {
			return 0, err
		}
	}
	if err := batch.Run(j.Conn); err != nil {
		return 0, err
	}
	err = operator.Walk(j.Conn, j.Pattern, func(keys []operator.Key) error {
		err := j.unlink(keys, &deleted)
		progress(deleted)
		return err
	})
	if err != nil || !j.Whole {
		return deleted, err
	}
	if err := j.dropAllCode(ctx); err != nil {
		return deleted, err
	}
	return deleted, j.dropLetters(ctx)
}

func (j *Job) dropLetters(ctx context.Context) error {
	if j.Name.Tenant == "" {
		return nil
	}
	app, err := j.Open(ctx, j.Name.AppName())
	if err != nil {
		return err
	}
	defer app.Close()
	return j.DropLetters(app)
}

// PurgeCopies does the same to what moves have left of the namespace. It comes after Run,
// so that a move which begins later has nothing to bring them.
func (j *Job) PurgeCopies(ctx context.Context) (deleted []operator.Tally, err error) {
	err = j.Copies(ctx, j.Name, operator.Tallied(&deleted, func(c operator.Copy) (n int, err error) {
		err = c.Walk(j.Pattern, func(keys []operator.Key) error {
			return c.Each(keys, func(_ operator.Key, frame []byte) { n += int(resp.Integer(frame)) }, "UNLINK")
		})
		if err != nil || !j.Whole {
			return n, err
		}
		return n, c.DropCode()
	}))
	return deleted, err
}

func (j *Job) cancelLoads(batch *operator.Batch, tenant string) {
	if len(j.Policy.Shield()) > 0 {
		batch.CancelLoads(tenant)
	}
}

// unlink gives each command the keys of one tenant, which lie together on any backend.
func (j *Job) unlink(keys []operator.Key, deleted *int) error {
	var batch operator.Batch
	byTenant := map[string][]operator.Key{}
	for _, key := range keys {
		tenant, _ := j.owner(key.Name)
		if tenant != "" && !j.tenants[tenant] { // It has come since the plan.
			j.tenants[tenant] = true
			j.cancelLoads(&batch, tenant)
		}
		byTenant[tenant] = append(byTenant[tenant], key)
	}
	for _, keys := range byTenant {
		batch.UnlinkKeys(deleted, keys)
	}
	return batch.Run(j.Conn)
}

// dropAllCode removes the scripts and functions of the namespace, and those that
// its tenants stored under their own logins.
func (j *Job) dropAllCode(ctx context.Context) error {
	if err := dropCode(j.Conn); err != nil {
		return err
	}
	for tenant := range j.tenants {
		name := j.Name
		name.Tenant = tenant
		c, err := j.Open(ctx, name)
		if err == nil {
			err = dropCode(c)
			c.Close()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func dropCode(c *client.Conn) error {
	for _, kind := range []string{"SCRIPT", "FUNCTION"} {
		// Where the command is blocked, no client can have stored anything with it.
		if _, err := c.Call(kind, "FLUSH"); err != nil && !client.IsBlocked(err) {
			return err
		}
	}
	return nil
}
