package migrate

import (
	"context"
	"fmt"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

// feeds are the change feeds of a backend's primaries. Each connection tracks for
// itself, so no part of a feed can be lost unnoticed.
type feeds []*client.ChangeFeed

func openFeeds(ctx context.Context, c *client.Client, timeout time.Duration, prefixes []string) (all feeds, err error) {
	for _, p := range c.Servers().Primaries {
		feed, err := openFeed(ctx, c.Endpoint(p.Address), timeout, prefixes)
		if err != nil {
			all.close()
			return nil, fmt.Errorf("follow changes with CLIENT TRACKING: %w", err)
		}
		all = append(all, feed)
	}
	return all, nil
}

func openFeed(ctx context.Context, server *client.Endpoint, timeout time.Duration, prefixes []string) (*client.ChangeFeed, error) {
	conn, err := server.Open(ctx, timeout)
	if err != nil {
		return nil, err
	}
	if err := conn.Track(conn.ID(), prefixes); err != nil {
		conn.Close()
		return nil, err
	}
	return client.NewChangeFeed(conn, nil)
}

func (all feeds) close() {
	for _, feed := range all {
		feed.Close()
	}
}

// poll gives changed the names that have come, after some barriers: see ChangeFeed.Sync.
func (all feeds) poll(barriers int, changed func(name string)) error {
	for _, feed := range all {
		err := feed.Err()
		for i := 0; i < barriers && err == nil; i++ {
			err = feed.Sync()
		}
		if err != nil {
			return fmt.Errorf("the feed of changes was lost: %w", err)
		}
		for name := range client.Keys(feed.Take(nil)) {
			changed(string(name))
		}
	}
	return nil
}

// drain is poll for every change made before the call.
func (all feeds) drain(changed func(name string)) error { return all.poll(2, changed) }
