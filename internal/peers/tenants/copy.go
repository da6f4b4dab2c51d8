package tenants

import (
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
)

// Read returns an app's assignments as a backend has them now.
func Read(app keyspace.Name, call placement.Caller) (*settings.Assignments, error) {
	found, err := readApp(app, call)
	if err != nil {
		return nil, err
	}
	all, assignments := map[string]settings.Assignment{}, settings.NewAssignments()
	for tenant, text := range found.texts {
		all[tenant] = readRecord(text).assignment()
	}
	assignments.Put(all)
	return assignments, nil
}

func readApp(app keyspace.Name, call placement.Caller) (*reading, error) {
	head, err := call("HGET", Key(app), headField)
	if err != nil {
		return nil, err
	}
	return readAll(call, Key(app), parseMark(head.Text))
}

// Copy merges an app's records on one backend into those on another, for a move. Gateways
// do that too, but none may be running, and the next to start may have an empty disk.
func Copy(app keyspace.Name, from, to placement.Caller) error {
	source, err := readApp(app, from)
	if err != nil {
		return err
	}
	var swaps []swap
	for tenant, text := range source.texts {
		r := readRecord(text)
		swaps = append(swaps, swap{tenant: tenant, next: r.text(), version: r.newest()})
	}
	sortSwaps(swaps)
	for len(swaps) > 0 {
		some := swaps[:min(len(swaps), perCommand)]
		found, err := write(to, Key(app), some)
		if err != nil {
			return err
		}
		swaps = swaps[len(some):]
		for _, s := range some {
			s.old = found.texts[s.tenant]
			s.next = readRecord(s.next).merge(readRecord(s.old)).text()
			if s.next != s.old {
				swaps = append(swaps, s)
			}
		}
	}
	return nil
}
