package sublet

import (
	"context"
	"errors"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// anchorKey never exists. Declared to a script, it has a Cluster refuse that script for
// as long as the slot migrates, when the records of its tags may be on another node.
const anchorKey = keyspace.LibraryContext + ":anchor"

var errSpread = errors.New("the app has `placement: spread`, and the library needs a tenant's keys in one slot")

// joinCluster replaces the connection to one node with one to the whole Cluster, and
// learns in which layout a gateway keeps the app's keys there.
func (c *Client) joinCluster(ctx context.Context, options rueidis.ClientOption) error {
	// A redirected command would go without its CLIENT CACHING, so all reads are tracked.
	options.ForceSingleClient, options.ClientTrackingOptions = false, []string{}
	whole, err := rueidis.NewClient(options)
	if err != nil {
		return err
	}
	c.redis.Close()
	c.redis, c.cluster = whole, true
	layout, err := whole.Do(ctx, whole.B().Hget().Key(keyspace.PlacementKey).Field(keyspace.LayoutStem+c.app).Build()).ToString()
	switch {
	case err != nil && !rueidis.IsRedisNil(err):
		return err
	case layout == keyspace.Plain.String():
		return errSpread
	}
	c.prefix = c.login.In(keyspace.Pinned).Prefix(0).String()
	if layout == keyspace.Pinned.String() {
		c.tenants = scope{prefix: c.prefix, spelling: keyspace.Tenants()}
	} else {
		c.tenants = scope{prefix: c.login.Prefix(0).String(), spelling: keyspace.TaggedTenants()}
	}
	return nil
}

// pingAll proves that no node has an invalidation still on its way.
func (c *Client) pingAll() error {
	if !c.cluster {
		return c.ping(c.redis)
	}
	for _, node := range c.redis.Nodes() {
		if err := c.ping(node); err != nil {
			return err
		}
	}
	return nil
}
