package migrate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// restoreDraft is in the name under which a restore builds a key.
const restoreDraft = keyspace.LibraryContext + ":restoring:"

// isDraft reports whether a name in a namespace is a draft's. That keeps what looks like a tenant's stem
// in its key's name, so under an app, one that was built for a tenant may have two.
func isDraft(spelling keyspace.Spelling, name string) bool {
	_, rest, _ := spelling.Cut([]byte(name))
	_, rest, _ = spelling.Cut(rest)
	return bytes.HasPrefix(rest, []byte(restoreDraft))
}

// A caller runs one command where an owner's scripts and functions are.
type caller func(command ...string) error

// A destination is where a restore writes: a namespace, or a plain server.
type destination interface {
	// nameOf returns what a key is called there.
	nameOf(origin Origin, k *savedKey) (string, error)
	// tenantOf returns who gets the code of one of the backup's tenants, or "" for the destination itself.
	tenantOf(tenant string) (string, error)
	// place returns where a key is stored, and under which name.
	place(db int, name string) (*backend, string, error)
	// draftOf returns a name that lies with a key, and so can be renamed to it.
	draftOf(db int, name string) string
	// shields reports whether a SET of a key may be taken for a stale fill, and dropped.
	shields(name string) bool
	// walk gives visit the keys that are there, in these databases at least. Each targetKey is a name as nameOf gives it.
	walk(dbs []int, visit func(db int, it *keyInfo) error) error
	// code gives visit the libraries that are there, and "" for a tenant that has scripts. It follows walk.
	code(visit func(tenant, library string) error) error
	withCode(tenant string, use func(caller) error) error
}

// A namespaceDestination writes through a gateway, as an operator, so nothing that a backup holds can name a key outside it.
type namespaceDestination struct {
	*Namespace

	open  func(keyspace.Name) (*client.Conn, error)
	parts []*holding
	guard *memoryGuard
}

func (r *Restore) connectNamespace(ctx context.Context) (err error) {
	d := &namespaceDestination{Namespace: r.Namespace, guard: r.guard}
	d.open = func(name keyspace.Name) (*client.Conn, error) { return r.Open(ctx, name) }
	if d.parts, err = r.holdings(r.guard); err != nil {
		return err
	}
	if err := r.guard.begin(workingRoom); err != nil {
		return err
	}
	conn, err := d.open(r.name)
	if err != nil {
		return err
	}
	r.dest = d
	r.to, err = operatorEndpoint(r.name.String(), conn, r.guard)
	return err
}

// spelled returns a key's name as the login that was saved saw it.
func (o Origin) spelled(k *savedKey) string {
	if k.tenant == "" {
		return k.name
	}
	return o.spelling.Join(k.tenant, k.name)
}

func (d *namespaceDestination) nameOf(origin Origin, k *savedKey) (string, error) {
	tenant, err := d.tenantOf(k.tenant)
	switch {
	case err != nil:
		return "", err
	case tenant != "":
		return d.policy.Spelling().Join(tenant, k.name), nil
	}
	// Only an app without tenants may hold keys that were always meant to be its tenants'.
	if d.spansTenants() && origin.spelling != nil {
		if other := d.Namespace.tenantOf(k.name); other != "" {
			return "", unfit(&k.keyInfo, "it would become a key of the tenant %s, which it was not", other)
		}
	}
	// An app's own backup comes back whole, even if the app has got tenants since.
	if d.spansTenants() && origin.spelling == nil && origin.Login != d.name {
		rules := d.policy.Rules(d.name)
		if tenant, err := rules.Tenant([]byte(k.name)); err != nil && tenant == nil && !rules.Exempts([]byte(k.name)) {
			return "", unfit(&k.keyInfo, "no login could reach it, since %v. For one tenant's keys, name %s.TENANT", err, d.name)
		}
	}
	return origin.spelled(k), nil
}

func (d *namespaceDestination) tenantOf(tenant string) (string, error) {
	switch {
	case tenant == "":
		return "", nil
	case d.name.Tenant != "":
		return "", errors.New("this is all of an app with its tenants, which cannot go into one tenant: restore it into a scratch app, and `sublet copy` the tenant from there")
	case !d.policy.Tenanted():
		return "", nil
	}
	if err := d.policy.Spelling().Check(tenant); err != nil {
		return "", &UnfitError{"the tenant " + tenant, err.Error()}
	}
	return tenant, nil
}

func (d *namespaceDestination) place(db int, name string) (*backend, string, error) {
	h := d.parts[0]
	if !h.alone {
		owner := d.ownerOf(name)
		at := slices.IndexFunc(d.parts, func(h *holding) bool { return h.has(owner) })
		if at < 0 {
			return nil, "", fmt.Errorf("%s has moved meanwhile: try again", owner)
		}
		h = d.parts[at]
	}
	return h.backend, h.space.Prefix(db).Join(name), nil
}

func (d *namespaceDestination) draftOf(db int, name string) string {
	_, rest, _ := d.policy.Spelling().Cut([]byte(name))
	slot := hashslot.Of(d.policy.Space(d.name, false).Prefix(db).Join(name))
	return name[:len(name)-len(rest)] + restoreDraft + hashslot.Tag(slot) + d.token
}

func (d *namespaceDestination) shields(name string) bool {
	rules := d.policy.Shield()
	if len(rules) == 0 {
		return false
	}
	_, rest, _ := d.policy.Spelling().Cut([]byte(name))
	return shield.Find(rules, rest) != nil || shield.Find(rules, []byte(name)) != nil
}

func (d *namespaceDestination) walk(_ []int, visit func(db int, it *keyInfo) error) error {
	for _, h := range d.parts {
		at, err := backendEndpoint("backend "+h.name, h.Client, d.guard)
		if err != nil {
			return err
		}
		err = h.walk(d.guard, func(pairs []pair) error { return at.visitKeys(pairs, h.locate, visit) })
		if err != nil {
			return err
		}
	}
	return nil
}

// visitKeys gives visit those of some keys that exist.
func (s *endpoint) visitKeys(pairs []pair, locate func(stored string) (int, string), visit func(db int, it *keyInfo) error) error {
	items, err := s.inspect(pairs)
	if err != nil {
		return err
	}
	for _, it := range slices.DeleteFunc(items, (*keyInfo).gone) {
		var db int
		db, it.targetKey = locate(it.name)
		if err := visit(db, it); err != nil {
			return err
		}
	}
	return nil
}

func (d *namespaceDestination) code(visit func(tenant, library string) error) error {
	give := func(owner keyspace.Name, library string) error {
		if owner == d.name {
			owner.Tenant = ""
		}
		return visit(owner.Tenant, library)
	}
	for _, h := range d.parts {
		for _, owner := range h.records {
			if err := give(owner, ""); err != nil {
				return err
			}
		}
		if err := h.libraries(give); err != nil {
			return err
		}
	}
	return nil
}

// withCode goes by the owner's own login, so that every gateway hears of a change as it would from a client.
func (d *namespaceDestination) withCode(tenant string, use func(caller) error) error {
	owner := d.name
	if tenant != "" {
		owner.Tenant = tenant
	}
	conn, err := d.open(owner)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(func(command ...string) error {
		_, err := conn.Call(command...)
		return err
	})
}

// A serverDestination writes bare names to a server's real databases.
type serverDestination struct {
	*Restore

	server *backend
	// shared means that the server is one of the backends, where some names are others'.
	shared bool
}

func (r *Restore) connectServer(ctx context.Context) error {
	c, err := client.Connect(ctx, *r.Server, r.settings.Timeout)
	if err != nil {
		return fmt.Errorf("connect to the target: %w", err)
	}
	d := &serverDestination{Restore: r, server: &backend{Client: c}}
	if d.server.ids, err = identify(c); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	for _, b := range r.backends {
		if b.is(d.server.ids) {
			d.server.name, d.shared = b.name, true
		}
	}
	for _, p := range c.Servers().Primaries {
		r.guard.add("the target", c, p.Address)
	}
	if err := r.guard.begin(workingRoom); err != nil {
		return err
	}
	// A new connection is in database 0, whatever the last one had selected.
	c.Connected = func() error {
		if r.db != 0 {
			return errors.New("the connection was lost")
		}
		return nil
	}
	r.dest = d
	r.to, err = backendEndpoint("the target", c, r.guard)
	return err
}

func (d *serverDestination) nameOf(origin Origin, k *savedKey) (string, error) {
	name := origin.spelled(k)
	if d.ServerDB != 0 {
		if k.db != 0 {
			return "", fmt.Errorf("the URL names one database, and there are keys in database %d too: leave its number out", k.db)
		}
		k.db = d.ServerDB
	}
	if k.db != 0 && d.server.Servers().Cluster {
		return "", unfit(&k.keyInfo, "it is in database %d, and a Cluster has only database 0", k.db)
	}
	if d.shared && k.db == 0 {
		owners := keyspace.Owners([]byte(name), d.settings.Directory.Spelling)
		if strings.HasPrefix(name, keyspace.Reserved+":") || (len(owners) > 0 && d.settings.Directory.Policy(owners[0]) != nil) {
			return "", unfit(&k.keyInfo, "the server is the backend %s, where that name is a namespace's or sublet's own", d.server.name)
		}
	}
	return name, nil
}

func (d *serverDestination) tenantOf(string) (string, error) { return "", nil }

func (d *serverDestination) place(_ int, name string) (*backend, string, error) {
	return d.server, name, nil
}

func (d *serverDestination) draftOf(_ int, name string) string {
	return restoreDraft + hashslot.Tag(hashslot.Of(name)) + d.token
}

func (d *serverDestination) shields(string) bool { return false }

func (d *serverDestination) walk(dbs []int, visit func(db int, it *keyInfo) error) error {
	for _, db := range dbs {
		d.use(db)
		if err := d.b.run(); err != nil {
			return err
		}
		err := scanOnce(d.server.Client, "*", d.guard, func(names []string) error {
			pairs := make([]pair, len(names))
			for i, name := range names {
				pairs[i].from = name
			}
			return d.to.visitKeys(pairs, func(name string) (int, string) { return db, name }, visit)
		})
		if err != nil {
			return fmt.Errorf("database %d of the target: %w", db, err)
		}
	}
	return nil
}

func (d *serverDestination) code(visit func(tenant, library string) error) error {
	// Functions are global on a server. One that names itself as a namespace's would run for that one, and reach every key.
	if d.shared && len(d.libraries) > 0 {
		return &UnfitError{"function libraries", "the server is the backend " + d.server.name + ", where nothing would confine them. Copy to another server"}
	}
	reply, err := d.server.CallAt(d.server.Servers().Primaries[0].Address, "FUNCTION", "LIST", "WITHCODE")
	switch {
	case client.IsBlocked(err) && len(d.libraries) > 0:
		return &UnfitError{"function libraries", "it refuses FUNCTION, which needs Redis 7"}
	case err != nil && !client.IsBlocked(err):
		return err
	}
	for _, library := range reply.Elems {
		if err := visit("", library.Field("library_code").Text); err != nil {
			return err
		}
	}
	return nil
}

func (d *serverDestination) withCode(_ string, use func(caller) error) error {
	return use(func(command ...string) error {
		for _, p := range d.server.Servers().Primaries {
			if _, err := d.server.CallAt(p.Address, command...); err != nil {
				return err
			}
		}
		return nil
	})
}

// syntaxScript compiles a text without running it, and returns why it cannot.
const syntaxScript = "local _, why = loadstring(ARGV[1], '@code') return why"

// checkSyntax finds code that would fail to load only once keys have been replaced. A server that cannot tell passes all.
func (r *Restore) checkSyntax(kind, code string) error {
	b, _, err := r.dest.place(0, "")
	if err != nil {
		return err
	}
	if strings.HasPrefix(code, "#!") {
		_, code, _ = strings.Cut(code, "\n")
	}
	// The line end keeps it from being taken for compiled code.
	why, err := b.CallAt(b.Servers().Primaries[0].Address, "EVAL", syntaxScript, "0", "\n"+code)
	switch {
	case client.ErrorCode(err) != "":
		return nil
	case err != nil || why.Null:
		return err
	}
	return fmt.Errorf("%w: a %s does not compile: %.200q", backupfile.ErrDamaged, kind, why.Text)
}
