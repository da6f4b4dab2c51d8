package gateway

import "github.com/sublet/sublet/internal/redis/resp"

const (
	// commandsPerTurn is how many commands a session runs before others get the loop.
	commandsPerTurn = 1024
	// readAhead is how much input may wait for the backend before reading pauses.
	readAhead = 256 << 10
	// A worker keeps spareInputs buffers for the requests that arrive in pieces.
	spareInputs = 64
	maxArgsKept = 4096
)

// An input holds the bytes of commands that cannot run yet. It has no memory
// while it is empty.
type input struct {
	buf []byte
	at  int
}

func (in *input) bytes() []byte { return in.buf[in.at:] }
func (in *input) len() int      { return len(in.buf) - in.at }

// add appends data. Space follows what has arrived, never what was announced:
// need, the least size of the open request, only trims a doubling.
func (in *input) add(w *ioThread, data []byte, need int) {
	if last := len(w.inputs) - 1; in.buf == nil && last >= 0 {
		in.buf, w.inputs = w.inputs[last], w.inputs[:last]
	}
	if live, size := in.bytes(), in.len()+len(data); len(in.buf)+len(data) > cap(in.buf) {
		if size > cap(in.buf) || len(live) > in.at {
			room := max(2*len(live), size, 512)
			if size <= need {
				room = min(room, max(need+granule, size+size/4))
			}
			in.buf = make([]byte, 0, room)
		}
		in.buf, in.at = append(in.buf[:0], live...), 0
	}
	in.buf = append(in.buf, data...)
}

func (in *input) release(w *ioThread) {
	if in.buf != nil && cap(in.buf) < granule && len(w.inputs) < spareInputs {
		w.inputs = append(w.inputs, in.buf[:0])
	}
	*in = input{}
}

// Received is for the loop.
func (s *session) Received(data []byte) {
	if s.state != serving {
		return
	}
	s.active = s.w.now
	if s.in.len() > 0 {
		s.in.add(s.w, data, s.parser.Need())
		s.resume()
	} else if n := s.consume(data); n < len(data) && s.state == serving {
		s.in.add(s.w, data[n:], s.parser.Need())
	}
	s.settle()
}

// resume runs the commands that have waited.
func (s *session) resume() {
	n := s.consume(s.in.bytes())
	if s.state != serving || n == s.in.len() {
		s.in.release(s.w)
	} else {
		s.in.at += n
	}
}

// consume runs commands from data for as long as the session can, and returns
// how many bytes it used. A command that must wait is parsed again later.
func (s *session) consume(data []byte) (used int) {
	w := s.w
	s.starved = false
	for n := 0; used < len(data) && s.ready() && s.hasTurn(); n++ {
		if n == commandsPerTurn {
			s.wake()
			break
		}
		limits := resp.LoggedIn()
		if s.ns == nil {
			limits = resp.Anonymous()
		}
		args, size, err := s.parser.Next(data[used:], limits, w.args)
		w.args = args
		if size == 0 {
			s.starved = err == nil
			s.malformed(err)
			break
		}
		s.more = used+size < len(data)
		if len(args) > 0 && !s.execute(args, size) {
			s.stalled = s.pending.Len() > 0 && !s.parked
			break
		}
		used += size
	}
	// The arguments point into data, which may be huge, and must not keep it alive.
	w.owner = nil
	w.request.Release()
	if cap(w.args) > maxArgsKept {
		w.args = nil
	} else if len(data) > maxScratch {
		clear(w.args[:cap(w.args)])
	}
	s.starved = s.starved || used == len(data)
	return used
}

// ready reports whether the session may start another command.
func (s *session) ready() bool {
	return s.state == serving && !s.held && !s.parked && !s.stalled && s.pending.Len() < s.window && s.gaps.Len() < maxGaps && s.inFlight < maxInFlight && !s.backlogged()
}

func (s *session) malformed(err error) {
	if err == nil {
		return
	}
	s.muted = false
	s.fail("ERR " + err.Error())
	s.log("client dropped", "protocol error") // The cause may quote a value.
	s.quit()
}
