package main

import (
	"context"
	"errors"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/sublet/sublet"
)

const (
	plainName        = "plain GET/SET"
	goRedisName      = "go-redis/cache"
	goRedisLocalName = "go-redis/cache, local"
	asideName        = "rueidisaside"
	subletName       = "sublet"
	subletLocalName  = "sublet, local"
)

// A setup is what every contender is opened with.
type setup struct {
	addr string
	ttl  time.Duration
	load func(ctx context.Context, key string) (string, error)
}

// A instance reads through one cache, and stands for one process.
type instance struct {
	get   func(key string) (string, error)
	close func()
}

type contender struct {
	name string
	open func(context.Context, setup) (instance, error)
	// hitsOnly marks a local tier that hears of no expiry or invalidation in Redis.
	hitsOnly bool
}

func contenders() []contender {
	return []contender{
		{name: plainName, open: openPlain},
		{name: goRedisName, open: openGoRedisCache(false)},
		{name: subletName, open: openSublet(false)},
		{name: goRedisLocalName, open: openGoRedisCache(true), hitsOnly: true},
		{name: asideName, open: openAside},
		{name: subletLocalName, open: openSublet(true)},
	}
}

func openPlain(ctx context.Context, s setup) (instance, error) {
	r := redis.NewClient(&redis.Options{Addr: s.addr})
	get := func(key string) (string, error) {
		value, err := r.Get(ctx, key).Result()
		if !errors.Is(err, redis.Nil) {
			return value, err
		}
		if value, err = s.load(ctx, key); err != nil {
			return "", err
		}
		return value, r.Set(ctx, key, value, s.ttl).Err()
	}
	return instance{get, func() { _ = r.Close() }}, nil
}

func openGoRedisCache(local bool) func(context.Context, setup) (instance, error) {
	return func(ctx context.Context, s setup) (instance, error) {
		r := redis.NewClient(&redis.Options{Addr: s.addr})
		options := &cache.Options{Redis: r}
		if local {
			options.LocalCache = cache.NewTinyLFU(10*hitKeys, s.ttl)
		}
		c := cache.New(options)
		load := func(item *cache.Item) (any, error) { return s.load(ctx, item.Key) }
		get := func(key string) (value string, err error) {
			err = c.Once(&cache.Item{Ctx: ctx, Key: key, Value: &value, TTL: s.ttl, Do: load})
			return value, err
		}
		return instance{get, func() { _ = r.Close() }}, nil
	}
}

func openAside(ctx context.Context, s setup) (instance, error) {
	c, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{InitAddress: []string{s.addr}}})
	if err != nil {
		return instance{}, err
	}
	return instance{func(key string) (string, error) { return c.Get(ctx, s.ttl, key, s.load) }, c.Close}, nil
}

func openSublet(local bool) func(context.Context, setup) (instance, error) {
	return func(ctx context.Context, s setup) (instance, error) {
		config := sublet.Config{URL: "redis://" + s.addr, App: "bench.library"}
		if local {
			config.LocalBytes = 64 << 20
		}
		r, err := sublet.Open(ctx, config)
		if err != nil {
			return instance{}, err
		}
		c, err := sublet.New(r, "item", sublet.Options[string, string]{TTL: s.ttl, Load: s.load, Local: local})
		if err != nil {
			r.Close()
			return instance{}, err
		}
		ctx = sublet.WithTenant(ctx, "acme")
		return instance{func(key string) (string, error) { return c.Get(ctx, key) }, r.Close}, nil
	}
}
