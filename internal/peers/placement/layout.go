package placement

import (
	"cmp"
	"fmt"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
)

// A LayoutError says that a Cluster holds an app's keys in another layout than the
// configuration gives, so that its clients would not find them.
type LayoutError struct {
	App            keyspace.Name
	Stored, Wanted string
}

func (e *LayoutError) Error() string {
	fix := "set its `placement` back"
	if e.Stored != keyspace.Plain.String() && e.Wanted != keyspace.Plain.String() {
		fix = "undo the change to its `tenants`"
	}
	return fmt.Sprintf("the Cluster has keys of %s in the layout %s, and the config asks for %s: %s, "+
		"or use `sublet move` to take the app to another backend first", e.App, e.Stored, e.Wanted, fix)
}

// ClaimLayout records an app's layout on a Cluster, unless that holds keys of the
// app in another. Only a change of layout takes a pass over the keys.
func ClaimLayout(c *client.Client, app keyspace.Space) error { return checkLayout(c, app, true) }

// CheckLayout is ClaimLayout, but writes nothing.
func CheckLayout(c *client.Client, app keyspace.Space) error { return checkLayout(c, app, false) }

func checkLayout(c *client.Client, app keyspace.Space, claim bool) error {
	if !c.Servers().Cluster {
		return nil
	}
	records, err := Read(Through(c))
	if err != nil || records.Layouts[app.Name] == app.Layout.String() {
		return err
	}
	err = c.Scan(app.In(keyspace.PinnedTenants).Everything(), func() int { return 4096 }, func(keys []string) error {
		for _, key := range keys {
			if stored, misplaced := layoutOfStray(app, []byte(key)); misplaced {
				return &LayoutError{app.Name, cmp.Or(records.Layouts[app.Name], stored.String()), app.Layout.String()}
			}
		}
		return nil
	})
	if err == nil && claim {
		_, err = swap(Through(c), layoutStem+app.String(), records.Layouts[app.Name], app.Layout.String())
	}
	return err
}

func layoutOfStray(app keyspace.Space, stored []byte) (keyspace.Layout, bool) {
	for _, layout := range []keyspace.Layout{keyspace.PinnedTenants, keyspace.Pinned, keyspace.Plain} {
		if _, _, there := app.In(layout).Locate(stored); there {
			_, _, here := app.Locate(stored)
			// Spread would take a pinned tenant's key for one with braces in its name.
			return layout, !here || (app.Layout == keyspace.Plain && layout != keyspace.Plain)
		}
	}
	return app.Layout, false
}
