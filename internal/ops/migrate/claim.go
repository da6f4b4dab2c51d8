package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var errTakenOver = errors.New("another `sublet adopt --follow` has taken over")

// A connection is one to a backend's primary.
type connection struct{ address, id string }

func (b *backend) connectionsNamed(start string) (found []connection, err error) {
	for _, p := range b.Servers().Primaries {
		list, err := b.ClientsAt(p.Address)
		if err != nil {
			return nil, fmt.Errorf("backend %s: %w", b.name, err)
		}
		for _, c := range list {
			if strings.HasPrefix(c.Name, start) {
				found = append(found, connection{p.Address, c.ID})
			}
		}
	}
	return found, nil
}

// checkFollowable says why the namespace cannot follow a source, if it cannot.
func (a *adopter) checkFollowable() error {
	for _, name := range a.family() {
		if a.name.Tenant == "" && !a.livesOn(name, a.home) {
			return fmt.Errorf("--follow needs all of %s on one backend, and %s lives on %s: move that tenant afterwards, or stop the app and leave out --follow",
				a.name, name, a.homeOf(name))
		}
	}
	return a.checkUnmoved()
}

// origin names the source in the records. It holds no password.
func (a *adopter) origin() string {
	return fmt.Sprintf("database %d of %s with the prefix %q", a.SourceDB, a.Source.Address, a.Prefix)
}

// claim makes this process the one that follows. Two would each take the other's writes for the app's.
// Keys and receipts are written only on a follower's writers, so cutting those off stops it, however long it has been frozen.
func (f *follower) claim() error {
	header := f.records.header()
	reply, err := f.home.Call(header, "HMGET", header, "origin", "servers", "follower")
	if err != nil {
		return err
	}
	origin, servers, token := reply.Elems[0].Text, strings.Fields(reply.Elems[1].Text), reply.Elems[2].Text
	if f.claimed && token != "" && token != f.token {
		return fatalError{errTakenOver}
	}
	infos, err := infoOf(f.source)
	if err != nil {
		return err
	}
	var ids []string
	for _, info := range infos {
		ids = append(ids, cmp.Or(info["run_id"], "unknown"))
	}
	if origin != "" {
		sameServer := slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(servers, id) })
		if err := f.checkOrigin(origin, sameServer); err != nil {
			return err
		}
	}
	if _, err := f.home.Call(header, "HSET", header, "origin", f.origin(), "servers", strings.Join(ids, " "), "follower", f.token); err != nil {
		return err
	}
	f.claimed = true
	others, err := f.home.connectionsNamed(f.writerStem())
	for _, other := range others {
		if own := f.writers[other.address]; own != nil && strconv.Itoa(own.ID()) == other.id {
			continue
		}
		if _, err := f.home.CallAt(other.address, "CLIENT", "KILL", "ID", other.id); err != nil {
			return err
		}
	}
	return err
}

// checkOrigin refuses a source that is not the one that the receipts are about. Its lack of a key would delete the namespace's.
func (f *follower) checkOrigin(origin string, sameServer bool) error {
	forget := fmt.Sprintf("To keep its keys as they are and follow this source, first run `sublet adopt %s --forget`", f.name)
	if origin != f.origin() {
		return fatalError{fmt.Errorf("database %d of %s has been following %s. %s", f.DB, f.name, origin, forget)}
	}
	if sameServer {
		return nil
	}
	err := f.source.Scan(f.mirror.forth.pattern(), f.guard.keysPerStep, func(names []string) error {
		if len(pairsOf(f.mirror.forth, names)) > 0 {
			return errFound
		}
		return nil
	})
	switch {
	case errors.Is(err, errFound):
		return nil
	case err != nil:
		return err
	}
	return fatalError{fmt.Errorf("the source has restarted and is empty, so %s may have the only copy of its keys. %s", f.name, forget)}
}
