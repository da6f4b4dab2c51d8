package client_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, address string) *client.Conn {
	t.Helper()
	conn, err := (&client.Endpoint{Network: "tcp", Address: address}).Open(t.Context(), redistest.Patience)
	must(t, err)
	return conn
}

func TestScanAndDelete(t *testing.T) {
	conn := open(t, redistest.Start(t, redistest.Default(t)).Addr)
	var batch client.Batch
	for i := range 1000 {
		batch.Add("", nil, "MSET", "a:"+strconv.Itoa(i), "v", "b:"+strconv.Itoa(i), "v")
	}
	must(t, batch.Run(conn))
	var keys []string
	for scan := (client.Scan{Match: "a:*"}); !scan.Done(); {
		must(t, scan.Step(conn, 100, func(key []byte) { keys = append(keys, string(key)) }))
	}
	deleted := 0
	batch.Unlink(&deleted, append(keys, "missing")...)
	must(t, batch.Run(conn))
	info, err := conn.Info("keyspace")
	must(t, err)
	if left := info.Part("db0", "keys"); deleted != 1000 || left != 1000 {
		t.Errorf("deleted %d keys, and left %d", deleted, left)
	}
}

func TestABatchFailsWithItsFirstHarmfulError(t *testing.T) {
	conn := open(t, redistest.Start(t, redistest.Default(t)).Addr)
	var batch client.Batch
	var last string
	batch.Select(3)
	batch.Add("", nil, "SET", "k", "v")
	batch.Try("", client.IsBlockedReply, "NOSUCHCOMMAND")
	batch.Add("", func([]byte) { t.Error("an error reply was passed on") }, "LLEN", "k")
	batch.Add("", nil, "INCR", "k")
	batch.Add("", func(frame []byte) { last = resp.Decode(frame).Text }, "GET", "k")
	if err := batch.Run(conn); client.ErrorCode(err) != "WRONGTYPE" || last != "v" || batch.Len() != 0 {
		t.Errorf("got %v and %q, with %d commands left", err, last, batch.Len())
	}
	if reply, err := conn.Call("GET", "k"); err != nil || !reply.Null {
		t.Errorf("the connection is not back in database 0: %v, %v", reply, err)
	}
}

func TestAChangeFeedHasEveryChangeAfterItsBarrier(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		address := redistest.Start(t, f).Addr
		var heard string
		feed, err := client.NewChangeFeed(open(t, address), func(m client.Message) { heard = string(m.Text()) }, "news")
		must(t, err)
		defer feed.Close()
		tracker, writer := open(t, address), redistest.Dial(t, address)
		must(t, tracker.Track(feed.ID(), []string{"a:"}))
		writer.Do("PUBLISH", "news", "hello")
		var changes []byte
		for i := range 100 {
			key := "a:" + strconv.Itoa(i)
			_, err := tracker.Call("SET", "a:own", "v")
			must(t, err)
			writer.Do("MSET", key, "v", "b:unwatched", "v")
			must(t, feed.Sync())
			changes = feed.Take(changes)
			got := ""
			for name := range client.Keys(changes) {
				got += fmt.Sprintf("%s ", name)
			}
			if got != key+" " || heard != "hello" {
				t.Fatalf("after a write of %s, got %q and the message %q", key, got, heard)
			}
		}
		writer.Do("FLUSHALL")
		if err := feed.Sync(); !errors.Is(err, client.ErrFlushed) || !errors.Is(feed.Err(), client.ErrFlushed) {
			t.Errorf("after a flush, got %v", err)
		}
	})
}

func TestAChangeFeedNeedsNoBarrierToHearOfOneSmallChange(t *testing.T) {
	address := redistest.Start(t, redistest.Default(t)).Addr
	feed, err := client.NewChangeFeed(open(t, address), nil)
	must(t, err)
	defer feed.Close()
	must(t, open(t, address).Track(feed.ID(), []string{"a:"}))
	writer := redistest.Dial(t, address)
	for range 10 { // Each but the first comes while the feed gathers, or after it has.
		writer.Do("SET", "a:k", "v")
		redistest.Eventually(t, "the change", func() bool { return len(feed.Take(nil)) > 0 })
	}
}
