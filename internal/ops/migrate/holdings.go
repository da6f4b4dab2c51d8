package migrate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
)

// A holding is the part of a namespace that lives on one backend. An app has several once a tenant has moved.
type holding struct {
	*backend

	n     *Namespace
	space keyspace.Space
	// alone means that the namespace has no other.
	alone bool
	// records are the hashes of scripts that the last walk found, with their owners.
	records map[string]keyspace.Name
}

// holdings returns all of the namespace's, and has a guard watch their servers.
func (n *Namespace) holdings(guard *memoryGuard) ([]*holding, error) {
	var all []*holding
	for _, name := range n.members() {
		if err := n.view.Dispute(name); err != nil {
			return nil, err
		}
		b, err := n.backend(n.homeOf(name))
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(all, func(h *holding) bool { return n.livesOn(name, h.backend) }) {
			continue
		}
		if err := n.checkNames(b); err != nil {
			return nil, err
		}
		h := &holding{backend: b, n: n, space: n.policy.Space(n.name, b.Servers().Cluster)}
		for _, address := range b.primariesOf(h.space) {
			guard.add("backend "+b.name, b.Client, address)
		}
		all = append(all, h)
	}
	all[0].alone = len(all) == 1
	return all, nil
}

// members returns the namespace, and those of its tenants that may live elsewhere.
func (n *Namespace) members() []keyspace.Name {
	if n.name.Tenant != "" {
		return []keyspace.Name{n.name}
	}
	return n.family()
}

// spansTenants reports whether some of the namespace's keys are tenants'.
func (n *Namespace) spansTenants() bool { return n.name.Tenant == "" && n.policy.Tenanted() }

// has reports whether an owner is in the namespace and lives here. What a move has left behind does not.
func (h *holding) has(owner keyspace.Name) bool {
	within := owner == h.n.name || (h.n.spansTenants() && owner.AppName() == h.n.name)
	return within && (h.alone || h.n.livesOn(owner, h.backend))
}

// locate returns the database of one of the stored names that walk gives, and its name in the namespace.
func (h *holding) locate(stored string) (db int, name string) {
	db, key, _ := h.space.Locate([]byte(stored))
	return db, string(key)
}

// walk gives visit the stored names of the keys, a step at a time.
func (h *holding) walk(guard *memoryGuard, visit func([]pair) error) error {
	h.records = map[string]keyspace.Name{}
	return scanOnce(h.Client, (&keySet{name: h.n.name}).pattern(), guard, func(names []string) error {
		pairs := make([]pair, 0, len(names))
		for _, stored := range names {
			if _, key, ok := h.space.Locate([]byte(stored)); ok && (h.alone || h.has(h.n.ownerOf(string(key)))) {
				pairs = append(pairs, pair{from: stored})
			} else if owner, ok := lua.OwnerOfRecord(stored); ok && h.has(owner) {
				if record := lua.RecordOf(owner.In(h.space.Layout, h.space.Spelling)); slices.Contains(record[:], stored) {
					h.records[stored] = owner
				}
			}
		}
		return visit(pairs)
	})
}

// libraries gives visit each function library, with its code as the client gave it.
func (h *holding) libraries(visit func(owner keyspace.Name, code string) error) error {
	all := &functionLibraries{keySet: &keySet{name: h.n.name, tenanted: h.n.policy.Tenanted(), spelling: h.space.Spelling}}
	found, err := all.listAt(h.Client, h.space.Layout)
	if err != nil {
		return fmt.Errorf("backend %s: %w", h.name, err)
	}
	for name, code := range found {
		if owner, _ := lua.OwnerOfLibrary(name); h.has(owner) {
			if err := visit(owner, lua.LibrarySource(code)); err != nil {
				return err
			}
		}
	}
	return nil
}

// whereabouts returns a text that changes with anything that may have hidden keys from a walk.
func (n *Namespace) whereabouts(holdings []*holding) (string, error) {
	var text strings.Builder
	for _, name := range n.members() {
		if last := n.view.Moves[name]; name == n.name || last.Number > 0 {
			fmt.Fprintln(&text, name, n.homeOf(name))
		}
	}
	for _, h := range holdings {
		if err := h.Refresh(); err != nil {
			return "", fmt.Errorf("backend %s: %w", h.name, err)
		}
		infos, err := infoOf(h.Client)
		if err != nil {
			return "", fmt.Errorf("backend %s: %w", h.name, err)
		}
		fmt.Fprintln(&text, h.primariesOf(h.space))
		for at, p := range h.Servers().Primaries {
			fmt.Fprintln(&text, p.Address, infos[at]["run_id"])
			if h.space.Wide() {
				fmt.Fprintln(&text, p.Ranges)
			}
		}
	}
	return text.String(), nil
}
