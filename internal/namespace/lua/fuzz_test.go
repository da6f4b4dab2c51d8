package lua

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet/test/harness/redistest"
)

func addSources(f *testing.F) {
	f.Helper()
	for _, seed := range []string{
		"return redis.call('get', KEYS[1])",
		"local call = redis.call\nif ARGV[1] then return call('del', KEYS[1]) else return redis.pcall(ARGV[2]) end",
		"-- a 'comment\nreturn [==[ ]] ]==] .. \"\\\"\" --[[ more\r\n]] .. 'it\\'s'",
		"local function f(...) return server.call(...); end return f(cjson.null, math.random(), 1.5e-3, - -1)",
		"local t = {_G, load} return t[ [[k]] ]",
		"return (", "end return 1 do", "x = 'open", "--[=[",
	} {
		f.Add(seed)
	}
}

// lexByPatterns is a second lexer. It returns the text of each token.
func lexByPatterns(next *regexp.Regexp, source string) (texts []string) {
	for source != "" {
		match := next.FindStringSubmatch(source)
		size := len(match[0])
		if opener := match[1] + match[2]; opener != "" {
			_, after, _ := strings.Cut(source[size:], strings.ReplaceAll(opener, "[", "]"))
			size = len(source) - len(after)
		}
		if source[0] >= 0x80 {
			size = 1
		}
		if source[0] > ' ' && !strings.HasPrefix(source, "--") {
			texts = append(texts, source[:size])
		}
		source = source[size:]
	}
	return texts
}

func FuzzLexer(f *testing.F) {
	addSources(f)
	next := regexp.MustCompile(`(?s)^(?:--(\[=*\[)|(\[=*\[)|--[^\r\n]*|\w+|"(?:\\.?|[^"\\])*"?|'(?:\\.?|[^'\\])*'?|.)`)
	f.Fuzz(func(t *testing.T, source string) {
		var texts []string
		for token := range tokens(source) {
			if !strings.HasPrefix(source[token.at:], token.text) {
				t.Fatalf("%q is not at %d", token.text, token.at)
			}
			texts = append(texts, token.text)
		}
		if want := lexByPatterns(next, source); !slices.Equal(texts, want) {
			t.Fatalf("\n got %q\nwant %q", texts, want)
		}
	})
}

// skeleton returns source as the lexer sees it: without comments, and with every string empty.
func skeleton(source string) string {
	var text strings.Builder
	end := 0
	for token := range tokens(source) {
		if token.at > end {
			text.WriteByte(' ')
		}
		if token.kind == quoted {
			text.WriteString(`""`)
		} else {
			text.WriteString(token.text)
		}
		end = token.at + len(token.text)
	}
	return text.String()
}

// A server's compiler is the judge: wrapping neither breaks a script nor mends one, and
// keeps its lines. The scripts are only compiled, and never run.
func FuzzWrap(f *testing.F) {
	addSources(f)
	server := redis.NewClient(&redis.Options{Addr: redistest.Start(f, redistest.Default(f)).Addr, ReadTimeout: redistest.Patience})
	f.Cleanup(func() { _ = server.Close() })
	compile := func(t *testing.T, source string) error {
		err := server.ScriptLoad(t.Context(), source).Err()
		if err != nil && !Rejected([]byte("-"+err.Error())) {
			t.Fatal(err)
		}
		return err
	}
	f.Fuzz(func(t *testing.T, body string) {
		// A longer script can come near Lua's limits on locals and nesting, of which the prelude takes a few.
		if len(body) > 180 || strings.HasPrefix(body, "#!") || strings.HasPrefix(body, "\x1b") {
			t.Skip()
		}
		defer server.ScriptFlush(t.Context())
		script, err := New(body, "")
		if err != nil {
			t.Fatal(err)
		}
		wrapped := string(script.Evaluated.Text)
		if strings.Count(wrapped, "\n") != strings.Count(body, "\n") {
			t.Fatalf("the lines have moved:\n%s", wrapped)
		}
		bare := compile(t, body)
		if err := compile(t, wrapped); (err == nil) != (bare == nil) {
			t.Fatalf("bare: %v\nwrapped: %v\n%s", bare, err, wrapped[len(wrapped)-script.bodySize:])
		}
		if bare != nil {
			return
		}
		if err := compile(t, skeleton(body)); err != nil {
			t.Fatalf("the server finds other strings or comments than the lexer: %v\n%s", err, skeleton(body))
		}
	})
}
