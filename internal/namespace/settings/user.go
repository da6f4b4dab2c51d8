package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// userMark ends the user's name in a login. No other part of a login may hold it.
const userMark = "~"

// A User is a person or a program with a password of its own, for an app and each of its tenants.
type User struct {
	Passwords []string // any one logs in; the first is handed out
	ReadOnly  bool
}

// A Login is what a client logs in as: a namespace, or a user in one.
type Login struct {
	Name keyspace.Name
	User string // "" for the namespace's own login
}

// ParseLogin reads a namespace's name, which may follow USER~. Its errors never quote the text.
func ParseLogin(text string) (Login, error) {
	user, namespace, hasUser := strings.Cut(text, userMark)
	if !hasUser || strings.Contains(user, ".") { // After a dot, the mark is a slip in the namespace's name.
		name, err := keyspace.Parse(text)
		return Login{Name: name}, err
	}
	if err := CheckUserName(user); err != nil {
		return Login{}, err
	}
	name, err := keyspace.Parse(namespace)
	return Login{Name: name, User: user}, err
}

func (l Login) String() string {
	if l.User == "" {
		return l.Name.String()
	}
	return l.User + userMark + l.Name.String()
}

// CheckUserName reports what is wrong with a key of App.Users.
func CheckUserName(name string) error {
	if !keyspace.ValidPart([]byte(name)) {
		return errors.New("a user's name is 1 to 64 letters, digits, _ or -")
	}
	return nil
}

// CheckUser reports what is wrong with one of App.Users. It refuses a password that opens
// another of the app's logins, with which its holder could gain access or act under another's name.
func (a *App) CheckUser(name string) error {
	own := a.Users[name].Passwords
	shares := func(passwords []string) bool {
		return slices.ContainsFunc(own, func(password string) bool { return slices.Contains(passwords, password) })
	}
	if len(own) == 0 || slices.Contains(own, "") {
		return errors.New("a password is empty")
	}
	if shares(a.Passwords) {
		return errors.New("the user has the app's password; give it one of its own")
	}
	for other, user := range a.Users {
		if other != name && shares(user.Passwords) {
			return fmt.Errorf("the user has the password of %s; give each its own", other)
		}
	}
	if a.Tenants == nil {
		return CheckUserName(name)
	}
	if shares([]string{a.Tenants.Secret}) || shares(a.Tenants.OtherSecrets) {
		return errors.New("the user's password is tenants.secret, which gives every tenant's; give it one of its own")
	}
	for tenant, override := range a.Tenants.Overrides {
		if shares(override.Passwords) {
			return fmt.Errorf("the user has the password of the tenant %s; give it one of its own", tenant)
		}
	}
	return CheckUserName(name)
}
