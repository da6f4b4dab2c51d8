//go:build frameworks

package frameworks

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A cachingClient is a rueidis client of one copy.
type cachingClient struct {
	rueidis.Client

	t *testing.T
}

func (c *instance) cachingClient() cachingClient {
	option := rueidis.MustParseURL(c.url())
	option.PipelineMultiplex = -1 // One connection, so that invalidations of different keys keep their order.
	client, err := rueidis.NewClient(option)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return cachingClient{client, c.t}
}

func (c cachingClient) do(command rueidis.Completed) {
	c.t.Helper()
	if err := c.Do(c.t.Context(), command).Error(); err != nil {
		c.t.Fatal(err)
	}
}

func (c cachingClient) set(key, value string) {
	c.t.Helper()
	c.do(c.B().Set().Key(key).Value(value).Build())
}

// get returns a key's value, empty if it has none, and whether that came from the client's own cache.
func (c cachingClient) get(key string) (string, bool) {
	c.t.Helper()
	result := c.DoCache(c.t.Context(), c.B().Get().Key(key).Cache(), time.Hour)
	value, err := result.ToString()
	if err != nil && !rueidis.IsRedisNil(err) {
		c.t.Fatal(err)
	}
	return value, result.IsCacheHit()
}

func (c cachingClient) await(key, want string) {
	c.t.Helper()
	redistest.Eventually(c.t, "the invalidation of "+key, func() bool {
		value, _ := c.get(key)
		return value == want
	})
}

func (c cachingClient) want(key, want string, wantHit bool) {
	c.t.Helper()
	if value, hit := c.get(key); value != want || hit != wantHit {
		c.t.Fatalf("%s is %q, from the cache: %t; want %q, %t", key, value, hit, want, wantHit)
	}
}

func TestRueidis(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		var readers, writers [2]cachingClient
		for i, c := range w.copies() {
			readers[i], writers[i] = c.cachingClient(), c.cachingClient()
		}
		for mine, theirs := range []int{1, 0} {
			var prices [2]string
			for i, c := range w.copies() {
				prices[i] = fmt.Sprint(c.login, " in round ", mine)
				writers[i].set("price", prices[i])
				readers[i].await("price", prices[i])
				readers[i].want("price", prices[i], true)
			}
			w.wantStored(0, "price")

			// Once a later invalidation has reached the neighbour, a stray one would have too.
			undisturbed := func(marker string) {
				readers[theirs].want(marker, "", false)
				writers[theirs].set(marker, "set")
				readers[theirs].await(marker, "set")
				readers[theirs].want("price", prices[theirs], true)
			}
			writers[mine].set("price", "changed")
			readers[mine].await("price", "changed")
			undisturbed("after-set")

			writers[mine].do(writers[mine].B().Flushall().Build())
			readers[mine].await("price", "")
			undisturbed("after-flush")
		}
	})
}
