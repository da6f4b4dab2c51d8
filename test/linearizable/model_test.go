package linearizable

import (
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/anishathalye/porcupine"
)

const (
	maxKeys        = 3
	maxConnections = 8

	wrongType = "-WRONGTYPE"
	noSuchKey = "-ERR no such key"
)

// A command names its keys by number. Its other arguments follow them.
type command struct {
	name string
	keys []int
	args []string
	// timer identifies the time to live that it sets, if any.
	timer int
}

// A step is what must happen at one instant: a command, a script, a transaction or an expiry.
type step struct {
	commands []command
	form     form

	// It comes after that many steps of its connection.
	connection, after int
	// awaited is set if the connection's later steps come after it.
	awaited bool
	sent    int64
	// reply is empty if any will do.
	reply string
}

// A value is a string, the length of a list, or neither if the key is absent.
type value struct {
	text   string
	length int
	timer  int
}

func (v value) absent() bool { return v == value{} }

// bulk is the reply for a key that may be no string.
func (v value) bulk() string {
	if v.text == "" {
		return "nil"
	}
	return strconv.Quote(v.text)
}

// A state is a private Redis with two databases, and how far each connection has come.
type state struct {
	keys, swappedOut [maxKeys]value
	done             [maxConnections]int
}

func integer(n int) string { return ":" + strconv.Itoa(n) }

func array(elements []string) string { return "[" + strings.Join(elements, " ") + "]" }

// run applies a command, and returns its reply.
func (s *state) run(c command) string {
	switch c.name {
	case "FLUSHALL":
		s.keys, s.swappedOut = [maxKeys]value{}, [maxKeys]value{}
	case "SWAPDB":
		s.keys, s.swappedOut = s.swappedOut, s.keys
	case "expire":
		for key := range maxKeys {
			s.keys[key].expire(c.timer)
			s.swappedOut[key].expire(c.timer)
		}
	case "MGET":
		var replies []string
		for _, key := range c.keys {
			replies = append(replies, s.keys[key].bulk())
		}
		return array(replies)
	case "SET", "MSET":
		for _, key := range c.keys {
			s.keys[key] = value{text: c.args[0], timer: c.timer}
		}
	case "RENAME":
		moved := s.keys[c.keys[0]]
		if moved.absent() {
			return noSuchKey
		}
		s.keys[c.keys[0]] = value{}
		s.keys[c.keys[1]] = moved
	default:
		return s.keys[c.keys[0]].run(c)
	}
	return "+OK"
}

func (v *value) expire(timer int) {
	if v.timer == timer {
		*v = value{}
	}
}

func (v *value) run(c command) string {
	was := *v
	if was.length > 0 && slices.Contains([]string{"GET", "GETDEL", "APPEND"}, c.name) {
		return wrongType
	}
	switch c.name {
	case "GET":
		return was.bulk()
	case "GETDEL":
		*v = value{}
		return was.bulk()
	case "APPEND":
		v.text += c.args[0]
		return integer(len(v.text))
	case "RPUSH":
		if was.text != "" {
			return wrongType
		}
		v.length++
		return integer(v.length)
	}
	if was.absent() {
		return integer(0)
	}
	switch c.name {
	case "DEL":
		*v = value{}
	case "PEXPIRE":
		v.timer = c.timer
	default:
		panic("the model has no " + c.name)
	}
	return integer(1)
}

// take applies a step, and reports whether that gives its reply.
func (s *state) take(next *step) bool {
	if next.awaited {
		s.done[next.connection]++
	}
	var replies []string
	for _, c := range next.commands {
		replies = append(replies, s.run(c))
	}
	if next.form == transaction {
		return next.reply == "" || next.reply == array(replies)
	}
	return next.reply == "" || next.reply == replies[0]
}

// passesARead reports whether a read that was sent before a step could come now. It changes nothing, so it may as
// well come first, and the search is spared every other order of the reads.
func (s *state) passesARead(next *step, awaited *[maxConnections][]*step) bool {
	for connection, steps := range awaited {
		if s.done[connection] == len(steps) {
			continue
		}
		read, trial := steps[s.done[connection]], *s
		if read.sent < next.sent && read.onlyReads() && trial.take(read) {
			return true
		}
	}
	return false
}

// privateRedis returns the model for a history with these awaited steps.
func privateRedis(awaited *[maxConnections][]*step) porcupine.Model {
	seed := maphash.MakeSeed()
	return porcupine.Model{
		Init: func() any { return state{} },
		Hash: func(s any) uint64 { return maphash.Comparable(seed, s.(state)) },
		Step: func(before, input, _ any) (bool, any) {
			s, next := before.(state), input.(*step)
			if s.done[next.connection] < next.after || s.passesARead(next, awaited) || !s.take(next) {
				return false, nil
			}
			return true, s
		},
	}
}
