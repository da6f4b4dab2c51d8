// Package rule works out what an event outdates. It does no I/O.
package rule

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
)

// One event may make names of maxBytes in all, with nameCost added for each.
const (
	maxBytes = 8 << 20
	nameCost = 32
)

var errTooMany = errors.New("it names more than 8 MiB of keys and tags")

// A Rule says what the events of some types outdate.
type Rule struct {
	Events     []string  // types, or patterns of them
	Tenant     *Template // nil for keys that belong to no tenant
	DB         int
	Keys, Tags []Template
}

// Takes reports whether the rule is for a type of event.
func (r *Rule) Takes(eventType string) bool {
	return slices.ContainsFunc(r.Events, func(p string) bool { return p == eventType || glob.Match(p, eventType) })
}

// A Set is an app's rules, and what they must keep to.
type Set struct {
	Rules    []Rule
	Tenanted bool
	Spelling keyspace.Spelling
	Shared   []string // the prefixes of a tenanted app's own keys
	// AllowUnmatched makes all names that are no tenant's the app's own.
	AllowUnmatched bool
	Streams        []string // which hold events, and no event may delete
}

// A Target is what one event outdates for one tenant, as that tenant sees it.
type Target struct {
	Rule                 *Rule // nil for an event that needs none
	Tenant               string
	DB                   int
	Keys, Patterns, Tags []string
}

// Takes reports whether any rule is for a type of event.
func (s *Set) Takes(eventType string) bool {
	return slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Takes(eventType) })
}

// Stem returns what starts a tenant's names, as its app sees them.
func (s *Set) Stem(tenant string) string { return s.Join(tenant, "") }

// Join returns a tenant's name for a key as its app sees it.
func (s *Set) Join(tenant, key string) string {
	if tenant == "" {
		return key
	}
	return s.Spelling.Join(tenant, key)
}

// CutStem reports whether a tenant's name for a key repeats the stem that Join adds, and returns what follows that.
func (s *Set) CutStem(tenant, key string) (rest string, repeats bool) {
	if tenant == "" || !strings.HasPrefix(key, s.Spelling.Lead()) {
		return key, false
	}
	rest, repeats = strings.CutPrefix(key[len(s.Spelling.Lead()):], tenant)
	if !repeats {
		return key, false
	}
	return strings.CutPrefix(rest, s.Spelling.End())
}

// Check reports what is wrong with a rule for the set's app.
func (s *Set) Check(r *Rule) error {
	if len(r.Keys)+len(r.Tags) == 0 {
		return errors.New("needs `keys` or `tags`")
	}
	for _, key := range r.Keys {
		if r.Tenant == nil && !s.owns(key.start(), key.constant()) {
			return errors.New("this app has tenants, so a rule needs `tenant`, unless each of its keys starts with a shared prefix")
		}
	}
	return nil
}

// owns reports whether a name with this start, or if whole this name, is sure to be no tenant's.
func (s *Set) owns(start string, whole bool) bool {
	if _, _, tenants := s.Spelling.Cut([]byte(start)); s.AllowUnmatched && !tenants && (whole || !s.Spelling.MayBegin([]byte(start))) {
		return true
	}
	return !s.Tenanted || slices.ContainsFunc(s.Shared, func(prefix string) bool { return strings.HasPrefix(start, prefix) })
}

// Protects reports whether a key, as the app sees it, must outlive every event.
func (s *Set) Protects(db int, key string) bool {
	return db == 0 && (slices.Contains(s.Streams, key) || strings.HasPrefix(key, keyspace.DeadLetters))
}

// Resolve appends what an event outdates. With an error, that is what could still
// be worked out: deleting is always safe. matched is false if no rule takes the type.
func (s *Set) Resolve(targets []Target, eventType string, data []byte) (_ []Target, matched bool, flaw error) {
	if err := checkType(eventType); err != nil {
		return targets, true, err
	}
	if eventType == event.Direct {
		targets, flaw = s.direct(targets, data)
		return targets, true, flaw
	}
	text, budget := "", maxBytes
	for i := range s.Rules {
		r := &s.Rules[i]
		if !r.Takes(eventType) {
			continue
		}
		if !matched {
			if err := checkData(data); err != nil {
				return targets, true, err
			}
			matched = true
			text = string(data)
		}
		target, err := r.resolve(s.Spelling, text, &budget)
		if errors.Is(err, errNoTenant) {
			continue
		}
		targets = append(targets, target)
		flaw = cmp.Or(flaw, err)
	}
	return targets, matched, flaw
}

// CheckEvent reports why no rule could be applied to an event.
func CheckEvent(eventType string, data []byte) error {
	return cmp.Or(checkType(eventType), checkData(data))
}

func checkType(eventType string) error {
	if eventType == "" || len(eventType) > event.MaxType {
		return fmt.Errorf("it needs a type of 1 to %d bytes", event.MaxType)
	}
	return nil
}

func checkData(data []byte) error {
	switch {
	case len(data) > event.MaxData:
		return fmt.Errorf("its data is larger than %d bytes", event.MaxData)
	case !IsJSON(data) || bytes.TrimSpace(data)[0] != '{':
		return errors.New("its data is not a JSON object")
	}
	return nil
}

var (
	errTenant = errors.New("its tenant is not one name")
	// errNoTenant is no flaw: the rule said that its tenant may be missing.
	errNoTenant = errors.New("it has no tenant")
)

func (r *Rule) resolve(spelling keyspace.Spelling, data string, budget *int) (t Target, flaw error) {
	t.Rule, t.DB = r, r.DB
	if r.Tenant != nil {
		var one [1]string
		names, err := r.Tenant.expand(one[:0], data, budget)
		if err == nil && len(names) == 0 && r.Tenant.optional() {
			return t, errNoTenant
		}
		if err != nil || len(names) != 1 {
			return t, cmp.Or(err, errTenant)
		}
		if err := spelling.Check(names[0]); err != nil {
			return t, fmt.Errorf("%w: %w", errTenant, err)
		}
		t.Tenant = names[0]
	}
	var err error
	for _, key := range r.Keys {
		if key.wild {
			t.Patterns, err = key.expand(t.Patterns, data, budget)
		} else {
			t.Keys, err = key.expand(t.Keys, data, budget)
		}
		flaw = cmp.Or(flaw, err)
	}
	for _, tag := range r.Tags {
		t.Tags, err = tag.expand(t.Tags, data, budget)
		flaw = cmp.Or(flaw, err)
	}
	return t, flaw
}

func (s *Set) direct(targets []Target, data []byte) (_ []Target, flaw error) {
	if err := checkData(data); err != nil {
		return targets, err
	}
	var names event.Names
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&names); {
	case names.Version > 1:
		return targets, fmt.Errorf("it is of version %d, and this sublet reads only version 1", names.Version)
	case err != nil:
		return targets, err
	case names.Tenant != "" && !s.Spelling.Valid(names.Tenant):
		return targets, fmt.Errorf("%w: %w", errTenant, s.Spelling.Check(names.Tenant))
	case names.DB < 0 || names.DB >= keyspace.Databases:
		return targets, errors.New("its db is not from 0 to 255")
	}
	t := Target{Tenant: names.Tenant, DB: names.DB}
	for _, key := range names.Keys {
		if t.Tenant != "" || s.owns(string(key), true) {
			t.Keys = append(t.Keys, string(key))
		} else {
			flaw = errors.New("it has no tenant, and names a key that does not start with a shared prefix")
		}
	}
	for _, tag := range names.Tags {
		t.Tags = append(t.Tags, string(tag))
	}
	return append(targets, t), flaw
}
