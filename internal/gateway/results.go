package gateway

import "github.com/sublet/sublet/internal/redis/resp"

// A step says where one element of EXEC's reply comes from.
type step struct {
	treatment

	answer answer // if set, the gateway runs the command with args
	args   [][]byte
}

// results turns the backend's reply to a successful EXEC into the client's, one
// element at a time, so that a long one is never held whole.
type results struct {
	steps   []step // those still to come
	shown   int    // how many of all the steps are the client's
	scanner resp.Scanner
	opened  bool
}

// takes reports whether a part of EXEC's reply belongs to an array of results.
func (r *results) takes(part []byte) bool { return r.opened || (part[0] == '*' && !resp.IsNull(part)) }

func (s *session) relayResults(r *results, part []byte, last bool) {
	if !r.opened {
		_, part = resp.Elements(part)
		r.opened = true
		s.emit(s.w.keep(resp.AppendArray(s.w.out, r.shown)))
	}
	for len(r.steps) > 0 && s.state != closed {
		step, done := &r.steps[0], true
		switch {
		case step.answer != nil:
			s.emit(s.w.keep(step.answer(s, s.w.out, step.args)))
			s.account()
		case len(part) == 0 && !last:
			return
		case len(part) == 0:
			s.drop("the backend's reply to EXEC is shorter than the transaction")
		default:
			var n int
			n, done, _ = r.scanner.Scan(part)
			if n == 0 {
				s.drop("the backend's reply to EXEC cannot be read")
				return
			}
			s.relay(&step.treatment, part[:n], done)
			part = part[n:]
		}
		if done {
			r.steps = r.steps[1:]
		}
	}
}
