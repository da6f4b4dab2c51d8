package rule

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Tenants returns those that an event's data names. The data may be cut short, and its
// rule may have changed since, so every rule is asked, whatever types it takes.
func (s *Set) Tenants(data string) (named []string) {
	for _, r := range s.Rules {
		if r.Tenant != nil {
			budget := maxBytes
			named, _ = r.Tenant.expand(named, data, &budget)
		}
	}
	if direct := gjson.Get(data, "tenant").String(); direct != "" {
		named = append(named, direct)
	}
	return named
}

// Concerns reports whether an event's data is about a tenant. If it names none, it is
// enough that the data holds the tenant's name as a string.
func (s *Set) Concerns(tenant, data string) bool {
	if named := s.Tenants(data); len(named) > 0 {
		return slices.Contains(named, tenant)
	}
	// Many encoders escape what an id may hold, such as é, + and =.
	unescaped := regexp.MustCompile(`(\\u[[:xdigit:]]{4})+`).ReplaceAllStringFunc(data, func(escapes string) string {
		return gjson.Parse(`"` + escapes + `"`).String()
	})
	return strings.Contains(unescaped, strconv.Quote(tenant))
}
