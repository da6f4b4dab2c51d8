package stampede

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet/test/harness/redistest"
)

// newRedis returns a client that sends nothing twice.
func newRedis(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	options.PoolSize, options.MaxRetries = readersPerProcess, -1
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = redistest.Patience, redistest.Patience, redistest.Patience
	return redis.NewClient(options), nil
}

// getThenSet is cache-aside code that knows nothing of the shield. It has a
// connection to itself, as a PHP or Python worker does: the shield never makes a
// lease's own connection wait, so readers that share one would each load.
func getThenSet(ctx context.Context, conn *redis.Conn, key string, ttl time.Duration, load func() (int, error)) (int, error) {
	value, err := conn.Get(ctx, key).Int()
	if !errors.Is(err, redis.Nil) {
		return value, err
	}
	if value, err = load(); err != nil {
		return 0, err
	}
	return value, conn.Set(ctx, key, value, ttl).Err()
}
