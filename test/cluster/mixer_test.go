package cluster

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

//nolint:gochecknoglobals // Flags.
var (
	mixSeed  = flag.Uint64("mix.seed", 1, "the seed of the mixer's clients")
	mixMoves = flag.Int("mix.moves", 4, "how many slots move under them")
)

// withSide adds a standalone backend. The tenant far of prod.billing lives there, and
// so does prod.shop, but for its tenant a.
func withSide(side *redistest.Server) func(*gatewaytest.Setup) {
	return func(s *gatewaytest.Setup) {
		s.Backends["side"] = client.Endpoint{Network: "tcp", Address: side.Addr}
		s.Apps["prod.billing"].Tenants.Overrides = map[string]settings.Override{"far": {Backend: "side"}}
		shop := s.Apps["prod.shop"]
		shop.Backend, shop.Tenants = "side", &settings.Tenants{Secret: "shop-secret", Shared: []string{"plans:"}, Overrides: map[string]settings.Override{"a": {Backend: "main"}}}
	}
}

// A mixer is a client that pipelines random commands on keys of its own, and knows each reply.
type mixer struct {
	*rand.Rand

	w               *world
	id              int
	login, password string
	stems           []string
	faulty          *atomic.Bool // a node may be dead

	lives         int
	counts        map[string]int
	proto         int
	tracking, own bool
	request       []byte
	lines, wants  []string
}

// add appends a command. In a reply, ... stands for any text, and | between alternatives.
func (m *mixer) add(line string, wants ...string) {
	m.request = resp.AppendCommand(m.request, strings.Fields(line)...)
	for _, want := range wants {
		m.lines, m.wants = append(m.lines, line[:min(len(line), 100)]), append(m.wants, want)
	}
}

func (m *mixer) logIn() {
	m.add("AUTH "+m.login+" "+m.password, "+OK")
}

func (m *mixer) compose() {
	k := fmt.Sprint(m.stems[m.IntN(len(m.stems))], m.id, ".", m.lives, ":")
	n, fresh := k+"n", fmt.Sprint(k, m.Uint32())
	next := func() string {
		m.counts[n]++
		return fmt.Sprint(":", m.counts[n])
	}
	m.add("INCR "+n, next())
	now := fmt.Sprintf(`"%d"`, m.counts[n])
	switch push := strings.Repeat(">", m.proto-2); m.IntN(22) {
	case 0:
		m.add("SET "+fresh+" v", "+OK")
		m.add("MGET "+n+" "+fresh, "["+now+` "v"]`)
		m.add("DEL "+fresh, ":1")
	case 1:
		m.add("MULTI", "+OK")
		m.add("INCR "+n, "+QUEUED")
		m.add("SELECT 0", "+QUEUED")
		m.add("EVAL return(redis.call('incr',KEYS[1])) 1 "+n, "+QUEUED")
		m.add("EXEC", "["+next()+" +OK "+next()+"]")
	case 2:
		m.add("WATCH "+n+" "+fresh, "+OK")
		m.add("INCR "+n, next())
		m.add("MULTI", "+OK")
		m.add("INCR "+n, "+QUEUED")
		m.add("EXEC", "nil")
	case 3:
		m.add("WATCH "+fresh, "+OK")
		m.add("GET "+n, now)
		m.add([]string{"UNWATCH", "WATCH " + n}[m.IntN(2)], "+OK")
		m.add("MULTI", "+OK")
		m.add("GET "+n, "+QUEUED")
		m.add("EXEC", "nil|["+now+"]")
	case 4:
		m.add("RPUSH "+fresh+" job", ":1")
		m.add("BLPOP "+fresh+" 1", `["`+fresh+`" "job"]`)
	case 5:
		m.add("BLPOP "+fresh+" 0.001", "nil")
	case 6:
		m.add("SUBSCRIBE "+fresh, push+`["subscribe" "`+fresh+`" :1]`)
		m.add("SUNSUBSCRIBE "+m.stems[0]+"none", push+`["sunsubscribe" ...`)
		m.add("PING", `+PONG|["pong" ""]`)
		m.add("UNSUBSCRIBE", push+`["unsubscribe" "`+fresh+`" :0]`)
	case 7:
		m.proto = 2 + m.IntN(2)
		m.add(fmt.Sprint("HELLO ", m.proto), `..."proto"...`)
	case 8:
		m.add("RESET", "+RESET")
		m.logIn()
		m.proto, m.tracking = 2, false
	case 9:
		m.add("CLIENT REPLY OFF")
		m.add("INCR " + n)
		next()
		m.add("CLIENT REPLY ON", "+OK")
	case 10:
		big := strings.Repeat("x", 1<<(12+m.IntN(9)))
		m.add("SET "+fresh+" "+big, "+OK")
		m.add("GETDEL "+fresh, `"`+big+`"`)
	case 11:
		if m.own && !m.tracking {
			m.add("CLIENT TRACKING ON"+[]string{"", " OPTOUT", " BCAST PREFIX " + k}[m.IntN(3)], "+OK")
		} else {
			m.add("CLIENT TRACKING OFF", "+OK")
		}
		m.tracking = m.own && !m.tracking
	case 12:
		m.add("EVAL return(redis.call('incr',ARGV[1])) 0 "+n, next())
		m.add(`EVAL return{err='MOVED\0321\032:1'} 1 `+n, "-MOVED 1 :1")
	case 13:
		m.add("SET "+fresh+" v", "+OK")
		m.add("KEYS "+fresh+"*", `["`+fresh+`"]`)
		m.add("RENAME "+fresh+" "+fresh+"x", "+OK")
		m.add("GETDEL "+fresh+"x", `"v"`)
	case 14:
		m.add("WAIT 0 0", ":...")
	case 15:
		page := m.stems[0] + "page:" + fmt.Sprint(m.id, ".", m.Uint32())
		m.add("SET "+page+" v", "+OK")
		m.add("GET "+page, `"v"`)
		m.add("DEL "+page, ":1")
	case 16:
		m.add("SCRIPT LOAD return(1)", `"...`)
		m.add("FUNCTION LIST", "[]")
	case 17:
		m.add("MULTI", "+OK")
		m.add("INCR "+n, "+QUEUED")
		m.add("DISCARD", "+OK")
	default:
		m.add("GET "+n, now)
	}
}

// babble appends any commands in any order, whose replies nobody could tell.
func (m *mixer) babble() {
	lines := strings.Split("MULTI,EXEC,EXEC,DISCARD,WATCH K K,WATCH K,UNWATCH,SET K v,GET K,GET K,DEL K K,MGET K K,MSET K v K v,BLPOP K K 0.01,WAIT 1 5,"+
		"SUBSCRIBE K K,SSUBSCRIBE K,PSUBSCRIBE __keyspace@0__:K*,UNSUBSCRIBE,SUNSUBSCRIBE,PUNSUBSCRIBE,PUBLISH K m,SPUBLISH K m,PUBSUB NUMPAT,PING,"+
		"CLIENT TRACKING ON OPTIN,CLIENT TRACKING ON BCAST PREFIX K,CLIENT TRACKING ON REDIRECT N,CLIENT CACHING YES,CLIENT TRACKING OFF,CLIENT NO-TOUCH ON,"+
		"CLIENT REPLY SKIP,CLIENT REPLY OFF,CLIENT UNBLOCK N,HELLO 2,HELLO 3,HELLO 3,RESET,AUTH,SELECT 1,SCAN N MATCH K*,DBSIZE,RANDOMKEY,SORT K GET K*,COPY K K,"+
		"EVAL return(1) 1 K,EVAL return(1) 0,EVALSHA "+strings.Repeat("0", 40)+" 0,SCRIPT LOAD return(2),SCRIPT FLUSH,FUNCTION FLUSH,FUNCTION DELETE f,FCALL f 1 K,INFO", ",")
	for range m.IntN(60) {
		words := strings.Fields(lines[m.IntN(len(lines))])
		for i, word := range words {
			if word == "N" {
				words[i] = fmt.Sprint(m.IntN(12 * (m.lives + 1)))
			} else if strings.HasSuffix(strings.TrimSuffix(word, "*"), "K") && i > 0 && word != "UNBLOCK" {
				words[i] = strings.Replace(word, "K", fmt.Sprint(m.stems[m.IntN(len(m.stems))], "page:", m.IntN(4)), 1)
			}
		}
		m.add(strings.Join(words, " "))
		switch words[0] {
		case "AUTH":
			m.add("AUTH prod.shop shop-password")
		case "RESET":
			m.logIn()
		}
	}
}

func matches(got, want string) bool {
	for one := range strings.SplitSeq(want, "|") {
		if got == one || (strings.Contains(one, "...") && regexp.MustCompile("(?s)^"+strings.ReplaceAll(regexp.QuoteMeta(one), `\.\.\.`, ".*")+"$").MatchString(got)) {
			return true
		}
	}
	return false
}

// round reports whether the connection can go on.
func (m *mixer) round(c *redistest.Client) bool {
	for range 1 + m.IntN(12) {
		m.compose()
	}
	spoiled := m.faulty.Load() && m.IntN(2) == 0
	if spoiled {
		m.babble()
		m.add("QUIT")
	}
	m.add("ECHO end", `"end"`)
	request, lines, wants := m.request, m.lines, m.wants
	m.request, m.lines, m.wants = nil, nil, nil
	if m.IntN(25) == 0 {
		_, _ = c.Conn.Write(request[:m.IntN(len(request))])
		return false
	}
	_, _ = c.Conn.Write(request)
	for i := 0; ; {
		reply, err := c.TryReceive()
		got := reply.String()
		switch {
		case err != nil:
			if errors.Is(err, os.ErrDeadlineExceeded) || (!m.own && !m.faulty.Load()) {
				m.w.Errorf("%s, after %q: %v", m.login, lines[max(i-8, 0):i+1], err)
			}
			return false
		case spoiled || strings.HasPrefix(got, `>["invalidate"`):
		case matches(got, wants[i]):
			i++
			if i == len(wants) {
				return true
			}
		case m.faulty.Load() || (m.own && strings.Contains(m.w.gateway.Log(), "addr="+c.Conn.LocalAddr().String())):
			spoiled = true // All that is left to see is that the session gets to its end.
			_, _ = c.Conn.Write([]byte("QUIT\r\n"))
		default:
			m.w.Errorf("%s, after %q:\n got %.200s\nwant %.200s", m.login, lines[max(i-8, 0):i+1], got, wants[i])
			return false
		}
	}
}

func (m *mixer) run(rounds *atomic.Int64, stop *atomic.Bool) {
	for ; !stop.Load() && !m.w.Failed(); m.lives++ {
		conn, err := (&net.Dialer{Timeout: redistest.Patience}).DialContext(m.w.Context(), "tcp", m.w.gateway.Addr)
		if err != nil {
			m.w.Error(err)
			return
		}
		c := &redistest.Client{Conn: conn}
		m.counts, m.proto, m.tracking = map[string]int{}, 2, false
		for m.logIn(); m.round(c) && !stop.Load(); {
			rounds.Add(1)
		}
		rounds.Add(1)
		c.Close()
	}
}

func TestMixedClientsWhileSlotsMoveAndANodeDies(t *testing.T) {
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	f := flavors[int(*mixSeed)%len(flavors)]
	w := newWorld(t, f, true, nil, withSide(redistest.Start(t, f)), func(s *gatewaytest.Setup) {
		s.Apps["prod.billing"].Shield = []shield.Rule{{Match: "page:*", MaxWait: 50 * time.Millisecond}}
	})
	var rounds atomic.Int64
	var stop, faulty atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	for id := range 12 {
		m := &mixer{Rand: rand.New(rand.NewPCG(*mixSeed, uint64(id))), w: w, id: id, faulty: &faulty, own: id >= 6}
		m.login = []string{"prod.billing", "prod.billing.a", "prod.shop", "prod.auth", "prod.billing", "prod.shop.a"}[id%6]
		m.stems = [][]string{{"t:a:", "t:b:", "t:far:", "plans:"}, {"k"}, {"t:a:", "t:b:", "plans:"}, {"{auth}"}, {"t:b:", "t:a:"}, {"k"}}[id%6]
		m.password = w.gateway.Password(m.login)
		running.Go(func() { m.run(&rounds, &stop) })
	}
	progress := func(n int64) {
		before := rounds.Load()
		redistest.Eventually(t, "more rounds", func() bool { return rounds.Load() >= before+n || t.Failed() })
	}
	for i := 0; i < *mixMoves && !t.Failed(); i++ {
		progress(30)
		w.Reshard(hashslot.Of([]string{"a", "b", "billing", "auth"}[i%4]))
	}
	faulty.Store(true)
	for i := 0; i < *mixMoves && !t.Failed(); i++ {
		w.gateway.Reload(func(s *gatewaytest.Setup) {
			s.BackendTimeout = 200 * time.Millisecond
			s.Apps["prod.billing"].Tenants = &settings.Tenants{Secret: "billing-secret", Shared: []string{"plans:"}, Overrides: map[string]settings.Override{
				"far": {Backend: []string{"main", "side"}[i%2]},
			}}
		})
		m := w.migrate([]string{"a", "b", "billing", "auth"}[i%4])
		m.Step(20)
		progress(20)
		m.Finish()
		progress(20)
		m.To.Do("CLIENT", "KILL", "TYPE", []string{"normal", "normal", "pubsub"}[i%3])
	}
	dying := slices.Index(w.Nodes, w.Owner(hashslot.Of("a")))
	w.Nodes[dying].Kill()
	progress(20)
	w.Nodes[dying+3].Do("CLUSTER", "FAILOVER", "TAKEOVER")
	progress(100)
}
