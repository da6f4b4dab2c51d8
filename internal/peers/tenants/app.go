package tenants

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

const unread = "its tenants' settings have not been read yet, as its backend has not answered"

// An app is this process's copy of one app's records.
type app struct {
	store    *Store
	name     keyspace.Name
	assigned *settings.Assignments

	mu      sync.Mutex
	records map[string]record
	sorted  []string // the tenants, or nil when one has been added
	copies  map[*backendCopy]struct{}
	unsaved map[string]record
	damage  *damage  // until a backend or the operator has made up for it
	replace []string // damaged files, to set aside once all has been saved anew

	saving     sync.Mutex
	cannotSave bool // which has been logged
}

// A backendCopy is what is known of an app's records on one backend.
type backendCopy struct {
	backend *upstream.Backend
	// marks start with the write up to which all has been read. Any others came before a later reading.
	marks []mark
	// behind has the text there of each record that is not known to be up to date. The app's lock guards it.
	behind map[string]string
}

func (s *Store) newApp(name keyspace.Name) *app {
	a := &app{
		store: s, name: name, assigned: settings.NewAssignments(),
		records: map[string]record{}, copies: map[*backendCopy]struct{}{}, unsaved: map[string]record{},
	}
	a.assigned.SetFault(&settings.Fault{Reason: unread})
	if s.options.Mode == OnlyWrite {
		return a
	}
	a.records, a.damage = load(a.folders())
	assignments := make(map[string]settings.Assignment, len(a.records))
	for tenant, r := range a.records {
		assignments[tenant] = r.assignment()
	}
	a.assigned.Put(assignments)
	if a.damage != nil {
		a.assigned.SetFault(&settings.Fault{Lost: true, Reason: "a file of its tenants' settings is damaged, so it is not known who is suspended: see the gateway's log"})
		s.options.Logger.Error("a file of tenants' settings cannot be read; the app is stopped unless its backend has them all. "+
			"Start a gateway that has a sound copy, or delete the file and suspend its tenants again",
			"app", name.String(), "files", strings.Join(a.damage.paths, " "), "error", a.damage.cause)
	}
	return a
}

func (a *app) folders() (folders []string) {
	for _, dir := range a.store.options.Dirs {
		folders = append(folders, filepath.Join(dir, "tenants", a.name.String()))
	}
	return folders
}

// learn merges what a backend has, and puts it in force. from is nil if that is not being followed.
// If whole is set, the backend has no other records.
func (a *app) learn(texts map[string]string, from *backendCopy, whole bool) {
	a.mu.Lock()
	assignments, mended := map[string]settings.Assignment{}, false
	if whole {
		from.behind = map[string]string{}
		for tenant := range a.records {
			if texts[tenant] == "" {
				from.behind[tenant] = ""
			}
		}
	}
	for tenant, text := range texts {
		known, isKnown := a.records[tenant]
		stored := readRecord(text)
		if !keyspace.ValidTenant(tenant) || (text == "" && !isKnown) {
			continue
		}
		merged := known.merge(stored)
		if merged != known {
			a.keep(tenant, merged)
			assignments[tenant] = merged.assignment()
		}
		if from == nil {
			continue
		}
		if merged == stored && merged.text() == text {
			delete(from.behind, tenant)
		} else {
			from.behind[tenant] = text
		}
		mended = mended || (a.damage != nil && slices.ContainsFunc(stored[:], func(s setting) bool { return s.version == a.damage.newest && s.version > 0 }))
	}
	change := a.assigned.Put(assignments)
	if from != nil && a.reviewFault(from.backend, mended) {
		change.Broad = true
	}
	a.mu.Unlock()
	if len(assignments) > 0 || change.Broad {
		a.store.options.Host.Reassign(a.name, change)
	}
}

// keep replaces a record. It needs the lock.
func (a *app) keep(tenant string, r record) {
	before, had := a.records[tenant]
	if !had {
		a.sorted = nil
	}
	for c := range a.copies {
		if _, listed := c.behind[tenant]; !listed && had {
			c.behind[tenant] = before.text()
		} else if !listed {
			c.behind[tenant] = ""
		}
	}
	a.records[tenant], a.unsaved[tenant] = r, r
}

// reviewFault reports whether more of the app can be served, now that a backend has been read. It needs the lock.
func (a *app) reviewFault(read *upstream.Backend, mended bool) bool {
	fault := a.assigned.Fault()
	if fault == nil || (a.damage != nil && !mended && !a.damage.removed()) {
		return false
	}
	if a.damage != nil {
		a.store.options.Logger.Warn("the app goes on with the tenants' settings that its backend and the sound files have", "app", a.name.String())
		a.unsaved, a.replace, a.damage = maps.Clone(a.records), a.damage.paths, nil
	}
	switch holders := a.store.options.Host.Holders(a.name); {
	case len(holders) > 0 && holders[0] == read:
		a.assigned.SetFault(nil)
	case slices.Contains(fault.Except, read.Name()):
		return false
	default: // Changes go to the app's own backend first, so this one may lack some.
		a.assigned.SetFault(&settings.Fault{Reason: unread, Except: append(slices.Clone(fault.Except), read.Name())})
	}
	return true
}

// repairs returns the swaps that a backend needs.
func (a *app) repairs(c *backendCopy) (swaps []swap) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.damage != nil { // What is left of the files would make the backend look whole.
		return nil
	}
	for tenant, old := range c.behind {
		r := a.records[tenant]
		swaps = append(swaps, swap{tenant, old, r.text(), r.newest()})
	}
	sortSwaps(swaps)
	return swaps
}

// save returns once all that has been learnt is on disk, or says why not.
func (a *app) save() error {
	if a.store.options.Mode != Keep {
		return nil
	}
	a.saving.Lock()
	defer a.saving.Unlock()
	a.mu.Lock()
	records, replace, damaged := a.unsaved, a.replace, a.damage != nil
	if len(records) == 0 || damaged {
		a.mu.Unlock()
		if damaged {
			return errors.New("a file of the tenants' settings is damaged: see the gateway's log")
		}
		return nil
	}
	a.unsaved, a.replace = map[string]record{}, nil
	a.mu.Unlock()

	var errs []error
	for _, folder := range a.folders() {
		err := save(folder, records, a.all)
		if err == nil {
			setAside(replace)
			a.cannotSave = false
			return nil
		}
		errs = append(errs, err)
	}
	a.mu.Lock()
	maps.Copy(records, a.unsaved)
	a.unsaved, a.replace = records, replace
	a.mu.Unlock()
	const failure = "tenants' settings cannot be saved, and so would not outlive the backend's data; set state_dir to a directory that the gateway can write"
	if !a.cannotSave {
		a.store.options.Logger.Error(failure, "app", a.name.String(), "error", errors.Join(errs...))
	}
	a.cannotSave = true
	return fmt.Errorf("%s: %w", failure, errors.Join(errs...))
}

func (a *app) all() map[string]record {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.records)
}

// shareable returns what a backend may be given of a tenant's record. That is nothing while
// files are damaged: a record from the sound ones would make the backend look whole.
func (a *app) shareable(tenant string) record {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.damage != nil {
		return record{}
	}
	return a.records[tenant]
}

func (a *app) follow(backend *upstream.Backend) *backendCopy {
	a.mu.Lock()
	defer a.mu.Unlock()
	c := &backendCopy{backend: backend, behind: map[string]string{}}
	a.copies[c] = struct{}{}
	return c
}

func (a *app) unfollow(c *backendCopy) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.copies, c)
}
