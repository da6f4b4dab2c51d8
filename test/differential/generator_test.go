package differential

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// An argument is one word of a generated command.
type argument struct {
	text string
	// timing is set on a duration or deadline chosen so that no reply depends on the speed of the test.
	timing bool
	key    bool // it was drawn as the name of a key
}

// A call is one generated command.
type call struct {
	args    []argument
	mutated bool
	carrier *carrier // nil unless the call is made from Lua
}

func literal(words ...string) call {
	var c call
	for _, word := range words {
		c.args = append(c.args, argument{text: word})
	}
	return c
}

func (c call) words() []string {
	words := make([]string, len(c.args))
	for i, a := range c.args {
		words[i] = a.text
	}
	return words
}

func (c call) name() string { return commandName(c.words()) }

// String quotes the command so that it can be pasted into redis-cli.
func (c call) String() string {
	words := c.wire()
	for i, word := range words {
		if quoted := strconv.QuoteToASCII(word); word == "" || len(quoted) != len(word)+2 || strings.ContainsAny(word, " '") {
			words[i] = quoted
		}
	}
	if c.carrier != nil && c.carrier.subject != c.carrier.code {
		words = append(words, "  # runs", strconv.Quote(c.carrier.code))
	}
	return strings.Join(words, " ")
}

// A persona is who the commands are written for.
type persona struct {
	login, password string
	protocol        string
	scope           string // starts every key, channel and pattern; set only for an app under the tenant rule
}

// underRule reports whether the login is an app that has to name a tenant in every key.
func (p persona) underRule() bool { return p.scope != "" }

// A generator turns templates into commands. It never sees a reply, so its output depends on the seed alone.
type generator struct {
	*rand.Rand
	persona
	names   []string            // every key name
	homes   map[string][]string // the names that usually hold each kind of key
	fillers map[string]template
	choices map[string][]string
	expiry  int    // how many expiry times were drawn
	entry   int    // how many stream ids were drawn
	script  string // the last one drawn
}

func newGenerator(random *rand.Rand, p persona) *generator {
	g := &generator{Rand: random, persona: p, names: keyNames(), fillers: fillers(), choices: choices()}
	g.rehome()
	return g
}

// rehome deals the names out to the kinds of key again, so that in time each command meets each name.
func (g *generator) rehome() {
	g.Shuffle(len(g.names), func(i, j int) { g.names[i], g.names[j] = g.names[j], g.names[i] })
	g.homes = map[string][]string{}
	kinds := keyKinds()
	for i, name := range g.names {
		kind := kinds[i%len(kinds)]
		g.homes[kind] = append(g.homes[kind], name)
	}
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g *generator, from []T) T { return from[g.IntN(len(from))] }

// An expansion is the state of one template while it is being turned into commands.
type expansion struct {
	*generator
	fills []call   // give the keys something to hold
	calls []call   // the last one is being built
	keys  []string // drawn so far; $same is the first, and $second the next
	count int      // of the last repetition
}

// expand draws one sequence of commands from t. The last is the template's subject.
func (g *generator) expand(t template, keys ...string) []call {
	e := expansion{generator: g, calls: []call{{}}, keys: keys}
	e.sequence(t.body)
	return append(e.fills, e.calls...)
}

func (e *expansion) emit(a argument) {
	last := &e.calls[len(e.calls)-1]
	last.args = append(last.args, a)
}

func (e *expansion) sequence(nodes []node) {
	for _, n := range nodes {
		switch n.token {
		case ";":
			e.calls = append(e.calls, call{})
		case "(":
			e.sequence(pick(e.generator, n.alternatives))
		case "[":
			if e.IntN(5) < 2 {
				e.sequence(pick(e.generator, n.alternatives))
			}
		case "{", "{#", "{=":
			e.repeat(n)
		default:
			e.emit(e.word(n.token))
		}
	}
}

func (e *expansion) repeat(n node) {
	if n.token != "{=" {
		e.count = 1 + e.IntN(3)
	}
	if n.token == "{#" {
		e.emit(argument{text: strconv.Itoa(e.count)})
	}
	for range e.count {
		e.sequence(pick(e.generator, n.alternatives))
	}
}

func (e *expansion) word(token string) argument {
	name, placeholder := strings.CutPrefix(token, "$")
	switch {
	case !placeholder && e.oneIn(6):
		return argument{text: strings.ToLower(token)}
	case !placeholder || name == "":
		return argument{text: token}
	case name == "same":
		return argument{text: e.keys[0], key: true}
	case name == "second":
		return argument{text: e.keys[1], key: true}
	case name == "key":
		return e.key(pick(e.generator, keyKinds()))
	case e.homes[name] != nil:
		return e.key(name)
	}
	return e.draw(name)
}

// key draws a name that probably holds the given kind of value, and often makes sure that it does.
func (e *expansion) key(kind string) argument {
	from := e.homes[kind]
	if e.oneIn(12) {
		from = e.names
	}
	key := e.scope + pick(e.generator, from)
	e.keys = append(e.keys, key)
	if e.oneIn(2) {
		if e.oneIn(2) {
			e.fills = append(e.fills, literal("DEL", key))
		}
		e.fills = append(e.fills, e.expand(e.fillers[kind], key)...)
	}
	return argument{text: key, key: true}
}
