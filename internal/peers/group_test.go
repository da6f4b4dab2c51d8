package peers_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// join starts a peer that gives an answer, or for nil a process that only asks.
func join(t *testing.T, name string, answer func() any, servers ...*redistest.Server) *peers.Group {
	var answering func(json.RawMessage) any
	if answer != nil {
		answering = func(json.RawMessage) any { return answer() }
	}
	f, dialers := peers.Join(peers.Peer{Host: name, Gateway: true}, answering), map[string]peers.Dialer{}
	t.Cleanup(f.Leave)
	for _, server := range servers {
		dialers[server.Addr] = func(ctx context.Context) (*client.Conn, error) {
			return (&client.Endpoint{Network: "tcp", Address: server.Addr}).Open(ctx, redistest.Patience)
		}
	}
	f.Use(t.Context(), dialers)
	return f
}

func saying(text string) func() any { return func() any { return text } }

// await asks until the outcome is as wanted: who answered, with -name for the silent,
// and cut. A want that starts with ... need only end it.
func await(t *testing.T, f *peers.Group, want string) {
	t.Helper()
	redistest.Eventually(t, want, func() bool {
		answers, err := f.Ask(t.Context(), "?")
		var got []string
		for _, a := range answers.Given {
			got = append(got, a.From.Host)
		}
		for _, m := range answers.Silent {
			got = append(got, "-"+m.Host)
		}
		slices.Sort(got)
		if answers.Cut {
			got = append(got, "cut")
		}
		end, open := strings.CutPrefix(want, "...")
		return err == nil && (strings.Join(got, " ") == want || (open && strings.HasSuffix(strings.Join(got, " "), end)))
	})
}

func TestPeersComeAndGo(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Default(t))
	a, b := join(t, "a", saying("a"), redis), join(t, "b", saying(strings.Repeat("long", 10_000)), redis)
	asker := join(t, "asker", nil, redis)
	redistest.Dial(t, redis.Addr).Do("PUBLISH", "sublet:watch:1", "z, and not a message")
	await(t, a, "a b")
	await(t, asker, "a b")
	redis.Kill()
	await(t, a, "...a cut")
	redis.Restart()
	await(t, asker, "a b")
	b.Leave()
	await(t, asker, "a")
}

func TestAQuestionByTwoBackendsIsAnsweredOnce(t *testing.T) {
	t.Parallel()
	one, two := redistest.Start(t, redistest.Default(t)), redistest.Start(t, redistest.Default(t))
	var asked atomic.Int32
	join(t, "both", func() any { return asked.Add(1) }, one, two)
	asker := join(t, "asker", nil, one, two)
	for range 20 {
		if _, err := asker.Ask(t.Context(), "?"); err != nil {
			t.Fatal(err)
		}
	}
	redistest.Eventually(t, "the answers", func() bool { return asked.Load() >= 20 })
	if asked.Load() != 20 {
		t.Errorf("%d answers to 20 questions", asked.Load())
	}
	join(t, "two", saying(""), two)
	await(t, asker, "both two")
}

func TestAnOversizedAnswerIsNotSent(t *testing.T) {
	t.Parallel()
	redis, huge := redistest.Start(t, redistest.Default(t)), make([]byte, 1<<20)
	_, _ = rand.Read(huge)
	join(t, "huge", func() any { return huge }, redis)
	await(t, join(t, "a", saying("a"), redis), "-huge a")
}

func TestAPeerAnswersForItselfWithoutPubSub(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Default(t), "--rename-command", "SUBSCRIBE", "")
	await(t, join(t, "a", saying("a"), redis), "a cut")
}
