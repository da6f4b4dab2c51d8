package worker

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// entryCopies are the entries that this process has put on a waiting list, and has not seen done. Their source
// has forgotten them, and a backend that restarts, evicts or is flushed may lose the list. The zero value is ready.
type entryCopies struct {
	mu       sync.Mutex
	byTenant map[string]map[string]bool
	bytes    int
}

func tenantOf(entry string) string {
	tenant, _, _ := strings.Cut(entry, "\x00")
	return tenant
}

func (c *entryCopies) full() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes >= maxWaitingBytes
}

func (c *entryCopies) add(entries []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byTenant == nil {
		c.byTenant = map[string]map[string]bool{}
	}
	for _, entry := range entries {
		tenant := tenantOf(entry)
		if c.byTenant[tenant] == nil {
			c.byTenant[tenant] = map[string]bool{}
		}
		c.byTenant[tenant][entry] = true
		c.bytes += len(entry)
	}
}

func (c *entryCopies) drop(entries []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range entries {
		tenant := tenantOf(entry)
		if c.byTenant[tenant][entry] {
			delete(c.byTenant[tenant], entry)
			c.bytes -= len(entry)
		}
		if len(c.byTenant[tenant]) == 0 {
			delete(c.byTenant, tenant)
		}
	}
}

func (c *entryCopies) tenants() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.byTenant))
}

// of returns a tenant's entries, oldest first.
func (c *entryCopies) of(tenant string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.byTenant[tenant]))
}
