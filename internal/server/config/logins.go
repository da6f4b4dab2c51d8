package config

import (
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// Logins returns the apps that a file names, and the tenants that have overrides.
// An app with tenants also comes with a dot after it. It reads only names, and as
// many as it can, so it works in a shell that lacks the file's secrets.
func Logins(path string) []string {
	text, err := readBounded(path)
	if err != nil {
		return nil
	}
	root, err := (&document{file: path, budget: expansionBudget}).parse(text)
	if err != nil {
		return nil
	}
	var logins []string
	for app, settings := range root.children()["apps"].children() {
		if _, err := parseAppName(app); err != nil {
			continue
		}
		logins = append(logins, app)
		if tenants := settings.children()["tenants"]; tenants.present() {
			logins = append(logins, app+".")
			for tenant := range maps.Keys(tenants.children()["overrides"].children()) {
				if keyspace.ValidTenant(tenant) {
					logins = append(logins, app+"."+tenant)
				}
			}
		}
	}
	slices.Sort(logins)
	return logins
}

// children returns the entries of a mapping, up to the first fault.
func (v value) children() map[string]value {
	found := map[string]value{}
	if v.present() {
		_ = v.entries(func(name string, entry value) error {
			found[name] = entry
			return nil
		})
	}
	return found
}
