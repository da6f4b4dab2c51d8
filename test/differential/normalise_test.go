package differential

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
)

// agree reports whether two private servers could have given these two replies to the named command.
func agree(name string, want, got resp.Value) bool {
	if want.IsError() && strings.Contains(got.Text, strings.ToUpper(name)+" is not allowed in cluster mode") {
		return true // A Cluster words its refusal of a bad database so, to MOVE or to a script's SELECT.
	}
	return equal(normalise(name, want), normalise(name, got), drift(name))
}

// drift is how far two positive numbers may differ because the servers ran the command at different moments.
// It is far less than the gap between any two generated lifetimes.
func drift(name string) int {
	const seconds = 600
	switch name {
	case "ttl", "expiretime", "httl", "hexpiretime":
		return seconds
	case "pttl", "pexpiretime", "hpttl", "hpexpiretime":
		return seconds * 1000
	}
	return 0
}

func equal(a, b resp.Value, drift int) bool {
	if drift > 0 && a.Kind == ':' && b.Kind == ':' && a.Int() > 0 && b.Int() > 0 {
		return max(a.Int()-b.Int(), b.Int()-a.Int()) <= drift
	}
	return a.Kind == b.Kind && a.Null == b.Null && a.Text == b.Text &&
		slices.EqualFunc(a.Elems, b.Elems, func(a, b resp.Value) bool { return equal(a, b, drift) })
}

// normalise removes from a reply what chance or the clock put there, and nothing else.
func normalise(name string, v resp.Value) resp.Value {
	if v.IsError() || v.Null {
		return v
	}
	if name == "scan" && len(v.Elems) == 2 && v.Elems[1].Kind == '*' && v.Elems[0].Kind == '$' { // One page, and not a whole pass.
		return array([]resp.Value{v.Elems[0], sorted(v.Elems[1], 1)})
	}
	switch name {
	case "keys", "scan", "sscan", "hscan", "zscan", "smembers", "sdiff", "sinter", "sunion", "spop", "hkeys", "hvals",
		"pubsub|channels", "pubsub|shardchannels", "acl|cat", "command|list":
		return sorted(v, 1)
	case "hgetall":
		return sorted(v, 2)
	case "vsim": // Equally near vectors come in any order.
		return sorted(v, 1)
	case "randomkey", "srandmember", "hrandfield", "zrandmember", "vrandmember", "time", "object|idletime", "object|freq",
		"memory|usage", "client|id", "client|info", "client|list":
		return shape(v)
	case "memory|stats", "memory|doctor", "memory|malloc-stats", "latency|doctor", "lolwut", "lastsave", "acl|users", "acl|list", "module|list":
		return resp.Value{Kind: v.Kind} // Each server describes itself.
	case "acl|genpass":
		v.Text = strconv.Itoa(len(v.Text))
	case "hello": // The gateway lists no modules on purpose: the list holds paths on the server.
		return maskFields(v, "id", "modules")
	case "command": // Subcommands come in hash order too; COMMAND INFO compares whole entries.
		return sorted(each(v, func(entry resp.Value) resp.Value { return array(entry.Elems[:min(3, len(entry.Elems))]) }), 1)
	case "function|list":
		return sorted(each(v, func(library resp.Value) resp.Value {
			return each(library, func(field resp.Value) resp.Value { return sorted(field, 1) })
		}), 1)
	case "info":
		if strings.HasPrefix(v.Text, "txt:# Keyspace") || strings.HasPrefix(v.Text, "# Keyspace") {
			v.Text = regexp.MustCompile(`,avg_ttl.*`).ReplaceAllString(v.Text, "")
			return v
		}
		v.Text = strings.Join(slices.DeleteFunc(slices.Sorted(strings.Lines(v.Text)), varies), "")
	case "slowlog|get", "slowlog|len", "commandlog|len": // A busy machine can make any command slow.
		return resp.Value{Kind: v.Kind}
	case "vlinks": // An element's height in the graph is random.
		return resp.Value{Kind: v.Kind}
	case "vinfo":
		return maskFields(v, "max-level", "vset-uid")
	case "object|encoding": // Newer servers embed a string only if it fits in one allocation with its key.
		v.Text = strings.Replace(v.Text, "embstr", "raw", 1)
	case "xinfo|consumers":
		return maskFields(v, "idle", "inactive")
	case "xinfo|stream":
		return maskTimestamps(v)
	case "xpending", "xreadgroup":
		return maskIdleTimes(v)
	}
	return v
}

// varies reports whether a line of INFO is any but those by which clients decide how to treat a server.
func varies(line string) bool {
	field, _, _ := strings.Cut(line, ":")
	return !slices.Contains([]string{"redis_version", "role", "loading", "maxmemory_policy", "cluster_enabled"}, field)
}

// sorted orders the elements of v in groups of the given size.
func sorted(v resp.Value, size int) resp.Value {
	groups := slices.Collect(slices.Chunk(v.Elems, size))
	slices.SortFunc(groups, func(a, b []resp.Value) int { return strings.Compare(a[0].String(), b[0].String()) })
	v.Elems = slices.Concat(groups...)
	return v
}

// sortTables orders every map and set in v. Those that have been Lua tables come in no fixed order.
func sortTables(v resp.Value) resp.Value {
	v = each(v, sortTables)
	switch v.Kind {
	case '%':
		return sorted(v, 2)
	case '~':
		return sorted(v, 1)
	}
	return v
}

// each returns v with f applied to its elements.
func each(v resp.Value, f func(resp.Value) resp.Value) resp.Value {
	v.Elems = slices.Clone(v.Elems)
	for i, e := range v.Elems {
		v.Elems[i] = f(e)
	}
	return v
}

// shape keeps only types and lengths.
func shape(v resp.Value) resp.Value {
	v.Text = ""
	return each(v, shape)
}

func maskFields(v resp.Value, fields ...string) resp.Value {
	v = each(v, func(e resp.Value) resp.Value { return maskFields(e, fields...) })
	for i := 0; i+1 < len(v.Elems); i += 2 {
		if slices.Contains(fields, v.Elems[i].Text) {
			v.Elems[i+1] = resp.Value{Kind: v.Elems[i+1].Kind}
		}
	}
	return v
}

// maskTimestamps hides the integers that are the present, in milliseconds.
func maskTimestamps(v resp.Value) resp.Value {
	if v.Kind == ':' && v.Int() > 1e12 && v.Int() < firstEntry {
		v.Text = ""
	}
	return each(v, maskTimestamps)
}

// maskIdleTimes hides the third element of every [id, owner or fields, idle time, deliveries].
func maskIdleTimes(v resp.Value) resp.Value {
	v = each(v, maskIdleTimes)
	if len(v.Elems) == 4 && v.Elems[2].Kind == ':' {
		v.Elems[2].Text = ""
	}
	return v
}

// normaliseFrames orders what a subscriber receives in hash order: the copies of one message for each matching
// pattern, and the names in an unsubscription from everything, whose counts stay where they are.
func normaliseFrames(frames []resp.Value) resp.Value {
	kind := func(frame resp.Value) string {
		if len(frame.Elems) < 3 {
			return ""
		}
		return frame.Elems[0].Text
	}
	frames = slices.Clone(frames)
	for start, end := 0, 0; start < len(frames); start = end {
		for end < len(frames) && kind(frames[end]) == kind(frames[start]) {
			end++
		}
		run := frames[start:end]
		switch kind(run[0]) {
		case "pmessage":
			slices.SortStableFunc(run, func(a, b resp.Value) int { return strings.Compare(a.Elems[1].Text, b.Elems[1].Text) })
		case "unsubscribe", "punsubscribe", "sunsubscribe":
			var names resp.Value
			for _, frame := range run {
				names.Elems = append(names.Elems, frame.Elems[1])
			}
			for i, name := range sorted(names, 1).Elems {
				run[i].Elems = []resp.Value{run[i].Elems[0], name, run[i].Elems[2]}
			}
		}
	}
	return array(frames)
}

func array(elems []resp.Value) resp.Value { return resp.Value{Kind: '*', Elems: elems} }

func TestNormalisingKeepsRealDifferences(t *testing.T) {
	for _, c := range []struct {
		name, a, b string
		agree      bool
	}{
		{"keys", "*2\r\n+a\r\n+b\r\n", "*2\r\n+b\r\n+a\r\n", true},
		{"keys", "*1\r\n+a\r\n", "*1\r\n+prod:shop:a\r\n", false},
		{"lrange", "*2\r\n+a\r\n+b\r\n", "*2\r\n+b\r\n+a\r\n", false},
		{"smembers", "*1\r\n+a\r\n", "~1\r\n+a\r\n", false},
		{"hgetall", "%2\r\n+a\r\n:1\r\n+b\r\n:2\r\n", "%2\r\n+a\r\n:2\r\n+b\r\n:1\r\n", false},
		{"blpop", "*-1\r\n", "$-1\r\n", false},
		{"ttl", ":1000000\r\n", ":999999\r\n", true},
		{"ttl", ":1000000\r\n", ":1010000\r\n", false},
		{"ttl", ":-1\r\n", ":-2\r\n", false},
		{"memory|usage", ":56\r\n", "$-1\r\n", false},
		{"srandmember", "-ERR one\r\n", "-ERR other\r\n", false},
	} {
		if got := agree(c.name, resp.Decode([]byte(c.a)), resp.Decode([]byte(c.b))); got != c.agree {
			t.Errorf("%s: agree(%q, %q) = %t", c.name, c.a, c.b, got)
		}
	}
}
