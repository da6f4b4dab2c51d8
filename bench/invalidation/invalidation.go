// Package invalidation measures how soon a worker deletes what an event outdates.
// It sees a worker only by what that does to Redis.
package invalidation

import (
	"fmt"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/binarytest"
)

const tenants = 500

const configuration = `backends: {main: 'redis://%s'}
apps:
  prod.billing:
    password: unused
    tenants: {secret: unused}
    invalidation:
      sources: [%s]
      rules: [{event: invoice.updated, tenant: "{tenantId}", keys: ["invoice:{invoiceId}"]}]
`

func dataOf(n int) string {
	return fmt.Sprintf(`{"tenantId": "tenant%d", "invoiceId": %d}`, n%tenants, n)
}

// keyOf is what event n outdates.
func keyOf(n int) string { return fmt.Sprintf("prod:billing:t:tenant%d:invoice:%d", n%tenants, n) }

// A backend is the Redis from which keys are deleted.
type backend struct {
	*rig.Conn

	at rig.Endpoint
}

func startBackend(r *rig.Rig) backend {
	at := r.StartRedis()
	return backend{r.Dial(at), at}
}

// StartWorker starts a worker that takes events from a source, and deletes from a Redis.
func StartWorker(r *rig.Rig, redis rig.Endpoint, source string) *binarytest.Daemon {
	return r.StartSublet("worker", fmt.Sprintf(configuration, redis.Addr, source))
}

// SetKey returns the command that writes what event n outdates.
func SetKey(n int) []string { return []string{"SET", keyOf(n), "a cached invoice"} }

// reset leaves Redis with only the keys of the first events.
func (b backend) reset(events int) {
	b.Do("FLUSHALL")
	b.Load(events, SetKey)
}
