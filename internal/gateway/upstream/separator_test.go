package upstream

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

type recorder struct {
	name  string
	heard chan<- string
}

func (r *recorder) Reply(part []byte, _ bool) { r.heard <- r.name + " " + resp.Decode(part).String() }
func (r *recorder) Unanswered(Fault)          { r.heard <- r.name + " unanswered" }

// Each turn is a party's name and its commands, which it counts as one. That is
// how a command looks to which a server gives two replies, or none.
func TestAMiscountedReplyNeverReachesAnotherParty(t *testing.T) {
	server := redistest.Start(t, redistest.Default(t))
	backend := NewBackend(Settings{Endpoint: client.Endpoint{Network: "tcp", Address: server.Addr}, Timeout: redistest.Patience}, slog.New(slog.DiscardHandler),
		Hooks{Vouch: func(context.Context) error { return nil }})
	backend.Start()
	defer backend.Close()
	<-backend.Probed()
	l, err := eventloop.Start(eventloop.Native, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Stop()

	for _, c := range []struct{ turns, want []string }{
		{[]string{"a ECHO 1;ECHO 2;ECHO 3", "b ECHO secret", "a ECHO 4"}, []string{`a "1"`, `b "secret"`, `a "4"`}},
		{[]string{"a CLIENT REPLY SKIP;PING", "b ECHO secret", "a ECHO 4"}, []string{"a unanswered", `b "secret"`, `a "4"`}},
		{[]string{"a PING;EVAL return(redis.error_reply('BUSY\\032x')) 0", "b ECHO secret", "a ECHO 4"}, []string{"a +PONG", `b "secret"`, `a "4"`}},
	} {
		pools, heard := NewPoolSet(backend, l), make(chan string, 10)
		pools.Update(backend.Shape(), 0)
		l.Post(func() {
			conn := pools.PoolOf(0).Shared(resp.RESP2)
			for _, turn := range c.turns {
				party, lines, _ := strings.Cut(turn, " ")
				commands := conn.Reserve(&recorder{party, heard}, party, true, 200)
				for line := range strings.SplitSeq(lines, ";") {
					commands = resp.AppendCommand(commands, strings.Fields(line)...)
				}
				conn.Send(commands, 1)
			}
		})
		if got := []string{<-heard, <-heard, <-heard}; !slices.Equal(got, c.want) {
			t.Errorf("%q\n got %q\nwant %q", c.turns, got, c.want)
		}
		l.Post(pools.Close)
	}
}

func TestASecretIsFoundHoweverTheStreamIsCut(t *testing.T) {
	stream := append(appendEcho([]byte("$100\r\nbefore"), 42), "after"...)
	for step := 1; step <= len(stream); step++ {
		var f separator
		*f.secrets.Push() = 42
		var rest []byte
		for chunk := range slices.Chunk(stream, step) {
			if f.secrets.Len() == 0 {
				rest = append(rest, chunk...)
			} else if _, after, found := f.cut(chunk); found {
				f.secrets.Pop()
				rest = append(rest, after...)
			}
		}
		if string(rest) != "after" {
			t.Fatalf("in steps of %d, %q follows the secret", step, rest)
		}
	}
}
