package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// A Restoration says where a backup goes.
type Restoration struct {
	// Open reaches the namespace.
	Open operator.Opener
	// Server, if set, gets the keys in place of the namespace. ServerDB is its database for those of database 0.
	Server   *client.Endpoint
	ServerDB int
	// Replace allows overwriting. In a namespace, it also deletes what the backup lacks.
	Replace bool
}

// A RestorePlan is what a restore is about to do.
type RestorePlan struct {
	Inventory
	Login keyspace.Name // that the backup is of
	// Overwritten and Deleted count keys and libraries that are there now.
	Overwritten, Deleted int
}

// Restored is what a restore has done.
type Restored struct {
	Inventory
	// Expired keys were left out, since their time had passed.
	Expired int `json:"expired"`
	// Kept keys were written by a client during the restore, and have been left so.
	Kept    int `json:"kept"`
	Deleted int `json:"deleted"`
}

type libraryName struct{ tenant, name string }

// A Restore reads a backup once to check it, and once to write it.
type Restore struct {
	*Namespace
	*copier
	Restoration

	file   *backupfile.Reader
	origin Origin
	dest   destination
	guard  *memoryGuard
	loads  map[*backend]*load
	// b is what has yet to be sent, and db is the database that it leaves selected.
	b  *batch
	db int

	plan RestorePlan
	dbs  map[int]bool
	// names are digests of the backup's keys, in order. They are read only if the destination has keys.
	names []uint64
	// libraries are digests of the code of the backup's.
	libraries map[libraryName]uint64
	// outdated are the destination's libraries that must go, and with no name its scripts.
	outdated []libraryName
	// occupied means that the destination has keys.
	occupied   bool
	disconnect func()
}

// PlanRestore checks a backup, and that there is room for it. It changes nothing.
func (n *Namespace) PlanRestore(ctx context.Context, file *backupfile.Reader, how Restoration) (*Restore, error) {
	r := &Restore{
		Namespace: n, Restoration: how, file: file, guard: newMemoryGuard(), copier: newCopier(nil, nil, nil),
		loads: map[*backend]*load{}, dbs: map[int]bool{}, libraries: map[libraryName]uint64{},
	}
	r.runUnder(ctx)
	// The connections outlast a signal, so that a key which is half built can be removed.
	connections, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	r.disconnect = disconnect
	connect := func() error { return r.connect(connections) }
	for _, step := range []func() error{connect, r.survey, r.surveyKeysThere, r.surveyCodeThere, r.guard.recheck} {
		if err := step(); err != nil {
			disconnect()
			return nil, err
		}
	}
	r.plan.Login = r.origin.Login
	return r, nil
}

// Plan returns what Write will do.
func (r *Restore) Plan() RestorePlan { return r.plan }

// Close closes the restore's own connections.
func (r *Restore) Close() { r.disconnect() }

func (r *Restore) runUnder(ctx context.Context) {
	r.checkpoint = func() error { return context.Cause(ctx) }
	r.guard.recheck = func() error { return r.checkLoads(ctx) }
}

func (r *Restore) connect(ctx context.Context) (err error) {
	if r.Server != nil {
		err = r.connectServer(ctx)
	} else {
		err = r.connectNamespace(ctx)
	}
	r.from, r.b = r.to, r.to.batch()
	return err
}

// use puts the commands that follow in a database.
func (r *Restore) use(db int) {
	if db != r.db {
		r.db = db
		r.b.add("", nil, "SELECT", strconv.Itoa(db))
	}
}

// prunes reports whether what the backup lacks is deleted. A plain server may hold others' keys.
func (r *Restore) prunes() bool { return r.Replace && r.Server == nil }

// locateLoad returns the load of the backend that stores a key, and the key's name there.
func (r *Restore) locateLoad(db int, name string) (*load, string, error) {
	b, stored, err := r.dest.place(db, name)
	if err != nil || r.loads[b] != nil {
		return r.loads[b], stored, err
	}
	l, err := r.newLoad(b, copied, r.guard)
	if err != nil {
		return nil, "", err
	}
	if r.Server != nil {
		for _, p := range l.parts {
			p.label = "the target"
		}
	}
	r.loads[b] = l
	return l, stored, nil
}

// discount takes a key out of what is still to come.
func (l *load) discount(it *keyInfo, stored string, size int64) {
	p := l.partOf(stored)
	owner, h := l.weigh(p, stored, size, it.deadline != 0)
	p.coming[owner] = p.coming[owner].minus(h)
}

// checkLoads fails unless what is still to come fits.
func (r *Restore) checkLoads(ctx context.Context) (err error) {
	for b, l := range r.loads {
		for _, p := range l.parts {
			p.held = usageByOwner{}
			if b.name == "" { // No gateway divides it.
				err = cmp.Or(err, p.read(), l.checkServer(p))
			}
		}
		if b.name != "" {
			err = l.check(ctx)
		}
		if err != nil {
			return err
		}
		r.guard.expect(l)
	}
	return nil
}

// A surveyor finds what a backup holds, and whatever in it the destination cannot take.
type surveyor struct {
	*Restore

	// note takes each key that has not expired.
	note func(k *savedKey) error
	// again means that all has been checked before.
	again bool
}

func (r *Restore) survey() error {
	err := decode(r.file, &r.origin, &surveyor{Restore: r, note: func(k *savedKey) error {
		l, stored, err := r.locateLoad(k.db, k.targetKey)
		if err != nil {
			return err
		}
		k.size = k.weight() + int64(len(stored))
		l.add(&k.keyInfo, stored, k.size)
		r.plan.Keys++
		r.plan.Bytes += k.size
		if r.plan.Keys%keysPerStep != 0 {
			return nil
		}
		r.Report(Progress{Measuring, r.plan.Keys})
		return r.checkpoint()
	}})
	r.Report(Progress{Measuring, r.plan.Keys})
	// Its keys would be no tenant's, and --replace would delete every tenant's.
	if tenant := r.origin.Login.Tenant; tenant != "" && r.Server == nil && r.spansTenants() {
		return fmt.Errorf("%s is one tenant, and %s is a whole app with tenants: name a tenant, such as %[2]s.%s", r.origin.Login, r.name, tenant)
	}
	return err
}

func (s *surveyor) begin(k *savedKey, _ bool) (err error) {
	if k.targetKey, err = s.dest.nameOf(s.origin, k); err != nil || s.dbs[k.db] {
		return err
	}
	s.use(k.db)
	if err := s.b.run(); err != nil {
		return fmt.Errorf("there are keys for database %d: %w", k.db, err)
	}
	s.dbs[k.db] = true
	return nil
}

func (s *surveyor) page(k *savedKey, p *page) error {
	if p.timed() && !s.to.fieldTTLs {
		return unfit(&k.keyInfo, "it has fields with a TTL, which need Redis 7.4 or Valkey 9")
	}
	if k.kind != kindDump || s.again {
		return nil
	}
	// With a time that has passed, a server reads the payload and stores nothing.
	draft := s.dest.draftOf(s.db, k.targetKey)
	s.b.add(draft, nil, "RESTORE", draft, "1", p.words[0], "ABSTTL")
	s.b.demand.replies += k.weight()
	err := s.b.run()
	if client.ErrorCode(err) != "" {
		return unfit(&k.keyInfo, "only DUMP and RESTORE carry it, and they fail with: %v", err)
	}
	return err
}

func (s *surveyor) entry(*savedKey, client.StreamID, []string) error { return nil }

func (s *surveyor) end(k *savedKey) error {
	if k.replaced || k.gone() {
		return nil
	}
	return s.note(k)
}

func (s *surveyor) code(kind, tenant, text string) error {
	tenant, err := s.dest.tenantOf(tenant)
	switch {
	case err != nil || s.again:
		return err
	case len(text) > lua.MaxSize:
		return fmt.Errorf("%w: a %s is larger than any that a gateway takes", backupfile.ErrDamaged, kind)
	}
	if err := s.checkSyntax(kind, text); err != nil {
		return err
	}
	if kind == recordScript {
		s.plan.Scripts++
		return nil
	}
	name, err := lua.NameOfLibrary(text)
	if err != nil {
		return fmt.Errorf("%w: a library has no name: %w", backupfile.ErrDamaged, err)
	}
	library, digest := libraryName{tenant, name}, maphash.String(s.seed, text)
	if other, taken := s.libraries[library]; taken && other != digest {
		return &UnfitError{fmt.Sprintf("the function library %.200q", name), "several tenants have their own of that name. Copy each tenant to a place of its own"}
	}
	s.libraries[library] = digest
	s.plan.Libraries = len(s.libraries)
	return nil
}

func (r *Restore) digest(db int, name string) uint64 {
	return maphash.Comparable(r.seed, operator.Key{DB: db, Name: name})
}

// readNames leaves the library's clocks out, so that those which are there are deleted or kept, and never overwritten.
func (r *Restore) readNames() error {
	r.names = make([]uint64, 0, r.plan.Keys)
	err := decode(r.file, &r.origin, &surveyor{Restore: r, again: true, note: func(k *savedKey) error {
		if !isClock(k.name) {
			r.names = append(r.names, r.digest(k.db, k.targetKey))
		}
		return nil
	}})
	slices.Sort(r.names)
	return err
}

func (r *Restore) inBackup(db int, name string) bool {
	_, found := slices.BinarySearch(r.names, r.digest(db, name))
	return found
}

// surveyKeysThere counts the keys that will be overwritten or deleted, and the room that they give back.
func (r *Restore) surveyKeysThere() error {
	var example string
	err := r.dest.walk(slices.Sorted(maps.Keys(r.dbs)), func(db int, it *keyInfo) error {
		if !r.occupied {
			r.occupied = true
			if err := r.readNames(); err != nil {
				return err
			}
		}
		switch {
		case r.inBackup(db, it.targetKey):
			r.plan.Overwritten++
			example = it.targetKey
		case r.prunes():
			r.plan.Deleted++
		default:
			return r.checkpoint()
		}
		l, stored, err := r.locateLoad(db, it.targetKey)
		if err == nil {
			l.discount(it, stored, it.size)
		}
		return cmp.Or(err, r.checkpoint())
	})
	if err == nil && r.plan.Overwritten > 0 && !r.Replace {
		return fmt.Errorf("%s already has %s of the same name, such as %.200q: %w", r.to.label, units.Count(r.plan.Overwritten, "key"), example, errOccupied)
	}
	return err
}

var errOccupied = errors.New("pass --replace to overwrite")

func (r *Restore) surveyCodeThere() error {
	return r.dest.code(func(tenant, code string) error {
		name, _ := lua.NameOfLibrary(code)
		library := libraryName{tenant, name}
		digest, saved := r.libraries[library]
		switch {
		case saved && digest == maphash.String(r.seed, code), !saved && !r.prunes():
			return nil
		case saved && !r.Replace:
			return fmt.Errorf("%s already has another function library %.200q: %w", r.to.label, name, errOccupied)
		case saved:
			r.plan.Overwritten++
		case name != "":
			r.plan.Deleted++
		}
		r.outdated = append(r.outdated, library)
		return nil
	})
}

// prune deletes the keys that the backup lacks. It comes first, since their room may be needed.
func (r *Restore) prune() (deleted int, err error) {
	if !r.prunes() || !r.occupied {
		return 0, nil
	}
	err = r.dest.walk(nil, func(db int, it *keyInfo) error {
		if r.inBackup(db, it.targetKey) {
			return r.checkpoint()
		}
		r.use(db)
		if isDraft(r.policy.Spelling(), it.targetKey) {
			r.b.unlink(nil, it.targetKey)
		} else {
			r.b.unlink(&deleted, it.targetKey)
		}
		if r.b.queue().Len() < r.guard.keysPerStep() {
			return nil
		}
		r.Report(Progress{Deleting, deleted})
		return cmp.Or(r.b.run(), r.checkpoint())
	})
	if err == nil {
		err = r.b.run()
	}
	return deleted, err
}
