package gateway

import (
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

// feedPing is how often a feed is pinged, so that a server's idle timeout spares it and a dead one is noticed.
const feedPing = 500 * time.Millisecond

// A feed hears the name of every key of one app that changes on one server. A worker's
// readers share it, because each BCAST prefix and each listener slows the server's writes.
type feed struct {
	feedKey

	w       *ioThread
	link    *upstream.Conn
	readers map[*reader]struct{}
}

type feedKey struct {
	pool *upstream.Pool
	app  keyspace.Space
}

// joinFeed adds a reader to the feed of its app on a server, which it opens if need be.
func (w *ioThread) joinFeed(r *reader, to stop) *feed {
	key := feedKey{to.pool, r.ns.name.AppName().In(to.at.space.Layout)}
	f := w.feeds[key]
	if f == nil {
		f = &feed{feedKey: key, w: w, readers: map[*reader]struct{}{}}
		f.link = to.pool.Take(resp.RESP3, f)
		words := append([]string{"CLIENT", "TRACKING", "ON", "BCAST"}, everyPrefix(key.app)...)
		f.link.SendOne(f, resp.AppendCommand(nil, words...))
		w.feeds[key] = f
	}
	f.readers[r] = struct{}{}
	return f
}

// everyPrefix returns the options of CLIENT TRACKING BCAST that cover a namespace in all databases.
func everyPrefix(space keyspace.Space) []string {
	return prefixOptions(slices.Concat(space.Starts(), space.OtherDatabases()))
}

func prefixOptions(prefixes []string) (words []string) {
	for _, prefix := range prefixes {
		words = append(words, "PREFIX", prefix)
	}
	return words
}

func (f *feed) leave(r *reader) {
	delete(f.readers, r)
	if len(f.readers) == 0 {
		f.link.Close()
		delete(f.w.feeds, f.feedKey)
	}
}

func (w *ioThread) pingFeeds() {
	if w.now%feedPing != 0 {
		return
	}
	for _, f := range w.feeds {
		f.link.SendOne(upstream.Discard{}, resp.AppendCommand(nil, "PING"))
	}
}

// Reply is for the link, and gets the answer to CLIENT TRACKING.
func (f *feed) Reply(part []byte, _ bool) {
	if resp.IsError(part) {
		f.Lost()
	}
}

// Unanswered is for the link, which calls Lost next.
func (f *feed) Unanswered(upstream.Fault) {}

// Lost is for the link.
func (f *feed) Lost() {
	for _, r := range slices.Collect(maps.Keys(f.readers)) {
		r.s.lose()
		r.s.endTracking(true)
	}
}

// Pushed is for the link. A null names no key: each session hears that on its own link.
func (f *feed) Pushed(frame []byte) bool {
	_, values := resp.Elements(frame)
	kind, list, _ := resp.CutBulk(values)
	if string(kind) != "invalidate" || resp.IsNull(list) {
		return true
	}
	for n, names := resp.Elements(list); n > 0; n-- {
		var stored []byte
		stored, names, _ = resp.CutBulk(names)
		for _, owner := range keyspace.Owners(stored) {
			f.w.namespaces[owner].changed(stored)
			f.w.operated[owner].changed(stored)
		}
	}
	return true
}
