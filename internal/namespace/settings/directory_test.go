package settings

import (
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestTenantPasswords(t *testing.T) {
	d, err := NewDirectory([]App{{Name: keyspace.Name{Env: "prod", App: "billing"}, Tenants: &Tenants{
		Secret:    "secret",
		Overrides: map[string]Override{"own": {Passwords: []string{"one", "two"}}, "off": {Passwords: []string{"one"}, Disabled: true}},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	// printf prod.billing.acme | openssl dgst -sha256 -hmac secret
	const derived = "12fade250c9080e16ff9455029c53e6aeaeb408de24c86e4c973b7a12f2e28e4"
	for _, c := range []struct {
		tenant, password string
		want             bool
	}{
		{"acme", derived, true}, {"other", derived, false}, {"acme", "secret", false},
		{"own", "two", true}, {"off", "one", false}, {"", "", false},
	} {
		if d.Admits(Login{Name: keyspace.Name{Env: "prod", App: "billing", Tenant: c.tenant}}, Prove([]byte(c.password))) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestBadApps(t *testing.T) {
	name := keyspace.Name{Env: "prod", App: "billing"}
	for what, apps := range map[string][]App{
		"twice":                      {{Name: name}, {Name: name}},
		"reserved":                   {{Name: keyspace.Name{Env: "sublet", App: "a"}}},
		"empty password":             {{Name: name, Passwords: []string{""}}},
		"unknown command":            {{Name: name, Deny: []string{"FLUSH"}}},
		"context with a colon":       {{Name: name, Contexts: []string{"a:"}}},
		"shared prefix over tenants": {{Name: name, Tenants: &Tenants{Shared: []string{"t"}}}},
	} {
		if _, err := NewDirectory(apps); err == nil {
			t.Errorf("%s: no error", what)
		}
	}
}
