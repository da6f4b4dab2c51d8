package differential

import (
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/redistest"
)

//nolint:gochecknoglobals // Test flags must exist before the tests start.
var (
	seed  = flag.Uint64("seed", 1, "seed of the random commands")
	decks = flag.Int("decks", 6, "how many times each run plays every template")
)

// startServer starts a server whose timer is fine enough for the tiny timeouts of blocking commands.
func startServer(t *testing.T, f redistest.Flavor) *redistest.Server {
	return redistest.Start(t, f, "--hz", "500")
}

// A setting is what one run compares with a private server.
type setting struct {
	protocol string
	scope    string // what every key starts with, under the tenant rule
	connect  func() *redistest.Client
	store    store
}

// play runs one game against a fresh private server, and compares the stored data after each deck.
func play(t *testing.T, f redistest.Flavor, s setting, succeeded map[string]bool) {
	private := startServer(t, f)
	j := newJudge(t, succeeded)
	connect := func(label string) *pair {
		p := &pair{judge: j, label: label, private: redistest.Dial(t, private.Addr), under: s.connect()}
		for _, client := range []*redistest.Client{p.private, p.under} {
			if hello := client.Do("HELLO", s.protocol); hello.Field("proto").Text != s.protocol {
				t.Fatalf("HELLO %s: %s", s.protocol, hello)
			}
		}
		return p
	}

	// Each run has commands of its own, and the same ones whichever other runs are selected.
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name()))
	g := &game{
		generator:  newGenerator(rand.New(rand.NewPCG(*seed, name.Sum64())), s.scope), //nolint:gosec // It must repeat.
		workers:    [2]*pair{connect("first"), connect("second")},
		subscriber: connect("subscriber"),
		templates:  playable(templates()),
		listens:    subscriberTemplates(),
		wakes:      wakeTemplates(),
	}
	if g.underRule() {
		g.templates = slices.DeleteFunc(g.templates, func(t template) bool { return t.traits&crossTenant != 0 })
	}

	reference := store{client: redistest.Dial(t, private.Addr)}
	for range *decks {
		g.playDeck()
		j.compareContents(reference, s.store)
	}
}

// TestTwoPrivateServersAgree is the control: what differs here is the fault of the templates, not the gateway.
func TestTwoPrivateServersAgree(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		succeeded := map[string]bool{}
		for _, protocol := range []string{"2", "3"} {
			t.Run("resp"+protocol, func(t *testing.T) {
				other := startServer(t, f)
				connect := func() *redistest.Client { return redistest.Dial(t, other.Addr) }
				play(t, f, setting{protocol: protocol, connect: connect, store: store{client: connect()}}, succeeded)
			})
		}
		checkCoverage(t, knownCommands(redistest.Dial(t, startServer(t, f).Addr)), succeeded)
	})
}
