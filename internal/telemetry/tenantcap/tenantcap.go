// Package tenantcap bounds how many tenants the library's metrics name. It knows
// no metrics system.
package tenantcap

import (
	"cmp"
	"strings"
	"sync"
)

// Other is the label of every tenant past the cap. No tenant can have this name.
const Other = "(other)"

// A Cap admits the first tenants that it sees, and never forgets one, so that no
// tenant's counts move between series. It is safe for concurrent use.
type Cap struct {
	limit int

	mu    sync.RWMutex
	named map[string]struct{}
}

// New returns a cap of limit tenants: 100 for zero, and none if it is negative.
func New(limit int) *Cap {
	return &Cap{limit: cmp.Or(limit, 100), named: map[string]struct{}{}}
}

// Label returns the tenant, or Other. The empty tenant of a shared cache takes no place.
func (c *Cap) Label(tenant string) string {
	c.mu.RLock()
	_, named := c.named[tenant]
	full := len(c.named) >= c.limit
	c.mu.RUnlock()
	if named || tenant == "" {
		return tenant
	}
	if !full && c.admit(tenant) {
		return tenant
	}
	return Other
}

func (c *Cap) admit(tenant string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.named) < c.limit {
		c.named[strings.Clone(tenant)] = struct{}{} // The name may be part of a whole request.
	}
	_, named := c.named[tenant]
	return named
}
