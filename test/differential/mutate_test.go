package differential

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// mutate damages the arguments of c as a buggy client might. The gateway must then find the same keys as the
// server does, or give the same error. It returns c unchanged if the result could not be compared.
func (g *generator) mutate(c call) call {
	args := slices.Clone(c.args)
	i, j := g.IntN(len(args))+1, g.IntN(len(args))+1
	switch kind := g.IntN(5); {
	case i == len(args):
		args = append(args, g.draw("member"))
	case kind == 0:
		args = slices.Delete(args, i, i+1)
	case kind == 1:
		args = slices.Insert(args, i, args[i])
	case kind == 2 && j < len(args):
		args[i], args[j] = args[j], args[i]
	case kind == 3:
		args = args[:i]
	default:
		args[g.numberNear(args, i)] = argument{text: pick(g, []string{
			"", "abc", "-1", "0", "99", "1.5", "+1", "01", " 1", "nan", "4294967297x", "9223372036854775808", "18446744073709551617",
		})}
	}
	if mutant := (call{args: args, mutated: true}); repeatable(mutant) && !comparesLifetimes(c) {
		return mutant
	}
	return c
}

// comparesLifetimes reports whether c, coming just after a mutant that set the same lifetime, would race the clock.
func comparesLifetimes(c call) bool {
	return strings.HasSuffix(c.name(), "expire") && (slices.ContainsFunc(c.words(), is("GT")) || slices.ContainsFunc(c.words(), is("LT")))
}

// numberNear finds a numeric argument, starting at i. It settles for i.
func (g *generator) numberNear(args []argument, i int) int {
	for offset := range len(args) - 1 {
		at := 1 + (i-1+offset)%(len(args)-1)
		if _, ok := number(args[at].text); ok {
			return at
		}
	}
	return i
}

func number(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

// repeatable reports whether two private servers would still agree on a mutated command: it must not block
// for long, expire during the test, take an id from the clock, or resume a scan in the middle.
func repeatable(c call) bool {
	words := c.words()
	for i, a := range c.args {
		if n, ok := number(a.text); ok && n >= 0 && !a.timing && readAsTime(words, i) {
			return false
		}
	}
	if c.name() == "auth" && len(words) == 2 { // Only the gateway finds an app by its password alone.
		return false
	}
	if upsetsServer(words) {
		return false
	}
	if strings.HasSuffix(c.name(), "subscribe") {
		return !slices.Contains(words, "") // See channelNames.
	}
	if c.name() == "xadd" {
		return !slices.Contains(words, "*")
	}
	if i := cursorIndex(c.name()); i > 0 && i < len(words) {
		return words[i] == "0" || words[i] == "abc"
	}
	return true
}

// readAsTime reports whether the server might take words[i] for a timeout, lifetime or idle time.
func readAsTime(words []string, i int) bool {
	if i > 0 {
		switch strings.ToUpper(words[i-1]) {
		case "EX", "PX", "EXAT", "PXAT", "BLOCK", "IDLE", "CLAIM", "IDMP-DURATION":
			return true
		}
	}
	switch commandName(words) {
	case "blpop", "brpop", "blmove", "brpoplpush", "bzpopmin", "bzpopmax":
		return i == len(words)-1
	case "blmpop", "bzmpop":
		return i == 1
	case "expire", "pexpire", "setex", "psetex", "restore", "hexpire", "hpexpire":
		return i == 2
	case "xclaim", "xautoclaim":
		return i == 4
	}
	return false
}

// cursorIndex gives the position of a command's cursor, or 0 if it has none.
func cursorIndex(name string) int {
	switch name {
	case "scan":
		return 1
	case "hscan", "sscan", "zscan":
		return 2
	}
	return 0
}
