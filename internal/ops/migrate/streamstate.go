package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

func idOf(entry resp.Value) client.StreamID {
	if len(entry.Elems) == 0 {
		return client.StreamID{}
	}
	return client.ParseStreamID(entry.Elems[0].Text)
}

// A stream is all of a stream but its entries.
type stream struct {
	length               int
	added                int // -1 if the server does not count
	first, last, deleted client.StreamID
	groups               map[string]*group
	// special names what it has that no command of an older server can make.
	special string
}

type group struct {
	delivered client.StreamID
	read      int // -1 if it is not known
	consumers []string
	pending   map[client.StreamID]delivery
}

type delivery struct {
	consumer string
	count    string
	at       int64
}

func (d delivery) like(other delivery) bool {
	return d.consumer == other.consumer && d.count == other.count
}

func counter(v resp.Value) int {
	if v.Null {
		return -1
	}
	return v.Int()
}

// readStream returns nil if the key is no stream, or loses a group meanwhile. It reads
// the groups first, so that they name no entry beyond the last.
func (s *endpoint) readStream(name string, checkpoint func() error) (*stream, error) {
	st, b, torn := &stream{groups: map[string]*group{}}, s.batch(), false
	ask := func(then func(resp.Value), words ...string) {
		b.try(name, func(frame []byte) bool {
			torn = torn || resp.IsError(frame)
			if !torn {
				then(resp.Decode(frame))
			}
			return replaced(frame)
		}, words...)
	}
	var unfinished []func()
	var askPending func(groupName string, from client.StreamID)
	askPending = func(groupName string, from client.StreamID) {
		count := s.guard.keysPerStep()
		ask(func(reply resp.Value) {
			for _, e := range reply.Elems {
				from = idOf(e)
				st.groups[groupName].pending[from] = delivery{e.Elems[1].Text, e.Elems[3].Text, time.Now().UnixMilli() - int64(e.Elems[2].Int())}
				if e.Elems[2].Int() < 0 {
					st.special = "entries that XNACK has released"
				}
			}
			if len(reply.Elems) == count && from.Next() != (client.StreamID{}) {
				unfinished = append(unfinished, func() { askPending(groupName, from.Next()) })
			}
		}, "XPENDING", name, groupName, from.String(), "+", strconv.Itoa(count))
	}
	ask(func(reply resp.Value) {
		for _, e := range reply.Elems {
			groupName := e.Field("name").Text
			g := &group{delivered: client.ParseStreamID(e.Field("last-delivered-id").Text), read: counter(e.Field("entries-read")), pending: map[client.StreamID]delivery{}}
			st.groups[groupName], unfinished = g, append(unfinished, func() {
				askPending(groupName, client.StreamID{})
				ask(func(reply resp.Value) {
					for _, e := range reply.Elems {
						g.consumers = append(g.consumers, e.Field("name").Text)
					}
					slices.Sort(g.consumers)
				}, "XINFO", "CONSUMERS", name, groupName)
			})
		}
	}, "XINFO", "GROUPS", name)
	for b.queue().Len() > 0 {
		ask(st.take, "XINFO", "STREAM", name)
		if err := cmp.Or(b.run(), checkpoint()); err != nil || torn {
			return nil, err
		}
		for _, more := range unfinished {
			more()
		}
		unfinished = nil
	}
	return st, nil
}

func (st *stream) take(info resp.Value) {
	st.length, st.added, st.first = info.Field("length").Int(), counter(info.Field("entries-added")), idOf(info.Field("first-entry"))
	st.last, st.deleted = client.ParseStreamID(info.Field("last-generated-id").Text), client.ParseStreamID(info.Field("max-deleted-entry-id").Text)
	if info.Field("iids-tracked").Int() > 0 {
		st.special = "the ids of idempotent producers"
	}
}

// like reports whether a copy has all that the source's server knows of a stream, but for times.
func (st *stream) like(copied *stream) bool {
	counts := st.added >= 0
	return st.length == copied.length && st.first == copied.first && st.last == copied.last &&
		(!counts || (st.added == copied.added && st.deleted == copied.deleted)) &&
		maps.EqualFunc(st.groups, copied.groups, func(a, b *group) bool {
			return a.delivered == b.delivered && (!counts || min(a.read, st.added) == min(b.read, st.added)) &&
				slices.Equal(a.consumers, b.consumers) && maps.EqualFunc(a.pending, b.pending, delivery.like)
		})
}

// pendingAfter returns the ids that any group has pending, in order.
func (st *stream) pendingAfter(after client.StreamID) (ids []client.StreamID) {
	for _, g := range st.groups {
		for id := range g.pending {
			if id.Compare(after) > 0 {
				ids = append(ids, id)
			}
		}
	}
	slices.SortFunc(ids, client.StreamID.Compare)
	return slices.Compact(ids)
}

// entries gives visit the entries from one id to another, a page at a time, until it reports false.
func (s *endpoint) entries(name string, from, to client.StreamID, visit func(page []resp.Value) (more bool, err error)) error {
	for count := 16; from.Compare(to) <= 0; {
		page, size, err := s.readRange(name, from, to, count)
		if err != nil || len(page) == 0 {
			return err
		}
		last := idOf(page[len(page)-1])
		if more, err := visit(page); err != nil || !more || len(page) < count || last == to {
			return err
		}
		from = last.Next()
		count = grow(count, size, s.pageBytes())
	}
	return nil
}

func (s *endpoint) readRange(name string, from, to client.StreamID, count int) (page []resp.Value, size int, err error) {
	b := s.batch()
	b.try(name, func(frame []byte) bool {
		page = resp.Decode(frame).Elems
		size = len(frame)
		return replaced(frame)
	}, "XRANGE", name, from.String(), to.String(), "COUNT", strconv.Itoa(count))
	b.demand.replies += int64(s.pageBytes())
	err = b.run()
	return page, size, err
}

// has reports whether a stream has just these entries, from the first of them to the last.
func (s *endpoint) has(name string, page []resp.Value) (bool, error) {
	found, _, err := s.readRange(name, idOf(page[0]), idOf(page[len(page)-1]), len(page)+1)
	return slices.EqualFunc(page, found, sameEntry), err
}

func sameEntry(a, b resp.Value) bool {
	return idOf(a) == idOf(b) && slices.Equal(a.Elems[1].Texts(), b.Elems[1].Texts())
}
