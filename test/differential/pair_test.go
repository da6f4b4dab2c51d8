package differential

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A judge records what was compared, and reports differences with the commands that led to them.
type judge struct {
	t           *testing.T
	recent      []step
	differences int
	covered     coverage
}

type step struct {
	connection string
	call       call
}

func newJudge(t *testing.T, covered coverage) *judge {
	j := &judge{t: t, covered: covered}
	t.Cleanup(func() {
		if t.Failed() && j.differences == 0 { // A connection broke or hung.
			t.Log(j.history())
		}
	})
	return j
}

func (j *judge) note(connection string, c call) {
	j.recent = append(j.recent[max(0, len(j.recent)-39):], step{connection, c})
}

func (j *judge) history() string {
	var b strings.Builder
	fmt.Fprintf(&b, "repeat with -run '%s' -seed %d -decks %d; the last commands were:", j.t.Name(), *seed, *decks)
	for _, s := range j.recent {
		fmt.Fprintf(&b, "\n%10s> %s", s.connection, s.call)
	}
	return b.String()
}

// differ reports one difference. The test goes on for a few, because most leave the data alike.
func (j *judge) differ(what any, want, got resp.Value) {
	j.t.Errorf("%v\n private: %q %s\n   under: %q %s", what, want.Kind, want, got.Kind, got)
	j.differences++
	if j.differences == 1 {
		j.t.Log(j.history())
	}
	if j.differences == 10 {
		j.t.FailNow()
	}
}

func (j *judge) compare(c call, want, got resp.Value) {
	name := c.name()
	if c.carrier != nil && c.carrier.resp3 {
		want, got = sortTables(want), sortTables(got)
	}
	if !agree(name, want, got) {
		j.differ(c, want, got)
	}
	j.covered.record(name, !want.IsError() || barred(want))
}

// A pair is one client, connected both to the private server and to the system under test.
type pair struct {
	*judge
	label          string
	private, under *redistest.Client

	queue []call // what the open transaction holds
	late  bool   // the private server would not queue a command that the gateway did
}

func encode(calls []call) string {
	var request []byte
	for _, c := range calls {
		request = resp.AppendCommand(request, c.wire()...)
	}
	return string(request)
}

// send writes calls to both sides as one pipeline.
func (p *pair) send(calls ...call) {
	for _, c := range calls {
		p.note(p.label, c)
	}
	request := encode(calls)
	p.private.Write(request)
	p.under.Write(request)
}

// do sends calls as one pipeline, and compares the replies.
func (p *pair) do(calls ...call) {
	p.send(calls...)
	for _, c := range calls {
		p.receive(c)
	}
}

func (p *pair) receive(c call) {
	want, got := p.private.Receive(), p.under.Receive()
	switch name := c.name(); {
	case queued(want) && queued(got):
		p.queue = append(p.queue, c)
	case want.IsError() && queued(got):
		// The gateway holds a transaction back until EXEC, so an error that only the backend knows comes late.
		// EXEC must then abort on both sides, each with its own wording of the reason.
		p.late = true
	case name == "exec" && p.late && aborted(want) && aborted(got):
	case name == "exec" && want.Kind == got.Kind && len(want.Elems) == len(p.queue) && len(got.Elems) == len(p.queue) && len(p.queue) > 0:
		for i, member := range p.queue {
			p.compare(member, want.Elems[i], got.Elems[i])
		}
		p.covered.record(name, true)
	default:
		p.compare(c, want, got)
	}
}

func queued(v resp.Value) bool { return v.Kind == '+' && v.Text == "QUEUED" }

func aborted(v resp.Value) bool { return v.IsError() && strings.HasPrefix(v.Text, "EXECABORT ") }

// doUnlessRefused is do for a mutated command under the tenant rule. The mutation may have moved a bare word to
// a key's place, and the gateway is right to refuse that. The stored data later shows that it did not run.
func (p *pair) doUnlessRefused(c call) {
	p.note(p.label, c)
	if got := p.under.Do(c.wire()...); !refused(got) {
		p.compare(c, p.private.Do(c.wire()...), got)
	}
}

func refused(v resp.Value) bool { return v.IsError() && strings.HasPrefix(v.Text, "NOPERM") }

// pass compares a whole pass of a cursor command: pages and cursors are each server's own business.
func (p *pair) pass(c call, mayRefuse bool) {
	p.note(p.label, c)
	if got := wholePass(p.under, c); !mayRefuse || !refused(got) {
		p.compare(c, wholePass(p.private, c), got)
	}
}

// wholePass gives each distinct item of a pass once, or else the reply that was not a page.
func wholePass(client *redistest.Client, c call) resp.Value {
	c.args = slices.Clone(c.args)
	name, size := c.name(), 1
	bare := func(word string) bool {
		return strings.EqualFold(word, "NOVALUES") || strings.EqualFold(word, "NOSCORES")
	}
	if (name == "hscan" || name == "zscan") && !slices.ContainsFunc(c.words(), bare) {
		size = 2
	}
	var items []resp.Value
	for seen := map[string]bool{}; ; {
		page := client.Do(c.wire()...)
		if page.Kind != '*' || len(page.Elems) != 2 || page.Elems[0].Kind != '$' || page.Elems[1].Kind != '*' {
			return page
		}
		for item := range slices.Chunk(page.Elems[1].Elems, size) {
			if !seen[item[0].Text] {
				seen[item[0].Text] = true
				items = append(items, array(item))
			}
		}
		c.args[cursorIndex(name)].text = page.Elems[0].Text
		if page.Elems[0].Text == "0" {
			return array(items)
		}
	}
}

// randomKey compares RANDOMKEY, whose answer must also be a key that the private server holds.
func (p *pair) randomKey(c call) {
	p.send(c)
	want, got := p.private.Receive(), p.under.Receive()
	p.compare(c, want, got)
	if got.Kind == '$' && !got.Null && p.private.Do("EXISTS", got.Text).Int() != 1 {
		p.differ("RANDOMKEY names a key that does not exist", want, got)
	}
}

// listen sends calls on a connection that may be subscribed, and compares all that has arrived since the last time.
func (p *pair) listen(calls ...call) {
	p.send(calls...)
	want := untilPong(p.private)
	// Wait for as many frames as are due before asking for the end, so that a late message is no difference.
	var got []resp.Value
	for range want {
		got = append(got, p.under.Receive())
	}
	got = append(got, untilPong(p.under)...)
	if want, got := normaliseFrames(want), normaliseFrames(got); !equal(want, got, 0) {
		p.differ(fmt.Sprint("frames on the subscriber after ", calls), want, got)
	}
	if len(calls) == 1 && len(want) > 0 {
		p.covered.record(calls[0].name(), !want[0].IsError())
	}
}

// untilPong gives the frames that come before the answer to a fresh PING.
func untilPong(client *redistest.Client) []resp.Value {
	const marker = "end of frames"
	var frames []resp.Value
	for frame := client.Do("PING", marker); frame.Text != marker && frame.Field("pong").Text != marker; frame = client.Receive() {
		frames = append(frames, frame)
	}
	return frames
}
