package keyindex

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// maxMatchSteps bounds the matching for one page, since the app's other tenants wait meanwhile.
const maxMatchSteps = 20_000_000

// A question is a query for one index.
type question struct {
	Query
	findings

	source Source
	asked  time.Time
	answer func(findings)
}

// findings are one index's part of a Page.
type findings struct {
	keys    []Key
	next    Position
	checked int
	err     error
}

// answerWaiting answers all who wait, after one barrier. Small pages share a round trip.
func (x *index) answerWaiting() error {
	if err := x.feed.Sync(); err != nil {
		return err
	}
	if err := x.takeChanges(); err != nil {
		return err
	}
	for len(x.waiting) > 0 {
		taken := 0
		for names := 0; taken < len(x.waiting) && names < PageNames; taken++ {
			q := x.waiting[taken]
			if q.source.Slots != x.slots {
				return errReshaped
			}
			x.lookUp(q)
			names += len(q.keys)
		}
		if err := x.confirm(x.waiting[:taken]); err != nil {
			return err
		}
		for _, q := range x.waiting[:taken] {
			q.answer(q.findings)
		}
		x.waiting = x.waiting[taken:]
	}
	x.waiting = nil
	return nil
}

// lookUp finds the names that may be a question's keys.
func (x *index) lookUp(q *question) {
	from := q.From
	if q.Anywhere {
		from = max(from, x.names.anywhere(q.Range))
	}
	steps := maxMatchSteps
	q.keys, q.next = x.names.page(q.Range, from, func(stored []byte) bool {
		return glob.MatchWithin(q.source.Pattern, string(stored), &steps)
	})
	if steps < 0 {
		q.keys, q.err = nil, ErrUnavailable
	}
}

// confirm leaves the questions with the keys that exist, and forgets the other names.
// Neither PTTL nor TYPE counts as a use of a key.
func (x *index) confirm(questions []*question) error {
	var request []byte
	count := 0
	for _, q := range questions {
		command := "PTTL"
		if q.Type != "" {
			command = "TYPE"
		}
		for _, key := range q.keys {
			request = resp.AppendBulk(resp.AppendBulk(resp.AppendArray(request, 2), command), key.Stored)
		}
		count += len(q.keys)
	}
	replies := make([]string, 0, count)
	var failure error
	err := x.conn.Pipeline(request, count, func(frame []byte) {
		switch refusal, _ := cluster.Refused(frame); {
		case refusal == cluster.Moved: // It was left over from a slot that has gone, unless checkSlots fails.
			frame = []byte(":-2")
		case refusal != cluster.None:
			failure = errUnsteady
		case resp.IsError(frame):
			failure = asRefusal(&client.ReplyError{Command: "PTTL", Text: resp.Decode(frame).Text})
		}
		replies = append(replies, string(bytes.TrimSpace(frame[1:])))
	})
	if err := cmp.Or(err, failure); err != nil {
		return err
	}
	for _, q := range questions {
		q.checked = len(q.keys)
		x.sift(q, replies[:q.checked])
		replies = replies[q.checked:]
	}
	return x.checkSlots()
}

func (x *index) sift(q *question, replies []string) {
	kept := q.keys[:0]
	for i, key := range q.keys {
		switch reply := replies[i]; {
		case reply == "-2" || reply == "none":
			x.names.remove(key.Stored)
		case q.Type == "":
			key.TTL, _ = strconv.ParseInt(reply, 10, 64)
			kept = append(kept, key)
		case q.Type == reply:
			kept = append(kept, key)
		}
	}
	q.keys = kept
}
