package forwarding

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
)

// random is what redis-benchmark replaces with a random number of 12 digits.
const random = "__rand_int__"

// data is the keys that a row works on.
type data struct {
	keys, size int
	// key is how the names are spelled, if not as "key:" and a number.
	key string
	// hashes makes each key a hash of 10 values.
	hashes bool
}

func (d data) pattern() string { return cmp.Or(d.key, "key:"+random) }

func (d data) keyName(i int) string {
	return strings.Replace(d.pattern(), random, fmt.Sprintf("%012d", i), 1)
}

func (d data) value() string { return strings.Repeat("x", d.size) }

// spell puts a key and a value into a row's command.
func (d data) spell(command, key string) []string {
	words := strings.Fields(command)
	for i, word := range words {
		switch word {
		case "KEY":
			words[i] = key
		case "VALUE":
			words[i] = d.value()
		}
	}
	return words
}

// fill writes every key, so that each read is a hit and each write an overwrite.
func (d data) fill(c *rig.Conn) {
	value := d.value()
	if d.hashes {
		var fields []string
		for i := range 10 {
			fields = append(fields, "field"+strconv.Itoa(i), value)
		}
		c.Load(d.keys, func(i int) []string { return slices.Concat([]string{"HSET", d.keyName(i)}, fields) })
		return
	}
	batch := 1
	if d.keys >= 10_000 {
		batch = 100
	}
	c.Load(d.keys/batch, func(i int) []string {
		command := []string{"MSET"}
		for j := range batch {
			command = append(command, d.keyName(i*batch+j), value)
		}
		return command
	})
}

// fillOwn writes the keys that a connection's server takes, and returns their names. A Cluster's node takes only its own.
func (d data) fillOwn(c *rig.Conn) (names []string) {
	answered := 0
	keep := func(frame []byte) {
		if !strings.HasPrefix(string(frame), "-MOVED ") {
			c.Accept(frame)
			names = append(names, d.keyName(answered))
		}
		answered++
	}
	for i := range d.keys {
		c.Queue("SET", d.keyName(i), d.value())
		if i%1000 == 999 || i == d.keys-1 {
			c.Exchange(keep)
		}
	}
	return names
}
