package config

import (
	"errors"
	"regexp"
	"strings"

	"github.com/sublet/sublet/internal/limits/admission"
)

// minMemory is the least that a limit can be kept to, given how memory is measured.
const minMemory = 64 << 10

// limitsUnder reads limits. A memory limit needs a policy, its own or an inherited one.
func limitsUnder(inherited admission.Eviction) func(value) (admission.Limits, error) {
	return func(v value) (l admission.Limits, err error) {
		err = v.fields(fields{
			"memory":      into(&l.Memory, sizeFrom(minMemory)),
			"eviction":    into(&l.Eviction, value.eviction),
			"keep":        into(&l.Keep, listOf(looksSeveral, checkPattern)),
			"ops":         into(&l.Ops, between(1, 100_000_000)),
			"connections": into(&l.Connections, between(1, 10_000_000)),
		})
		if err == nil && l.Memory > 0 && l.Eviction == "" && inherited == "" {
			err = v.errorf("`memory` needs `eviction` beside it: allkeys-lru for a cache, noeviction for a queue, or volatile-lru")
		}
		return l, err
	}
}

func (v value) eviction() (admission.Eviction, error) {
	text, err := v.text()
	policy := admission.Eviction(strings.ToLower(text))
	if err == nil && policy != admission.AllKeys && policy != admission.Volatile && policy != admission.NoEviction {
		err = v.errorf("must be allkeys-lru, volatile-lru or noeviction")
	}
	return policy, err
}

func checkPattern(pattern string) error {
	if pattern == "" || len(pattern) > 1024 {
		return errors.New("a pattern such as queue:* holds 1 to 1024 bytes")
	}
	return nil
}

func (app *App) readNeeds(v value) error {
	needs := &app.Limits.Needs
	return v.fields(fields{
		"persistence": func(v value) (err error) {
			needs.Persistence, err = v.boolean()
			app.Ephemeral = !needs.Persistence
			return err
		},
		"version": into(&needs.Version, value.serverVersion),
	})
}

func (v value) serverVersion() (string, error) {
	text, err := v.text()
	if err == nil && !regexp.MustCompile(`^\d{1,4}(\.\d{1,4}){0,2}$`).MatchString(text) {
		err = v.errorf("must be a version such as 7.2")
	}
	return text, err
}
