package migrate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// Settings are what a configuration says.
type Settings struct {
	Directory *settings.Directory
	Backends  map[string]client.Endpoint
	// Timeout is how long a server may stay silent while it owes a reply.
	Timeout time.Duration
}

// A Stage is what a long job is doing.
type Stage string

// The stages.
const (
	Measuring  Stage = "measuring"
	Copying    Stage = "copying"
	Comparing  Stage = "comparing"
	Renaming   Stage = "renaming"
	Checking   Stage = "checking"
	CatchingUp Stage = "catching up"
	Saving     Stage = "saving"
	Restoring  Stage = "restoring"
	Deleting   Stage = "deleting"
	// Idle has no progress to show, until the next stage.
	Idle Stage = "idle"
)

// Progress is how many keys a stage has done, or for CatchingUp has left.
type Progress struct {
	Stage Stage
	Keys  int
}

// A Namespace is a login and the backends on which it may live. It is for one goroutine.
type Namespace struct {
	// Report and Warn hear how a job is going, and what it has had to start again for.
	Report func(Progress)
	Warn   func(error)

	settings Settings
	name     keyspace.Name
	policy   *settings.Policy
	token    string // names this process
	backends map[string]*backend
	view     *placement.View
}

type backend struct {
	*client.Client

	name    string
	fault   error // why it cannot be used
	records *placement.Copy
	ids     []string // see identify
}

// Open connects to all backends and reads their records. One that is down matters only once it is needed.
// The connections outlast ctx, so that a job which it ends can lift its pause.
func Open(ctx context.Context, settings Settings, name keyspace.Name) (*Namespace, error) {
	n := &Namespace{
		Report: func(Progress) {}, Warn: func(error) {},
		settings: settings, name: name, policy: settings.Directory.Policy(name), token: rand.Text()[:12], backends: map[string]*backend{},
	}
	switch {
	case n.policy == nil:
		return nil, fmt.Errorf("the config has no app %s", name.AppName())
	case settings.Directory.CheckName(name) != nil:
		return nil, settings.Directory.CheckName(name)
	case name.Tenant != "" && !n.policy.Tenanted():
		return nil, fmt.Errorf("%s has no `tenants` in the config, so %s is no namespace", name.AppName(), name)
	}
	var connecting sync.WaitGroup
	for name, endpoint := range settings.Backends {
		b := &backend{name: name}
		n.backends[name] = b
		endpoint.Name = n.connectionStem() + n.token
		connecting.Go(func() {
			b.Client, b.fault = client.Connect(context.WithoutCancel(ctx), endpoint, settings.Timeout)
			if b.fault == nil {
				b.ids, b.fault = identify(b.Client)
			}
		})
	}
	connecting.Wait()
	n.readRecords()
	n.settings.Directory = settings.Directory.With(n.readAssignments)
	n.policy = n.settings.Directory.Policy(name)
	return n, nil
}

// readAssignments lets a job heed the plans of its own app's tenants. Where those cannot be read, it has the config's limits.
func (n *Namespace) readAssignments(app keyspace.Name) *settings.Assignments {
	home, err := n.backend(n.homeOf(app))
	if app != n.name.AppName() || err != nil {
		return nil
	}
	assignments, _ := tenants.Read(app, placement.Through(home.Client))
	return assignments
}

// Close closes all connections.
func (n *Namespace) Close() {
	for _, b := range n.backends {
		b.Close()
	}
}

// connectionStem starts the name of every connection that may write a copy of the app's keys.
func (n *Namespace) connectionStem() string { return "sublet-mover-" + n.name.AppName().String() + "," }

// identify returns texts that two ways to the same server have in common.
func identify(c *client.Client) (ids []string, err error) {
	infos, err := infoOf(c)
	for i, info := range infos {
		ids = append(ids, c.Servers().Primaries[i].ID, info["run_id"], info["master_replid"])
	}
	return slices.DeleteFunc(ids, func(id string) bool { return strings.Trim(id, "0") == "" }), err
}

func (b *backend) is(ids []string) bool {
	return slices.ContainsFunc(b.ids, func(id string) bool { return slices.Contains(ids, id) })
}

// primariesOf returns the addresses of the servers on which a namespace's keys may be.
func (b *backend) primariesOf(space keyspace.Space) (addresses []string) {
	servers := b.Servers()
	for at, p := range servers.Primaries {
		if space.Wide() || at == servers.Owner(hashslot.Of(space.Tag())) {
			addresses = append(addresses, p.Address)
		}
	}
	return addresses
}

func (n *Namespace) readRecords() {
	copies := map[string]*placement.Copy{}
	for name, b := range n.backends {
		for try := 0; try < 2 && b.ids != nil && copies[name] == nil; try++ { // The first may meet a connection that was cut.
			b.records, b.fault = placement.Read(placement.Through(b.Client))
			if b.fault == nil {
				copies[name] = b.records
			}
		}
	}
	n.view = placement.Merge(n.view, copies)
}

func (n *Namespace) backend(name string) (*backend, error) {
	switch b := n.backends[name]; {
	case b == nil:
		return nil, fmt.Errorf("the config has no backend %q; it has %s", name, strings.Join(slices.Sorted(maps.Keys(n.backends)), ", "))
	case b.fault != nil:
		return nil, fmt.Errorf("backend %s: %w", name, b.fault)
	default:
		return b, nil
	}
}

// Home returns the backend on which the namespace lives.
func (n *Namespace) Home() string { return n.homeOf(n.name) }

func (n *Namespace) homeOf(name keyspace.Name) string {
	return n.view.Home(name, n.settings.Directory.Configured)
}

func (n *Namespace) livesOn(name keyspace.Name, b *backend) bool {
	home := n.backends[n.homeOf(name)]
	return home == b || (home != nil && home.is(b.ids))
}

// Own is Home, but "" for a tenant that is with its app.
func (n *Namespace) Own() string { return n.view.Own(n.name, n.settings.Directory.Configured) }

// Last returns the record of the namespace's last move, whose Number is 0 if there was none.
func (n *Namespace) Last() placement.Record { return n.view.Moves[n.name] }

func (n *Namespace) tenant(name string) keyspace.Name {
	return keyspace.Name{Env: n.name.Env, App: n.name.App, Tenant: name}
}

// ownerOf returns whose one of the namespace's keys is: its own, or a tenant's.
func (n *Namespace) ownerOf(key string) keyspace.Name {
	if n.name.Tenant != "" {
		return n.name
	}
	return n.tenant(n.tenantOf(key))
}

// tenantOf returns whose a key is, as the app sees it.
func (n *Namespace) tenantOf(key string) string {
	if tenant, _, ok := n.policy.Spelling().Cut([]byte(key)); ok && n.policy.Tenanted() {
		return string(tenant)
	}
	return ""
}

// family returns the app, and those of its tenants that have or have had a backend of their own.
func (n *Namespace) family() []keyspace.Name {
	names := map[keyspace.Name]bool{n.name.AppName(): true}
	for _, name := range n.policy.Elsewhere() {
		names[n.tenant(name)] = true
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(n.view.Moves)), slices.Collect(maps.Keys(n.view.Disputed))) {
		if name.AppName() == n.name.AppName() && n.policy.Tenanted() {
			names[name] = true
		}
	}
	return slices.SortedFunc(maps.Keys(names), func(a, b keyspace.Name) int { return strings.Compare(a.Tenant, b.Tenant) })
}

func (n *Namespace) keySet() *keySet {
	s := &keySet{name: n.name, tenanted: n.policy.Tenanted(), spelling: n.policy.Spelling(), apart: map[string]bool{}}
	for _, name := range n.family()[1:] {
		if n.name.Tenant == "" && n.view.Own(name, n.settings.Directory.Configured) != "" {
			s.apart[name.Tenant] = true
		}
	}
	return s
}

// librariesOn returns the libraries on a backend where the namespace does not live.
func (n *Namespace) librariesOn(s *keySet, b *backend) *functionLibraries {
	sh := &functionLibraries{keySet: s, client: b.Client}
	for _, name := range n.family() {
		if !s.covers(name) && n.livesOn(name, b) {
			sh.inUse = true
			sh.appHere = sh.appHere || name.Tenant == ""
		}
	}
	return sh
}

// related reports whether one of the family is the namespace, its app or its tenant.
func (n *Namespace) related(name keyspace.Name) bool {
	return name == n.name || name.Tenant == "" || n.name.Tenant == ""
}

// undisturbed says what stands in the way of a move: a dispute, or another move in the app.
func (n *Namespace) undisturbed() error {
	for _, name := range n.family() {
		r := n.view.Moves[name]
		if err := n.view.Dispute(name); err != nil && n.related(name) {
			return err
		}
		if name != n.name && r.Number > 0 && !r.Settled() {
			return unsettled(name, r)
		}
	}
	return nil
}

func unsettled(name keyspace.Name, r placement.Record) error {
	return fmt.Errorf("%[1]s is being moved to %[2]s: finish that with `sublet move %[1]s --to %[2]s`, "+
		"or undo it with `sublet move %[1]s --rollback`", name, r.To)
}

var errNameless = errors.New("CLIENT LIST does not show this connection's name")

// otherMovers returns the ids of the other connections to a server that may write a copy of the app's keys.
func (n *Namespace) otherMovers(b *backend, address string) (ids []string, err error) {
	own, err := b.CallAt(address, "CLIENT", "ID")
	if err != nil {
		return nil, err
	}
	list, err := b.ClientsAt(address)
	if err != nil {
		return nil, err
	}
	err = errNameless
	for _, c := range list {
		switch {
		case !strings.HasPrefix(c.Name, n.connectionStem()):
		case c.ID == own.Text:
			err = nil
		default:
			ids = append(ids, c.ID)
		}
	}
	return ids, err
}

// fence cuts off all who may still write a copy to a backend, however long they have been
// frozen. Each checks the records before it uses a new connection.
func (n *Namespace) fence(b *backend) error {
	for _, p := range b.Servers().Primaries {
		ids, err := n.otherMovers(b, p.Address)
		for _, id := range ids {
			if err == nil {
				_, err = b.CallAt(p.Address, "CLIENT", "KILL", "ID", id)
			}
		}
		if err != nil {
			return fmt.Errorf("backend %s: %w", b.name, err)
		}
	}
	return nil
}
