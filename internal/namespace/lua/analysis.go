package lua

import (
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// maxSpellings bounds the comparisons on a wrapper's short path.
const maxSpellings = 64

// An analysis is what a script's text shows of how it uses Redis.
type analysis struct {
	// spellings counts the strings that name a command, by their exact text.
	spellings map[string]int
	fields    map[string]bool // those read as redis.<field>
	anyField  bool            // redis is used in some other way too
	anyName   bool            // some call does not spell out its command
	// body is the script with no tail call to redis.call. Lua forgets the line
	// of a tail call, and an error from Redis must name it.
	body string
}

func isAPI(t token) bool { return t.text == "redis" || t.text == "server" }

func analyze(body string) *analysis {
	s := &analysis{spellings: map[string]int{}, fields: map[string]bool{}}
	var seen [6]token // the latest last
	tails := tailCalls{aliases: map[string]bool{}, uses: map[string]int{}}
	step := func(t token) {
		copy(seen[:], seen[1:])
		seen[5] = t
		s.note(&seen)
		tails.note(&seen)
	}
	for t := range tokens(body) {
		step(t)
	}
	for range seen {
		step(token{kind: sign, at: len(body)})
	}
	s.body = tails.enclose(body)
	return s
}

func (s *analysis) note(seen *[6]token) {
	if name := commandName(seen[5]); name != "" {
		s.spellings[name]++
	}
	switch field := seen[2].text; {
	case !isAPI(seen[0]):
	case seen[1].text != ".":
		s.anyField, s.anyName = true, true
	default:
		s.fields[field] = true
		spelled := seen[3].text == "(" && commandName(seen[4]) != "" && (seen[5].text == "," || seen[5].text == ")")
		s.anyName = s.anyName || (!spelled && (field == "call" || field == "pcall" || field == "acl_check_cmd"))
	}
}

// commandName returns the text of a string that names a command, or "".
func commandName(t token) string {
	if t.kind != quoted || t.text[0] == '[' || len(t.text) < 3 || len(t.text) > 34 {
		return ""
	}
	name := t.text[1 : len(t.text)-1]
	if command.Builtin().Lookup([][]byte{[]byte(name)}) == nil {
		return ""
	}
	return name
}

// commands returns the spellings, the most frequent first.
func (s *analysis) commands() []string {
	names := slices.Sorted(maps.Keys(s.spellings))
	slices.SortStableFunc(names, func(a, b string) int { return s.spellings[b] - s.spellings[a] })
	return names
}

// tailCalls finds each `return redis.call(...)`, also through a local alias.
type tailCalls struct {
	aliases map[string]bool
	uses    map[string]int // of each name, other than to call it
	depth   int
	open    []tailCall
	closed  *tailCall // it is a tail call if its block ends here
	marks   []mark
}

type tailCall struct {
	start, end, depth int
	alias             string
}

type mark struct {
	at    int
	sign  byte
	alias string
}

func (c *tailCalls) note(seen *[6]token) {
	t := seen[5]
	if c.closed != nil && slices.Contains([]string{"", ";", "end", "else", "elseif", "until"}, t.text) {
		c.marks = append(c.marks, mark{c.closed.start, '(', c.closed.alias}, mark{c.closed.end, ')', c.closed.alias})
	}
	c.closed = nil
	if seen[4].kind == word && seen[3].text != "." && (t.text != "(" || seen[3].text == "function") {
		c.uses[seen[4].text]++
	}
	direct := isAPI(seen[2]) && seen[3].text == "." && seen[4].text == "call"
	switch {
	case t.text == "(":
		c.depth++
		if direct && seen[1].text == "return" {
			c.open = append(c.open, tailCall{start: seen[2].at, depth: c.depth})
		} else if seen[3].text == "return" && c.aliases[seen[4].text] {
			c.open = append(c.open, tailCall{start: seen[4].at, depth: c.depth, alias: seen[4].text})
		}
	case t.text == ")":
		if last := len(c.open) - 1; last >= 0 && c.open[last].depth == c.depth {
			c.closed = &tailCall{start: c.open[last].start, end: t.at + 1, alias: c.open[last].alias}
			c.open = c.open[:last]
		}
		c.depth--
	case direct && seen[1].text == "=":
		c.aliases[seen[0].text] = true
	}
}

// enclose puts the calls in parentheses, which makes them ordinary ones.
func (c *tailCalls) enclose(body string) string {
	slices.SortFunc(c.marks, func(a, b mark) int { return a.at - b.at })
	var out strings.Builder
	from := 0
	for _, m := range c.marks {
		if m.alias != "" && c.uses[m.alias] > 1 {
			continue // It may also name a function with several results.
		}
		out.WriteString(body[from:m.at])
		out.WriteByte(m.sign)
		from = m.at
	}
	return out.String() + body[from:]
}
