package config

import (
	"github.com/sublet/sublet/internal/namespace/settings"
)

// readUsers needs the passwords of the app and its tenants to have been read.
func (app *App) readUsers(v value) error {
	app.Users = map[string]settings.User{}
	return v.entries(func(name string, entry value) error {
		if err := settings.CheckUserName(name); err != nil {
			return entry.fault(err)
		}
		var user settings.User
		err := entry.fields(fields{
			"password": into(&user.Passwords, value.passwords),
			"access":   into(&user.ReadOnly, value.readOnly),
		}, "password", "access")
		if err != nil {
			return err
		}
		app.Users[name] = user
		return entry.fault(app.CheckUser(name))
	})
}

func (v value) readOnly() (bool, error) {
	access, err := v.text()
	if err == nil && access != "read" && access != "write" {
		err = v.errorf("must be read or write")
	}
	return access == "read", err
}
