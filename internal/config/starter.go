package config

import (
	"bytes"
	"crypto/rand"
	_ "embed" // for the template
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"unicode/utf8"
)

//go:embed starter.yaml.tmpl
var starterTemplate string

// Starter describes a first configuration file.
type Starter struct {
	Apps        []string
	Tenants     []string // those of Apps that have tenants
	Redis       string   // a URL; empty for a private Redis
	DataDir     string   // of the private Redis; may be empty
	Listen      string
	AdminListen string
}

// Render returns the commented file, with fresh secrets, once it has checked
// that the file would load from path. If a field of the file is at fault, the
// error is an *Error that names it.
func (s Starter) Render(path string) ([]byte, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	t, err := template.New("starter").Funcs(template.FuncMap{
		"literal":    literal,
		"secret":     rand.Text,
		"version":    func() int { return Version },
		"hasTenants": func(app string) bool { return slices.Contains(s.Tenants, app) },
	}).Parse(starterTemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := t.Execute(&text, s); err != nil {
		return nil, err
	}
	if _, err := Parse(path, text.Bytes(), func(string) (string, bool) { return "", false }); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}

func (s Starter) check() error {
	for i, app := range s.Apps {
		if _, err := parseAppName(app); err != nil {
			return fmt.Errorf("app %d: %w", i+1, err)
		}
		if slices.Contains(s.Apps[:i], app) {
			return fmt.Errorf("%s is named twice", app)
		}
	}
	for _, app := range s.Tenants {
		if !slices.Contains(s.Apps, app) {
			return fmt.Errorf("%q is to have tenants, but is not one of the apps", app)
		}
	}
	if !utf8.ValidString(s.Redis + " " + s.DataDir + " " + s.Listen + " " + s.AdminListen) {
		return errors.New("an address or path is not valid UTF-8")
	}
	return nil
}

// literal spells s so that it reads back as s. YAML's double quotes know all of
// Go's escapes.
func literal(s string) string {
	return strconv.Quote(strings.ReplaceAll(s, "${", "$${"))
}
