package linearizable

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

const timeToLive = 12 * time.Millisecond

// A form is how a step's commands are sent.
type form int

const (
	plain form = iota
	script
	transaction
)

// A workload says what the connections send.
type workload struct {
	keys  int // up to maxKeys
	depth int // of the longest pipeline
	// writeEvery is how many pipelines there are for each that has writes.
	writeEvery int
	// expiring is the share of plain SETs that give a time to live.
	expiring float64
	// simple has nothing sent but GET, MGET and SET.
	simple bool
	// flushes has clients of the gateways send FLUSHDB, and wipes has the direct one send the command of that name.
	flushes bool
	wipes   string
}

// mixed is the usual workload.
func mixed() workload { return workload{keys: maxKeys, depth: 6, writeEvery: 14, expiring: 0.3} }

// A generator makes one connection's steps. No two writes have the same value.
type generator struct {
	*rand.Rand
	workload

	connection int
	serial     int
}

func (g *generator) pipeline(mayWrite bool) []step {
	every := g.writeEvery
	if g.connection == directConnection { // Its reads cost the cache nothing, and its writes are the hardest to notice.
		every = (every + 1) / 2
	}
	writes := g.IntN(every) == 0 && mayWrite
	steps := make([]step, 1+g.IntN(g.depth))
	writeAt := g.IntN(len(steps))
	for i := range steps {
		if writes && (i == writeAt || g.IntN(6) == 0) {
			steps[i] = g.writeStep()
		} else {
			steps[i] = g.readStep()
		}
		steps[i].connection = g.connection
	}
	return steps
}

func (g *generator) readStep() step {
	s := step{commands: []command{g.read()}}
	if !g.simple && g.IntN(15) == 0 { // It reaches the backend, which would remove an expired key.
		s.form = script + form(g.IntN(2))
	}
	return s
}

func (g *generator) writeStep() step {
	switch n := g.IntN(10); {
	case g.simple:
		return step{commands: []command{g.set()}}
	case n < 3 && g.wipes != "" && g.connection == directConnection:
		return step{commands: []command{{name: g.wipes}}}
	case n < 2 && g.flushes && g.connection != directConnection:
		return step{commands: []command{{name: "FLUSHDB"}}}
	case n == 3:
		return step{form: script, commands: []command{g.write()}}
	case n == 4:
		return step{form: transaction, commands: []command{g.read(), g.write(), g.write(), g.read()}}
	case n == 5: // A change of type.
		key := g.someKeys(1)
		return step{form: transaction, commands: []command{{name: "DEL", keys: key}, {name: "RPUSH", keys: key, args: g.fresh()}}}
	default:
		return step{commands: []command{g.write()}}
	}
}

func (g *generator) read() command {
	if g.IntN(3) > 0 {
		return command{name: "GET", keys: g.someKeys(1)}
	}
	keys := g.someKeys(1 + g.IntN(maxKeys))
	if g.IntN(8) == 0 {
		keys = append(keys, keys[0])
	}
	return command{name: "MGET", keys: keys}
}

func (g *generator) write() command {
	switch n := g.IntN(12); {
	case n < 3:
		return command{name: "MSET", keys: g.someKeys(2 + g.IntN(2)), args: g.fresh()}
	case n == 3:
		return command{name: "DEL", keys: g.someKeys(1)}
	case n == 4:
		return command{name: "GETDEL", keys: g.someKeys(1)}
	case n == 5:
		return command{name: "APPEND", keys: g.someKeys(1), args: g.fresh()}
	case n == 6 && g.keys > 1:
		return command{name: "RENAME", keys: g.someKeys(2)}
	case n == 7 && g.expiring > 0:
		return command{name: "PEXPIRE", keys: g.someKeys(1), args: []string{milliseconds()}, timer: g.unique()}
	default:
		return g.set()
	}
}

func (g *generator) set() command {
	c := command{name: "SET", keys: g.someKeys(1), args: g.fresh()}
	if g.Float64() < g.expiring {
		c.args, c.timer = append(c.args, "PX", milliseconds()), g.unique()
	}
	return c
}

func milliseconds() string { return strconv.FormatInt(timeToLive.Milliseconds(), 10) }

func (g *generator) someKeys(n int) []int { return g.Perm(g.keys)[:min(n, g.keys)] }

func (g *generator) unique() int {
	g.serial++
	return g.serial*10 + g.connection
}

func (g *generator) fresh() []string { return []string{"v" + strconv.Itoa(g.unique())} }

func (s *step) onlyReads() bool {
	return !slices.ContainsFunc(s.commands, func(c command) bool { return c.name != "GET" && c.name != "MGET" })
}

// words returns a command with its keys spelled after a stem.
func (c command) words(stem string) (words, keys []string) {
	words = []string{c.name}
	for _, key := range c.keys {
		keys = append(keys, stem+string(rune('a'+key)))
	}
	switch c.name {
	case "SWAPDB":
		return append(words, "0", "1"), nil
	case "MSET":
		for _, key := range keys {
			words = append(words, key, c.args[0])
		}
		return words, keys
	default:
		return slices.Concat(words, keys, c.args), keys
	}
}

// wire returns what to send for a step. The last command's reply is the step's.
func (s *step) wire(stem string) (lines [][]string) {
	for _, c := range s.commands {
		words, keys := c.words(stem)
		if s.form == script {
			words = slices.Concat([]string{"EVAL", "return redis.pcall(unpack(ARGV))", strconv.Itoa(len(keys))}, keys, words)
		}
		lines = append(lines, words)
	}
	if s.form == transaction {
		return slices.Concat([][]string{{"MULTI"}}, lines, [][]string{{"EXEC"}})
	}
	return lines
}

func (s *step) String() string {
	var lines []string
	for _, c := range s.commands {
		words, _ := c.words("")
		if c.timer != 0 {
			words = append(words, fmt.Sprintf("(timer %d)", c.timer))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return []string{"", "in a script: ", "in a transaction: "}[s.form] + strings.Join(lines, "; ")
}
