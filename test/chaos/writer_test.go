//go:build chaos && unix

package chaos

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	writesPerLog = 500
	pushScript   = "return {redis.call('rpush', KEYS[1], ARGV[1]), ARGV[1]}"
)

// A writer appends numbered entries to lists of its own. Between them it reads a key
// that every namespace has, with another value.
type writer struct {
	*world

	name            string
	login, password string
	prefix, owner   string
	random          *rand.Rand

	writes       []write
	acknowledged atomic.Int64

	// increment is the last one of its counter that was acknowledged, with the new count as its position.
	increment  atomic.Pointer[write]
	reads      int
	staleReads []staleRead
}

// A write is what became of one entry.
type write struct {
	sent, answered time.Time
	position       int // in its list, from 1; 0 if it was not acknowledged
}

func tenantName(i int) string { return "tenant" + strconv.Itoa(i) }

func tenantPassword(login string) string {
	mac := hmac.New(sha256.New, []byte("secret"))
	mac.Write([]byte(login))
	return hex.EncodeToString(mac.Sum(nil))
}

func (w *world) newWriters() (writers []*writer) {
	add := func(login, password, prefix, owner string) {
		wr := &writer{world: w, name: fmt.Sprint("writer", len(writers)), login: login, password: password, prefix: prefix, owner: owner, random: random(len(writers))}
		c := wr.dial()
		defer c.Close()
		c.Want("SET "+prefix+"owner "+owner, "+OK")
		writers = append(writers, wr)
	}
	for i := range tenants {
		login := "prod.billing." + tenantName(i)
		add(login, tenantPassword(login), "", login)
		if i < 6 {
			add("prod.billing", "secret", "t:"+tenantName(i)+":", login)
		}
	}
	for _, login := range []string{"prod.auth", "prod.auth", "prod.shop", "prod.shop"} {
		add(login, "secret", "", login)
	}
	return writers
}

func (w *writer) dial() *redistest.Client {
	c := redistest.Dial(w, "unix:"+w.gateways[0].socket)
	c.Want("AUTH "+w.login+" "+w.password, "+OK")
	return c
}

func (w *writer) log(n int) string   { return fmt.Sprint(w.prefix, w.name, ":", n/writesPerLog) }
func (w *writer) entry(n int) string { return fmt.Sprint(w.name, "-", n) }

// open gives up on some slow gateways, as a client with a timeout does, and waits for others.
func (w *writer) open(r *rand.Rand) (*client.Conn, error) {
	endpoint := client.Endpoint{Network: "unix", Address: w.gateways[r.IntN(len(w.gateways))].socket, Username: w.login, Password: w.password}
	return endpoint.Open(w.Context(), []time.Duration{time.Second, 20 * time.Second}[r.IntN(2)])
}

func (w *writer) run(ctx context.Context) {
	for rest(ctx, w.random, 50*time.Millisecond) {
		console, err := w.open(w.random)
		if err != nil {
			continue
		}
		for rest(ctx, w.random, 30*time.Millisecond) && w.pipeline(console) == nil {
			continue
		}
		console.Close()
	}
}

func (w *writer) pipeline(console *client.Conn) error {
	var request []byte
	var takers []func(resp.Value) bool // Each reports whether the reply can be its command's.
	add := func(take func(resp.Value) bool, words ...string) {
		request, takers = resp.AppendCommand(request, words...), append(takers, take)
	}
	says := func(text string) func(resp.Value) bool { return func(v resp.Value) bool { return v.Text == text } }
	for range 1 + w.random.IntN(4) {
		n := len(w.writes)
		w.writes = append(w.writes, write{sent: time.Now()})
		pushed := func(v resp.Value) bool {
			w.writes[n].position, w.writes[n].answered = v.Int(), time.Now()
			w.acknowledged.Add(1)
			return v.Kind == ':' && v.Int() > 0
		}
		echoed := func(v resp.Value) bool {
			return len(v.Elems) == 2 && pushed(v.Elems[0]) && v.Elems[1].Text == w.entry(n)
		}
		switch w.random.IntN(4) {
		case 0:
			add(echoed, "EVAL", pushScript, "1", w.log(n), w.entry(n))
		case 1:
			add(says("OK"), "MULTI")
			add(says("QUEUED"), "RPUSH", w.log(n), w.entry(n))
			add(says("QUEUED"), "LINDEX", w.log(n), "-1")
			add(echoed, "EXEC")
		default:
			add(pushed, "RPUSH", w.log(n), w.entry(n))
			add(says(w.owner), "GET", w.prefix+"owner")
		}
	}
	if w.random.IntN(4) == 0 {
		sent := time.Now()
		add(func(v resp.Value) bool {
			w.increment.Store(&write{sent: sent, answered: time.Now(), position: v.Int()})
			return v.Kind == ':'
		}, "INCR", w.counter())
	}
	return console.Pipeline(request, len(takers), func(frame []byte) {
		if reply := resp.Decode(frame); !reply.IsError() && !takers[0](reply) {
			w.Errorf("at %s, %s of %s got a reply that is not its own, or is wrong: %s", time.Since(w.began), w.name, w.owner, reply)
		} else if reply.IsError() && strings.Contains(reply.Text, "is stopped") {
			w.Errorf("%s: %s", w.name, reply)
		}
		takers = takers[1:]
	})
}

type tally struct{ acknowledged, lostByRedis, doubtful, appliedAnyway, reads, staleByRedis int }

// check reads the writer's lists back.
func (w *writer) check(total *tally) {
	c := w.dial()
	defer c.Close()
	for first := 0; first < len(w.writes); first += writesPerLog {
		var reply resp.Value
		redistest.Eventually(w, "a list to be read", func() bool {
			reply = c.Do("LRANGE", w.log(first), "0", "-1")
			return !reply.IsError()
		})
		positions := map[string]int{}
		for i, entry := range reply.Texts() {
			if positions[entry] != 0 {
				w.Errorf("%s was applied twice, in %s", entry, w.owner)
			}
			positions[entry] = i + 1
		}
		w.checkLog(first, positions, total)
		for entry := range positions {
			w.Errorf("%s is in the list %s of %s", entry, w.log(first), w.owner)
		}
	}
}

// checkLog takes the writer's entries out of positions.
func (w *writer) checkLog(first int, positions map[string]int, total *tally) {
	before := 0
	for n := first; n < min(first+writesPerLog, len(w.writes)); n++ {
		write, position := w.writes[n], positions[w.entry(n)]
		delete(positions, w.entry(n))
		if write.position == 0 {
			total.doubtful++
			total.appliedAnyway += min(position, 1)
			continue
		}
		total.acknowledged++
		switch when := write.sent.Sub(w.began); {
		case position == 0 && overlaps(w.losses, write.sent, write.answered):
			total.lostByRedis++
		case position == 0:
			w.Errorf("%s of %s, sent at %s, was acknowledged and is lost", w.entry(n), w.owner, when)
		case position != write.position || position < before:
			w.Errorf("%s of %s, sent at %s, was acknowledged as number %d in its list, and is number %d, after %d", w.entry(n), w.owner, when, write.position, position, before)
		}
		before = max(before, position)
	}
}
