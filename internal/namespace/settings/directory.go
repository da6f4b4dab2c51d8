package settings

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// A Directory holds every app's logins and rules.
type Directory struct {
	apps       map[keyspace.Name]*Policy
	byPassword map[Proof][]keyspace.Name // the apps that have each
}

// NewDirectory checks the apps and indexes them.
func NewDirectory(apps []App) (*Directory, error) {
	d := &Directory{apps: map[keyspace.Name]*Policy{}, byPassword: map[Proof][]keyspace.Name{}}
	for _, app := range apps {
		if name, err := keyspace.Parse(app.Name.String()); err != nil || name != app.Name.AppName() || d.apps[name] != nil {
			return nil, fmt.Errorf("app %q: the name is not a valid env.app, or is used twice", app.Name)
		}
		if err := app.check(); err != nil {
			return nil, fmt.Errorf("app %s: %w", app.Name, err)
		}
		d.apps[app.Name] = newPolicy(app)
		for _, password := range slices.Compact(slices.Sorted(slices.Values(app.Passwords))) {
			proof := Prove([]byte(password))
			d.byPassword[proof] = append(d.byPassword[proof], app.Name)
		}
	}
	return d, nil
}

// With returns the directory with the assignments of each app that has tenants.
func (d *Directory) With(assignments func(app keyspace.Name) *Assignments) *Directory {
	next := new(*d)
	next.apps = maps.Clone(d.apps)
	for name, policy := range d.apps {
		if policy.Tenanted() {
			with := *policy
			with.limits.Assignments = assignments(name)
			with.pool.Assignments = with.limits.Assignments
			next.apps[name] = &with
		}
	}
	return next
}

// Policy returns the rules of the app that name is or belongs to, or nil.
func (d *Directory) Policy(name keyspace.Name) *Policy { return d.apps[name.AppName()] }

// Spelling returns that of the app that name is or belongs to.
func (d *Directory) Spelling(name keyspace.Name) keyspace.Spelling {
	if policy := d.Policy(name); policy != nil {
		return policy.Spelling()
	}
	return keyspace.Spelling{}
}

// CheckName says why a name's app can have no tenant of that id, if so.
func (d *Directory) CheckName(name keyspace.Name) error {
	if name.Tenant == "" {
		return nil
	}
	return d.Spelling(name).Check(name.Tenant)
}

// Apps returns the names of all apps.
func (d *Directory) Apps() []keyspace.Name { return slices.Collect(maps.Keys(d.apps)) }

// Configured returns the backend that the settings give a namespace: "" for a
// tenant that is with its app.
func (d *Directory) Configured(name keyspace.Name) string {
	switch policy := d.Policy(name); {
	case policy == nil:
	case name.Tenant == "":
		return policy.app.Backend
	case policy.app.Tenants != nil:
		return policy.app.Tenants.Overrides[name.Tenant].Backend
	}
	return ""
}

// A Proof is the digest of a password. A connection keeps it, so that a new
// Directory can tell whether the login still holds.
type Proof [sha256.Size]byte

// Prove returns the proof of a password.
func Prove(password []byte) Proof { return sha256.Sum256(password) }

// Admits reports whether a login is in order.
func (d *Directory) Admits(login Login, proof Proof) bool {
	return d.Proves(login, proof) && d.CheckName(login.Name) == nil
}

// Proves reports whether proof is of one of the login's passwords. The time
// taken depends on no secret.
func (d *Directory) Proves(login Login, proof Proof) bool {
	passwords, _ := d.passwordsOf(login)
	match := 0
	for _, password := range passwords {
		want := Prove([]byte(password))
		match |= subtle.ConstantTimeCompare(want[:], proof[:])
	}
	return match == 1
}

// AppsWith returns the apps that have a password.
func (d *Directory) AppsWith(proof Proof) []keyspace.Name { return d.byPassword[proof] }

// ReadOnly reports whether a login that is in order may change nothing.
func (d *Directory) ReadOnly(login Login) bool {
	return d.Policy(login.Name).app.Users[login.User].ReadOnly
}

// Password returns the password to hand out for a login.
func (d *Directory) Password(login Login) (string, error) {
	passwords, err := d.passwordsOf(login)
	if err == nil {
		err = d.CheckName(login.Name)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", login, err)
	}
	return passwords[0], nil
}

// passwordsOf lets a user into only those namespaces whose own login is open.
func (d *Directory) passwordsOf(login Login) ([]string, error) {
	passwords, err := d.passwords(login.Name)
	if err != nil || login.User == "" {
		return passwords, err
	}
	user, found := d.Policy(login.Name).app.Users[login.User]
	if !found {
		return nil, errors.New("the app has no such user: add it under `users` in the config")
	}
	return user.Passwords, nil
}

func (d *Directory) passwords(name keyspace.Name) ([]string, error) {
	policy := d.Policy(name)
	switch {
	case policy == nil:
		return nil, errors.New("the config has no such app")
	case name.Tenant == "" && len(policy.app.Passwords) == 0:
		return nil, errors.New("the app has no password")
	case name.Tenant == "":
		return policy.app.Passwords, nil
	case policy.app.Tenants == nil:
		return nil, errors.New("the app has no tenants: give it tenants.secret in the config")
	}
	switch override := policy.app.Tenants.Overrides[name.Tenant]; {
	case override.Disabled:
		return nil, errors.New("the tenant is disabled")
	case policy.Assignments().Of(name.Tenant).Suspended:
		return nil, errors.New("the tenant is suspended")
	case len(override.Passwords) > 0:
		return override.Passwords, nil
	case policy.app.Tenants.Secret == "":
		return nil, errors.New("the app has no tenants.secret to derive a password from")
	}
	var derived []string
	for _, secret := range append([]string{policy.app.Tenants.Secret}, policy.app.Tenants.OtherSecrets...) {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(name.String()))
		derived = append(derived, hex.EncodeToString(mac.Sum(nil)))
	}
	return derived, nil
}
