package differential

import (
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

//nolint:gochecknoglobals // Test flags must exist before the tests start.
var (
	seed  = flag.Uint64("seed", 1, "seed of the random commands")
	decks = flag.Int("decks", 3, "how many times each run plays every template; from Lua, a third of that")
)

// luaDecks is fewer than decks because each new script has to be wrapped and compiled.
func luaDecks() int { return (*decks + 2) / 3 }

func TestMain(m *testing.M) {
	// A gateway's loops keep their processors while they wait, so gateways that run side by side need spare ones.
	runtime.GOMAXPROCS(max(8, runtime.GOMAXPROCS(0)))
	debug.SetGCPercent(800) // The heap is tiny, and wrapping scripts would have it collected all the time.
	m.Run()
}

// startServer starts a server whose timer is fine enough for the tiny timeouts of blocking commands.
func startServer(t *testing.T, f redistest.Flavor, args ...string) *redistest.Server {
	return redistest.Start(t, f, append([]string{"--hz", "500"}, args...)...)
}

// startPrivate starts a server that only p can log in to, and returns how to do that.
func startPrivate(t *testing.T, f redistest.Flavor, p persona) (connect func() *redistest.Client) {
	server := startServer(t, f, "--requirepass", "known to nobody", "--user", p.login, "on", ">"+p.password, "~*", "&*", "+@all")
	return func() *redistest.Client {
		client := redistest.Dial(t, server.Addr)
		client.Want("AUTH "+p.login+" "+p.password, "+OK")
		return client
	}
}

// A setting is what one run compares with a private server.
type setting struct {
	persona
	avoids    func(words []string) bool // commands in which the backend is documented to differ
	scripted  bool                      // the commands run from inside Lua
	connect   func() *redistest.Client
	store     store
	afterDeck func(*testing.T) // optional further checks
}

// play runs one game against a fresh private server, and compares the stored data after each deck.
func play(t *testing.T, f redistest.Flavor, s setting, covered coverage) {
	connectPrivate := startPrivate(t, f, s.persona)
	j := newJudge(t, covered)
	connect := func(label string) *pair {
		p := &pair{judge: j, label: label, private: connectPrivate(), under: s.connect()}
		p.do(literal("HELLO", s.protocol))
		return p
	}

	// Each persona has commands of its own, and the same ones on any server, whichever other runs are selected.
	stream := fnv.New64a()
	_, _ = stream.Write([]byte(s.login + s.scope + s.protocol))
	g := &game{
		generator:  newGenerator(rand.New(rand.NewPCG(*seed, stream.Sum64())), s.persona),
		workers:    [2]*pair{connect("first"), connect("second")},
		subscriber: connect("subscriber"),
		scripted:   s.scripted,
		avoids:     s.avoids,
		names:      s.store.clustered() && s.underRule(),
		templates:  playable(templates(), s.persona),
		listens:    subscriberTemplates(),
		wakes:      wakeTemplates(),
	}
	rounds := *decks
	if s.scripted {
		g.templates, rounds = scriptableTemplates(g.templates), luaDecks()
	}

	reference := store{client: connectPrivate()}
	for range rounds {
		g.playDeck()
		j.compareContents(reference, s.store)
		if s.afterDeck != nil {
			s.afterDeck(t)
		}
		if t.Failed() {
			return
		}
	}
	g.monitor()
	g.quit()
}
