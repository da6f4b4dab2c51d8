package migrate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

// expirySlack allows for the clocks, when a change may be an expiry.
const expirySlack = time.Second

// openWriters connects to each of the backend's primaries, with a feed of what anyone else changes in the namespace.
// A transaction needs a connection that is never replaced unnoticed.
func (f *follower) openWriters(ctx context.Context) error {
	for _, p := range f.home.Servers().Primaries {
		server := *f.home.Endpoint(p.Address)
		listener, err := server.Open(ctx, f.settings.Timeout)
		if err != nil {
			return err
		}
		feed, err := client.NewChangeFeed(listener, nil)
		if err != nil {
			return err
		}
		f.appFeeds = append(f.appFeeds, feed)
		server.Name = f.writerStem() + f.token
		writer, err := server.Open(ctx, f.settings.Timeout)
		if err != nil {
			return err
		}
		f.writers[p.Address] = writer
		if err := writer.Track(feed.ID(), slices.Concat(f.space().Starts(), f.space().OtherDatabases())); err != nil {
			return fmt.Errorf("follow the app's own writes with CLIENT TRACKING: %w", err)
		}
	}
	return nil
}

func (f *follower) touch(stored string) {
	if _, ok := (outOfNamespace{f.adopter}).rename(stored); ok {
		f.touched[stored] = struct{}{}
	}
}

// noteAppWrites yields the keys that anyone else has changed. Where that may have been an expiry, the contents decide.
func (f *follower) noteAppWrites() error {
	if err := f.appFeeds.drain(f.touch); err != nil {
		return err
	}
	for names := range slices.Chunk(slices.Collect(maps.Keys(f.touched)), f.guard.keysPerStep()) {
		receipts, err := f.records.read(f.to, names)
		if err != nil {
			return err
		}
		yielded := map[string]receipt{}
		for stored, r := range receipts {
			soon := time.Now().Add(expirySlack).UnixMilli() + f.to.skew(stored)
			switch {
			case r.yielded:
			case r.byContents && len(r.imprint.at(math.MaxInt64)) == len(r.imprint): // They will still tell when the source changes.
			case r.byContents || len(r.imprint.at(soon)) < len(r.imprint):
				name, _ := f.mirror.back.rename(stored)
				f.mirror.dirty[name] = struct{}{}
			default:
				yielded[stored] = r
			}
		}
		if err := f.yield(yielded); err != nil {
			return err
		}
	}
	f.touched = map[string]struct{}{}
	return nil
}

// yield stores receipts that give their keys to the app.
func (f *follower) yield(receipts map[string]receipt) error {
	batches := map[*client.Conn]*batch{}
	for stored, r := range receipts {
		writer := f.writers[f.home.Owner(stored)]
		if writer == nil {
			return errReshaped
		}
		if batches[writer] == nil {
			batches[writer] = f.batchOn(writer)
		}
		r.yielded = true
		f.records.write(batches[writer], stored, r)
	}
	for _, b := range batches {
		if err := b.run(); err != nil {
			return err
		}
	}
	return nil
}
