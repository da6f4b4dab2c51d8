package sublet

import (
	"context"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/redis/pipelined"
)

// fastRead settles the items that are plain hits, and returns those that need a closer look.
func (c *Cache[K, V]) fastRead(ctx context.Context, s scope, items []*item[K, V]) []*item[K, V] {
	client, sent := c.client, c.client.redis.Age()
	now, known := client.clock.Latest(sent)
	if !known || c.options.Tags != nil || c.options.Local || s.identity.unknown != nil {
		return items
	}
	g, keys := cacheentry.FastRead{Version: c.options.Version, Now: now}, make([]string, 2, 3)
	keys[1] = s.key(cacheentry.EpochKey, "")
	viaGateway := s.identity.own.prefix == ""
	if viaGateway {
		keys = append(keys, s.key(cacheentry.FastReadStem, g.Name()))
	}
	var one [1]rueidis.RedisResult // spares Get an allocation
	results := one[:]
	if len(items) > 1 {
		results = make([]rueidis.RedisResult, len(items))
	}
	client.redis.Do(ctx, pipelined.Route{Key: keys[1]}, results, func(b rueidis.Builder, i int) rueidis.Completed {
		keys[0] = items[i].stored
		return b.Mget().Key(keys...).Build()
	})
	var unsure []*item[K, V]
	for i, result := range results {
		it := items[i]
		absent := c.takeFastRead(it, g, result)
		// The script would only find it absent again. But a gateway counts a miss by that script.
		if !it.done && it.trouble == nil && (viaGateway || !absent) {
			unsure = append(unsure, it)
		}
	}
	return unsure
}

// takeFastRead reports whether the key holds neither an entry nor a lease.
func (c *Cache[K, V]) takeFastRead(it *item[K, V], g cacheentry.FastRead, result rueidis.RedisResult) (absent bool) {
	values, err := result.ToArray()
	if err != nil && unavailable(err) {
		it.trouble = err
	}
	if err != nil || len(values) < 2 { // A refusal may be only of MGET.
		return false
	}
	stored, _ := values[0].ToString()
	epoch, _ := values[1].ToString()
	if left := cacheentry.Left(g, stored, epoch); left > 0 {
		c.takeHit(it, cacheentry.ParseStored(stored, left))
	}
	return values[0].IsNil()
}
