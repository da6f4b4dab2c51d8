package jobs

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/internal/redis/resp"
)

// rest is how long a writer waits between two rounds.
const rest = 2 * time.Millisecond

// A writer rewrites a random key in each round, and counts its rounds in a key of its own.
// So a write that is lost or doubled shows in the next reply.
type writer struct {
	conn    *rig.Conn
	counter string
	keys    int

	rounds  int
	stall   time.Duration
	failure error
}

func (w *writer) run(ctx context.Context) {
	for ; ctx.Err() == nil && w.failure == nil; time.Sleep(rest) {
		w.rounds++
		request := resp.AppendCommand(resp.AppendCommand(nil, shopWrite("", rand.IntN(w.keys), strconv.Itoa(w.rounds))...), "INCR", w.counter)
		var replies []resp.Value
		began := time.Now()
		w.failure = w.conn.Pipeline(request, 2, func(frame []byte) { replies = append(replies, resp.Decode(frame)) })
		w.stall = max(w.stall, time.Since(began))
		if w.failure == nil && (replies[0].IsError() || replies[1].Int() != w.rounds) {
			w.failure = fmt.Errorf("round %d of %s got %v", w.rounds, w.counter, replies)
		}
	}
}
