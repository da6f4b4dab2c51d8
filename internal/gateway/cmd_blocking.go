package gateway

import (
	"bytes"
	"math"
	"strconv"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A blocking command needs a dedicated connection, and so system calls of its own. While its queue has
// a backlog, it first goes in a form that does not wait, together with those of other clients on a shared connection.
// That takes nothing from a client that is already blocked: a server gives those an element before it runs another command.

// backlogs guesses which queues have elements, by the hash of a command's keys. A wrong guess costs a round trip, and nothing else.
type backlogs [1024]backlog

type backlog struct {
	skip    uint8 // how many commands block at once, before the next try
	penalty uint8 // what skip was last set to, less the tries that have succeeded since
}

// missed makes tries rare, for workers that keep up with their queue.
func (b *backlog) missed() {
	b.penalty = uint8(min(2*int(b.penalty)+16, math.MaxUint8))
	b.skip = b.penalty
}

func (b *backlog) found() { b.penalty = max(b.penalty, 1) - 1 }

func (c *call) backlog() *backlog {
	var sum uint64
	c.eachKeyHash(func(hash uint64) { sum += hash })
	all := &c.s.thread.backlogs
	return &all[sum%uint64(len(all))]
}

func (c *call) planBlocking() outcome {
	s := c.s
	switch {
	case s.in.ended:
		s.quit() // Nobody may be left to take what it pops.
		return done
	case !s.memory.mayKeep(c.size):
		return c.refuse(errTooMuchState)
	case s.backend.mayResend():
		return s.suspend(waitReplies)
	}
	// After a miss the session changes connection, so it must be owed nothing else.
	c.dedicated = !s.out.empty() || s.backend.pinned() || c.backlog().skip > 0
	return proceed
}

// sendBlocking sends a command that may wait for data, on the connection that schedule has picked.
func (c *call) sendBlocking() {
	s, guess := c.s, c.backlog()
	request := c.request.Append(make([]byte, 0, c.size), c.scope())
	if s.backend.dedicated == nil {
		if prompt, nested := s.thread.promptForm(c.spec.Name, request); prompt != nil {
			c.sendFirstTry(prompt, &firstTry{s: s, route: c.Route, request: request, handler: c.replyHandler(), nested: nested, guess: guess})
			return
		}
		s.backend.dedicate()
	}
	guess.skip = max(guess.skip, 1) - 1
	s.backend.write(c.Route, request, 1, nil)
	c.expect(c.size).replyHandler = c.replyHandler()
	s.backend.block()
}

func (c *call) sendFirstTry(prompt []byte, try *firstTry) {
	s, route := c.s, c.Route
	route.Traits |= upstream.Patient
	if s.ns.direct != nil {
		s.backend.current = s.ns.direct.Patient(s.proto)
	}
	s.backend.write(route, prompt, 1, nil)
	p := c.expect(c.size)
	p.onReply, p.blocks = try.take, true
	s.out.suspendUntil(p)
}

// A firstTry is a blocking command that has been sent in its prompt form.
type firstTry struct {
	s       *session
	route   upstream.Route
	request []byte // the command itself
	handler replyHandler
	nested  bool // see promptForm
	guess   *backlog
}

func (f *firstTry) take(frame []byte) []byte {
	t := f.s.thread
	switch {
	case upstream.IsFault(frame) && !upstream.Fault(frame).Unsent(): // It may have run.
		return frame
	case resp.IsNull(frame) || resp.IsError(frame): // Nothing has changed, and the command itself has the right words for an error.
		f.guess.missed()
		return f.block()
	}
	f.guess.found()
	if f.nested {
		frame = flatten(frame)
	}
	return t.keep(f.handler.plan.Append(t.scratch, frame))
}

// block sends the command itself, whose reply takes the place of the try's.
func (f *firstTry) block() []byte {
	s, p := f.s, f.s.out.pending.Front()
	switch {
	case s.in.ended:
		s.quit()
		return nil
	case !s.memory.mayKeep(p.size):
		p.counters.Refusals.Add(1)
		return resp.AppendError(nil, errTooMuchState)
	}
	s.backend.dedicate()
	s.backend.resend(f.route, f.request, nil)
	p.replyHandler = f.handler
	s.backend.block()
	return nil
}

// flatten turns [key, [element]] into [key, element], and [key, [[member, score]]] into [key, member, score].
func flatten(frame []byte) []byte {
	_, values := resp.Elements(frame)
	key, popped := resp.Cut(values)
	count, popped := resp.Elements(popped)
	if popped[0] == '*' {
		count, popped = resp.Elements(popped)
	}
	out := resp.AppendArray(make([]byte, 0, len(frame)), 1+count)
	return append(append(out, key...), popped...)
}

// promptForm returns the command that does what a blocking one does when it need not wait, in scratch space. It returns nil if there
// is none, or if the server might not take the timeout. nested says that the reply has to be flattened.
func (t *ioThread) promptForm(name string, request []byte) (prompt []byte, nested bool) {
	var space [16][]byte
	args := space[:0]
	for _, rest := resp.Elements(request); len(rest) > 0; {
		var arg []byte
		arg, rest, _ = resp.CutBulk(rest)
		args = append(args, arg)
	}
	verb, timeout := name[1:], len(args)-1
	var end string
	switch name {
	case "blmove", "brpoplpush":
	case "blmpop", "bzmpop":
		timeout = 1
	case "blpop":
		verb, end = "lmpop", "left"
	case "brpop":
		verb, end = "lmpop", "right"
	case "bzpopmin", "bzpopmax":
		verb, end = "zmpop", name[len("bzpop"):]
	case "xread", "xreadgroup":
		return t.keep(appendPromptRead(t.scratch, args)), false
	default:
		return nil, false
	}
	if !isPlainTimeout(args[timeout]) {
		return nil, false
	}
	if end == "" {
		prompt = resp.AppendBulk(resp.AppendArray(t.scratch, len(args)-1), verb)
		return t.keep(appendBulks(appendBulks(prompt, args[1:timeout]), args[timeout+1:])), false
	}
	keys := args[1:timeout]
	prompt = resp.AppendBulk(resp.AppendArray(t.scratch, len(keys)+3), verb)
	prompt = appendBulks(resp.AppendBulk(prompt, strconv.Itoa(len(keys))), keys)
	return t.keep(resp.AppendBulk(prompt, end)), true
}

// appendPromptRead appends an XREAD or XREADGROUP without its BLOCK. It returns nil if it meets an option that it does not know.
func appendPromptRead(dst []byte, args [][]byte) []byte {
	block := 0
	for i := 1; i+1 < len(args); i++ {
		switch option := args[i]; {
		case resp.IsKeyword(option, "streams") && block > 0:
			return appendBulks(appendBulks(resp.AppendArray(dst, len(args)-2), args[:block]), args[block+2:])
		case resp.IsKeyword(option, "block") && block == 0:
			if wait, ok := resp.ParseInt(args[i+1]); !ok || wait < 0 || wait > math.MaxInt32 {
				return nil
			}
			block = i
			i++
		case resp.IsKeyword(option, "count"):
			i++
		case resp.IsKeyword(option, "group"):
			i += 2
		case !resp.IsKeyword(option, "noack"):
			return nil
		}
	}
	return nil
}

func appendBulks(dst []byte, args [][]byte) []byte {
	for _, arg := range args {
		dst = resp.AppendBulk(dst, arg)
	}
	return dst
}

// isPlainTimeout reports whether text is a number of seconds that every server takes, such as 5 or 0.25.
func isPlainTimeout(text []byte) bool {
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	isDigits := func(part []byte) bool { return len(part) <= 9 && len(bytes.TrimLeft(part, "0123456789")) == 0 }
	return len(whole) > 0 && isDigits(whole) && isDigits(fraction)
}
