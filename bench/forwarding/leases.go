package forwarding

import (
	"strconv"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A leaser speaks the lease commands to a gateway. To Redis it sends the scripts that a gateway runs for them.
type leaser struct {
	*rig.Conn

	scripted bool
	value    string
}

func dialLeaser(r *rig.Rig, w row, via route) leaser {
	l := leaser{Conn: r.Dial(via.Endpoint), scripted: via.proxy == nil, value: w.value()}
	if l.scripted {
		l.Do("SCRIPT", "LOAD", cacheentry.Scripts().Get.Body)
		l.Do("SCRIPT", "LOAD", cacheentry.Scripts().TimedFill.Body)
	}
	return l
}

func leaseScript(script *cacheentry.Script, key string, args ...string) []string {
	return append([]string{"EVALSHA", script.Digest, "3", key, cacheentry.EpochKey, cacheentry.ClockKey}, args...)
}

func (l leaser) get(key string) []string {
	if !l.scripted {
		return []string{"CACHE.GET", key}
	}
	const version, rejected, token, draw = "0", "", "8letters", "1"
	return leaseScript(cacheentry.Scripts().Get, key, version, rejected, token, strconv.FormatInt(cacheentry.LeaseLength.Milliseconds(), 10), draw)
}

// fill returns the command that ends the load for which a reply to get has given the lease.
func (l leaser) fill(key string, reply []byte) []string {
	const hour = "3600000"
	if !l.scripted {
		words := resp.Decode(reply).Texts()
		if len(words) != 2 || words[0] != "load" {
			l.Rig.Fatalf("CACHE.GET of an absent key gave %q", reply)
		}
		return []string{"CACHE.FILL", key, words[1], l.value, hour}
	}
	ticket := cacheentry.ParseLookup(reply).Ticket
	return leaseScript(cacheentry.Scripts().TimedFill, key, ticket.Token, ticket.Clock, cacheentry.Value, "0",
		strconv.FormatInt(ticket.Began, 10), hour, hour, cacheentry.Payload([]byte(l.value)))
}

// load takes the lease of an absent key, and fills it.
func (l leaser) load(key string) {
	var fill []string
	l.Queue(l.get(key)...)
	l.Exchange(func(frame []byte) {
		l.Accept(frame)
		fill = l.fill(key, frame)
	})
	if reply := l.Do(fill...); reply.Int() != 1 {
		l.Rig.Fatalf("the fill of %s gave %v", key, reply)
	}
}

func leaseHits(r *rig.Rig, w row, via route) sender {
	l := dialLeaser(r, w, via)
	for i := range w.keys {
		l.load(w.keyName(i))
	}
	return benchmark(r, w, via, l.get(w.pattern()))
}

// leaseLoads counts a request for each miss, fill and delete together. Each client has a key of its own.
func leaseLoads(r *rig.Rig, w row, via route) sender {
	clients := make([]func(), w.clients)
	for i := range clients {
		l, key := dialLeaser(r, w, via), w.keyName(i)
		clients[i] = func() {
			l.load(key)
			l.Do("DEL", key)
		}
	}
	return generate(w, clients)
}
