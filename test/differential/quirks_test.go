package differential

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// upsetsServer reports whether a command meets a bug of some server, which is then no standard to compare with.
func upsetsServer(words []string) bool {
	// Valkey 9.1 takes a key named FIELDS for the keyword, and so treats it unlike the same key with a prefix.
	if len(words) > 1 && strings.EqualFold(words[1], "FIELDS") {
		return true
	}
	// Redis 8.8 answers a SET twice if it has GET and a digest of the wrong length: the old value, and an error.
	if commandName(words) == "set" && slices.ContainsFunc(words, is("GET")) {
		for i, word := range words[:len(words)-1] {
			if (is("IFDEQ")(word) || is("IFDNE")(word)) && len(words[i+1]) != 16 {
				return true
			}
		}
	}
	return false
}

func is(keyword string) func(string) bool {
	return func(word string) bool { return strings.EqualFold(word, keyword) }
}

// A second reply on a shared backend connection would hand every later client the reply to someone else's command.
func TestOneReplyToABadDigest(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		gateway := gatewaytest.Start(t, redistest.Start(t, f).Addr)
		for _, line := range []string{
			"SET k w IFDEQ abc GET",
			"set k w get ifdne 0123456789abcdef0",
			"SET k w IFDEQ 0123456789abcdef IFDEQ abc GET",
			"MULTI ; SET k w IFDEQ abc GET ; EXEC",
		} {
			calls := []call{literal("SET", "k", "v")}
			for command := range strings.SplitSeq(line, ";") {
				calls = append(calls, literal(strings.Fields(command)...))
			}
			client := gateway.Login(t, "prod.shop")
			client.Write(encode(append(calls, literal("GET", "k"))))
			for range calls {
				client.Receive()
			}
			if got := client.Receive(); got.Text != "v" {
				t.Errorf("after %s, GET k gave %s", line, got)
			}
		}
	})
}
