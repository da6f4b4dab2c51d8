// Cacheuser does one thing to each of many keys, from many goroutines. It is a program of
// its own so that its peak memory is the library's. `go run ./bench -scenarios jobs` runs it:
//
//	cacheuser get|fill|hit|delete URL APP KEYS VALUE_BYTES
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet"
)

const callers = 64

type plan struct {
	verb, url, app string
	keys           int
	value          string
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 5 {
		return errors.New("run `go run ./bench -scenarios jobs` at the root of the repository")
	}
	keys, badKeys := strconv.Atoi(args[3])
	size, badSize := strconv.Atoi(args[4])
	if err := cmp.Or(badKeys, badSize); err != nil {
		return err
	}
	p := plan{args[0], args[1], args[2], keys, strings.Repeat(".", size)}
	if p.verb == "get" {
		return p.plainGets(ctx)
	}
	return p.useCache(ctx)
}

// plainGets uses the client on which the library is built, with all callers on one connection as the library has them.
func (p plan) plainGets(ctx context.Context) error {
	options, err := rueidis.ParseURL(p.url)
	if err != nil {
		return err
	}
	options.PipelineMultiplex = -1
	c, err := rueidis.NewClient(options)
	if err != nil {
		return err
	}
	defer c.Close()
	return each(p.keys, func(key int) error {
		return p.check(c.Do(ctx, c.B().Get().Key("plain:"+strconv.Itoa(key)).Build()).ToString())
	})
}

func (p plan) useCache(ctx context.Context) error {
	client, err := sublet.Open(ctx, sublet.Config{URL: p.url, App: p.app, Timeout: time.Minute})
	if err != nil {
		return err
	}
	defer client.Close()
	var loads atomic.Int64
	cache, err := sublet.New(client, "item", sublet.Options[int, string]{TTL: time.Hour, Load: func(context.Context, int) (string, error) {
		loads.Add(1)
		return p.value, nil
	}})
	if err != nil {
		return err
	}
	ctx = sublet.WithTenant(ctx, "acme")
	if p.verb == "delete" {
		return each(p.keys, func(key int) error { return cache.Invalidate(ctx, key) })
	}
	err = each(p.keys, func(key int) error { return p.check(cache.Get(ctx, key)) })
	want := int64(p.keys)
	if p.verb == "hit" {
		want = 0
	}
	if err == nil && loads.Load() != want {
		return fmt.Errorf("%d keys were loaded, and not %d", loads.Load(), want)
	}
	return err
}

func (p plan) check(value string, err error) error {
	if err == nil && value != p.value {
		return fmt.Errorf("a key has the wrong value %.40q", value)
	}
	return err
}

// each shares the keys among the callers, and returns one of their errors.
func each(keys int, use func(key int) error) error {
	var errs [callers]error
	var running sync.WaitGroup
	for i := range callers {
		running.Go(func() {
			for key := i; key < keys && errs[i] == nil; key += callers {
				errs[i] = use(key)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs[:]...)
}
