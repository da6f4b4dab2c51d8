package gateway

import (
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A translator turns a command that has been parsed into the worker's request
// into one other command, so it also works in a transaction. Outside one, the
// session's link has been picked.
type translator func(s *session, spec *command.Spec, args [][]byte) translation

// A translation is a request for the backend, or else a reply for the client.
type translation struct {
	treatment

	request    []byte
	more       int // further replies, for a request of several commands
	reply      []byte
	everywhere bool         // each of the namespace's servers must run it
	holds      bool         // later commands wait for the reply
	undo       func()       // for a transaction that does not run after all
	owner      *scriptOwner // set if the request runs a client's Lua
}

func failure(text string) translation { return translation{reply: resp.AppendError(nil, text)} }

func (s *session) translate(h *handler, spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if !s.route(s.w.request.Size(s.scope()) > largeRequest || s.onProbation()) {
		return false
	}
	if admitted, result := s.afford(spec, args); !admitted {
		return result
	}
	if len(s.ns.policy.Shield()) > 0 {
		s.cancelLoads(s.cancellation())
	}
	t := h.translate(s, spec, args)
	s.trackRequest()
	if t.request == nil {
		s.answer(t.reply)
		return true
	}
	if t.everywhere && s.ns.direct == nil {
		s.askEverywhere(t.request, t.request, func(frame []byte) []byte { return frame })
		return true
	}
	s.write(t.request, 1, t.owner)
	p := s.expectWrite(len(t.request))
	s.weigh(scriptLoad)
	p.then, p.onlyErrors, p.lookup, p.holds = t.then, t.onlyErrors, t.lookup, t.holds
	s.held = t.holds
	return true
}

func (s *session) write(commands []byte, replies int, owner *scriptOwner) {
	s.link.SetRoute(s.aim)
	s.link.Send(append(s.link.Reserve(s, s.ns, false, len(commands)), commands...), replies)
	if owner != nil {
		s.link.Blame(*owner)
	}
}

// resend sends one more command for the only pending entry, from its then.
func (s *session) resend(aim upstream.Route, request []byte, owner *scriptOwner) {
	s.aim = aim
	s.write(request, 1, owner)
	s.pending.Front().replies++
}

// tell sends a command whose reply nobody needs.
func (s *session) tell(aim upstream.Route, request []byte) {
	s.aside(aim).SendOne(upstream.Discard{}, request)
}

// askAside sends a command that no session waits for. A Fault arrives as an error reply.
func askAside(aim upstream.Route, proto resp.Proto, request []byte, then func(frame []byte)) {
	aside(aim, proto).SendOne(&collector{then: then}, request)
}

// A collector puts one reply together.
type collector struct {
	frame []byte
	then  func(frame []byte)
}

func (c *collector) Reply(part []byte, last bool) {
	c.frame = append(c.frame, part...)
	if last {
		c.then(c.frame)
	}
}

func (c *collector) Unanswered(fault upstream.Fault) { c.then([]byte(fault)) }
