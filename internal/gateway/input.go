package gateway

import (
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// commandsPerTurn is how many commands a session runs before others get the thread.
	commandsPerTurn = 1024
	// readAhead is how much input may wait for the backend before reading pauses.
	readAhead = 256 << 10
	// A thread keeps spareInputs buffers for the requests that arrive in pieces.
	spareInputs = 64
	maxArgsKept = 4096
)

// An input turns a client's bytes into commands, and holds those that cannot run yet.
// It has no memory while it is empty.
type input struct {
	s       *session
	buf     []byte
	at      int
	parser  resp.Parser
	ahead   *lookahead // nil until a command has had to wait under an app's login
	starved bool       // it holds no whole command
	ended   bool       // no more will come
}

func (in *input) bytes() []byte { return in.buf[in.at:] }
func (in *input) len() int      { return len(in.buf) - in.at }
func (in *input) clear()        { in.buf, in.at = nil, 0 }

func (in *input) receive(data []byte) {
	if in.len() > 0 {
		in.add(data)
		if in.looksAhead() {
			in.s.resume(waitTenant | waitMemory)
		}
		in.runWaiting()
	} else if n := in.run(data); n < len(data) && in.s.state == serving {
		in.add(data[n:])
	}
}

// looksAhead reports whether the next command waits for as long as no other tenant's is behind it.
func (in *input) looksAhead() bool {
	return in.ahead != nil && in.s.waits&(waitTenant|waitMemory) != 0 && !in.ahead.found
}

// full reports whether no more should be read for now.
func (in *input) full() bool {
	return in.len() > readAhead && !in.starved && (in.len() > maxLookahead || !in.looksAhead())
}

// add appends data. Space follows what has arrived, never what was announced:
// the least size of the open request only trims a doubling.
func (in *input) add(data []byte) {
	t := in.s.thread
	if last := len(t.inputs) - 1; in.buf == nil && last >= 0 {
		in.buf, t.inputs = t.inputs[last], t.inputs[:last]
	}
	if live, size := in.bytes(), in.len()+len(data); len(in.buf)+len(data) > cap(in.buf) {
		if size > cap(in.buf) || len(live) > in.at {
			room := max(2*len(live), size, 512)
			if need := in.parser.Need(); size <= need {
				room = min(room, max(need+granule, size+size/4))
			}
			in.buf = make([]byte, 0, room)
		}
		in.buf, in.at = append(in.buf[:0], live...), 0
	}
	in.buf = append(in.buf, data...)
}

// runWaiting runs the commands that have waited.
func (in *input) runWaiting() {
	n := in.run(in.bytes())
	if in.s.state == serving && n < in.len() {
		in.at += n
		return
	}
	if t := in.s.thread; in.buf != nil && cap(in.buf) < granule && len(t.inputs) < spareInputs {
		t.inputs = append(t.inputs, in.buf[:0])
	}
	in.clear()
}

// run runs commands from data for as long as the session can, and returns
// how many bytes it used. A command that must wait is parsed again later.
func (in *input) run(data []byte) (used int) {
	s, t := in.s, in.s.thread
	in.starved = false
	for n := 0; used < len(data) && s.ready(); n++ {
		if n == commandsPerTurn {
			s.wake()
			break
		}
		limits := resp.LoggedIn()
		if s.ns == nil {
			limits = resp.Anonymous()
		}
		args, size, err := in.parser.Next(data[used:], limits, t.args)
		t.args = args
		if err != nil {
			in.reject(err)
			break
		}
		if size == 0 {
			in.starved = true
			break
		}
		if len(args) > 0 {
			if t.call.execute(s, args, data[used:used+size], data[used+size:]) == retryLater {
				break
			}
			size = t.call.length
		}
		used += size
		in.ahead.pass(size)
		t.loop.Hasten()
	}
	// The arguments point into data, which may be huge, and must not keep it alive.
	t.call.release()
	if cap(t.args) > maxArgsKept {
		t.args = nil
	} else if len(data) > maxScratch {
		clear(t.args[:cap(t.args)])
	}
	in.starved = in.starved || used == len(data)
	return used
}

func (in *input) reject(err error) {
	s := in.s
	s.out.muted = false
	s.out.replyError("ERR " + err.Error())
	s.log("client dropped", "protocol error") // The cause may quote a value.
	s.quit()
}
