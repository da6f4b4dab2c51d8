package rewrite

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

func appIn(layout keyspace.Layout) *Scope {
	return NewScope(keyspace.Name{Env: "e", App: "a"}.In(layout, keyspace.Spelling{}))
}

func parseLine(line string, db int) *Request {
	args, r := bytes.Fields([]byte(line)), new(Request)
	r.Parse(command.Builtin().Lookup(args), args, db)
	return r
}

// forwarded returns the words that the backend gets.
func forwarded(t *testing.T, r *Request, scope *Scope) string {
	frame := r.Append(nil, scope)
	if len(frame) > r.Size(scope) {
		t.Errorf("%q is longer than the %d bytes reserved", frame, r.Size(scope))
	}
	return strings.Join(resp.Decode(frame).Texts(), " ")
}

func TestEveryNameAndNothingElseGetsThePrefix(t *testing.T) {
	// ~ marks the prefix of database 3, which is selected.
	for _, want := range []string{
		"GET ~k", "MSET ~a 1 ~b 2", "BLPOP ~a ~b 0", "OBJECT ENCODING ~k", "PING k",
		"ZUNIONSTORE ~d 2 ~a ~b WEIGHTS 1 2", "EVAL body 1 ~k arg", "EVAL body 0 arg",
		"SORT ~store BY ~w_* LIMIT 0 1 GET # GET ~store ALPHA STORE ~by", "SORT ~k store\x00x ~d",
		"GEORADIUS ~k 0 0 1 km COUNT store STORE ~d", "GEORADIUSBYMEMBER ~k store 1 km STOREDIST ~d",
		"XREADGROUP GROUP streams streams COUNT 1 STREAMS ~streams ~b > >", "KEYS ~a*",
		"XREAD MAXCOUNT 5 MAXSIZE 100 STREAMS ~a 0", "BLMOVEM ~a ~b LEFT RIGHT 0 COUNT 2 BULK", "SUNIONCARD 2 ~a ~b APPROX",
		// Whatever follows a mistake gets the prefix, so that the server can neither accept it nor find a key outside.
		"XREAD ~FUTURE ~5 ~STREAMS ~a ~0", "GEORADIUS ~k 0 0 1 km ~FUTURE ~STORE ~d", "COPY ~a ~b ~FUTURE ~c",
		"ZUNION 3 ~a ~b", "ZUNION x ~a", "SORT ~k ~unknown ~STORE ~d", "XREAD STREAMS ~a ~b ~0",
	} {
		line := strings.ReplaceAll(want, "~", "")
		if got := forwarded(t, parseLine(line, 3), appIn(keyspace.Plain)); got != strings.ReplaceAll(want, "~", "e:a@3:") {
			t.Errorf("\n got %q\nwant %q", got, want)
		}
	}
}

func TestDatabasesChannelsAndScans(t *testing.T) {
	for line, want := range map[string]string{
		"MOVE k 5":                 "RENAMENX e:a@3:k e:a@5:k",
		"MOVE k 3":                 "MOVE e:a@3:k 0",
		"MOVE k 16":                "MOVE e:a@3:k -1",
		"COPY a b DB 0 REPLACE":    "COPY e:a@3:a e:a:b DB 0 REPLACE",
		"COPY a b DB 7":            "COPY e:a@3:a e:a@7:b DB 0",
		"PUBLISH news text":        "PUBLISH e:a:news text",
		"PUBSUB CHANNELS":          "PUBSUB CHANNELS e:a:*",
		"SCAN 0":                   "SCAN 0 MATCH e:a@3:* COUNT 1000",
		"SCAN 0 COUNT 5 MATCH ab*": "SCAN 0 COUNT 5 MATCH e:a@3:ab* COUNT 1000",
	} {
		if got := forwarded(t, parseLine(line, 3), appIn(keyspace.Plain)); got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestOnlyABlockOptionMakesAStreamReadBlock(t *testing.T) {
	for line, want := range map[string]bool{"XREAD BLOCK 0 STREAMS s $": true, "XREAD STREAMS block 0": false} {
		if parseLine(line, 0).Blocks != want {
			t.Errorf("%s: want %v", line, want)
		}
	}
}

func TestAPooledLoginsTenantIsFoundAndPinned(t *testing.T) {
	for _, c := range []struct {
		line, tenant string
		mixed        bool
		want         string
	}{
		{"MGET t:x:a t:x:b", "x", false, "MGET e:a:t:{x}:a e:a:t:{x}:b"},
		{"MGET plans:a t:x:b", "x", true, "MGET e:{a}:plans:a e:a:t:{x}:b"},
		{"MGET t:x:a t:y:b", "x", true, "MGET e:a:t:{x}:a e:a:t:{y}:b"},
		{`KEYS t:\x:\**`, "x", false, `KEYS e:a:t:{x}:\**`},
		{"GET plans:a", "", false, "GET e:{a}:plans:a"},
	} {
		r := parseLine(c.line, 0)
		tenant, mixed := r.Tenant(keyspace.Spelling{})
		if got := forwarded(t, r, appIn(keyspace.PinnedTenants)); string(tenant) != c.tenant || mixed != c.mixed || got != c.want {
			t.Errorf("%s gives %q, %v, %s", c.line, tenant, mixed, got)
		}
	}
}

func TestTheRulesCoverEveryName(t *testing.T) {
	rules := &settings.Rules{Pooled: true, Shared: []string{"plans:"}, Contexts: []string{"invoice"}, Exempt: []string{"events"}}
	const refused = "refused"
	for line, want := range map[string]string{
		"MGET t:x:invoice:1 plans:gold": "x", "GET plans:gold": "", "XLEN events": "", "PUBLISH t:x:news text": "x", "KEYS t:x:*": "x",
		"SORT t:x:invoice:1 BY nosort": "x", "SORT t:x:invoice:1 GET t:x:invoice:*": "x",
		"GET invoice:1": refused, "GET t:x:other:1": refused, "MGET t:x:invoice:1 t:y:invoice:1": refused, "PUBLISH events text": refused,
		"KEYS t:x*": refused, "SCAN 0": refused, "SORT t:x:invoice:1 GET t:x:invoice*": refused, "SORT t:x:invoice:1 BY t:y:invoice:*": refused,
	} {
		owner, err := parseLine(line, 0).Check(rules)
		if (err != nil) != (want == refused) || (err == nil && string(owner) != want) {
			t.Errorf("%s gives %q, %v; want %s", line, owner, err, want)
		}
	}
}

// frameOf makes a frame of words. One that starts with a letter is a bulk string, and any other a line.
func frameOf(words string) (frame []byte) {
	for word := range strings.FieldsSeq(words) {
		if word[0] >= 'a' {
			frame = resp.AppendBulk(frame, word)
		} else {
			frame = append(frame, word+"\r\n"...)
		}
	}
	return frame
}

func TestRepliesLoseThePrefixOnlyFromNames(t *testing.T) {
	scope := appIn(keyspace.Plain)
	for _, c := range []struct{ line, reply, want string }{
		{"GET k", "e:a:value", `"e:a:value"`},
		{"BLPOP k 0", "*2 e:a:k e:a:value", `["k" "e:a:value"]`},
		{"BLPOP k 0", "*-1", "nil"},
		{"XREAD STREAMS s 0", "*1 *2 e:a:s *1 e:a:value", `[["s" ["e:a:value"]]]`},
		{"XREAD STREAMS s 0", "%2 e:a:s *0 e:a:t *0", `%["s" [] "t" []]`},
		{"SCAN 0", "*2 cursor *2 e:a:k e:b:foreign", `["cursor" ["k" ""]]`},
		{"PUBSUB NUMSUB c", "*2 e:a:c :1", `["c" :1]`},
		{"PUBSUB CHANNELS", "*1 e:a:c", `["c"]`},
	} {
		if got := resp.Decode(parseLine(c.line, 0).Plan(scope).Append(nil, frameOf(c.reply))).String(); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.line, got, c.want)
		}
	}
	message := AppendMessage(nil, frameOf(">4 pmessage e:a:n* e:a:news e:a:text"), *scope.In(0))
	if got := resp.Decode(message).String(); got != `>["pmessage" "n*" "news" "e:a:text"]` {
		t.Errorf("got %s", got)
	}
}

func TestErrorsAreThoseOfAPrivateServer(t *testing.T) {
	for _, c := range []struct{ line, reply, want string }{
		{"XACK s g 1", "-NOGROUP No such key 'e:a:s' or consumer group 'g'\r\n", "-NOGROUP No such key 's' or consumer group 'g'\r\n"},
		{"MOVE k 1", "-ERR no such key\r\n", ":0\r\n"},
		{"RENAME a b", "-ERR no such key\r\n", "-ERR no such key\r\n"},
	} {
		plan := parseLine(c.line, 0).Plan(appIn(keyspace.Plain))
		if got := string(plan.Append(nil, []byte(c.reply))); got != c.want || plan.Keeps([]byte(c.reply)) {
			t.Errorf("%s gives %q", c.line, got)
		}
	}
}
