package differential

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// neighbours are everybody else on the backend. They use the same key and channel names as the client.
type neighbours struct {
	client    store  // the client's part of the backend
	records   string // is in the names of the gateway's records of the client's scripts
	keys      map[string]string
	listeners map[string]*redistest.Client
}

// settleNeighbours fills the backend around the client, and subscribes to all that the client could publish.
func settleNeighbours(t *testing.T, gateway *gatewaytest.Gateway, backendAddr, login string, client store) *neighbours {
	n := &neighbours{client: client, records: login, listeners: map[string]*redistest.Client{}}
	g := newGenerator(rand.New(rand.NewPCG(*seed, 0)), persona{})
	var calls []call
	// With no prefix at all, these keys are what a name that the gateway failed to rewrite would reach.
	for _, prefix := range []string{
		"", "t:acme:", "prod:auth:", "prod:auth@1:", "prod:shop2:", "prod:billing:plans:", "prod:billing:t:acme2:", "prod:billing@1:t:acme2:",
		"prod:{shop}2:", "dev:{shop}:", "prod:billing2:t:{acme}:", "prod:billing:t:{acme}2:",
	} {
		for _, name := range append(keyNames(), "h_1", "h_2", "h_a") {
			if key := prefix + name; !n.mayChange(key) {
				calls = append(calls, g.expand(g.fillers[pick(g, keyKinds())], key)...)
				calls = append(calls, literal("SETNX", key, "the server lacks that type"))
			}
		}
	}
	client.client.Write(encode(calls))
	for range calls {
		client.client.Receive()
	}
	n.keys = n.snapshot()

	for _, login := range []string{"prod.auth", "prod.billing.acme2"} {
		n.listeners[login] = gateway.Login(t, login)
		n.listeners[login].Send("PSUBSCRIBE", "*")
	}
	n.listeners["a client of the backend"] = redistest.Dial(t, backendAddr)
	for _, listener := range n.listeners {
		for _, channel := range slices.DeleteFunc(channelNames(), n.mayChange) {
			listener.Send("SUBSCRIBE", channel)
			if !client.clustered() { // A node takes only the shard channels of its own slots.
				listener.Send("SSUBSCRIBE", channel)
			}
		}
		if frames := untilPong(listener); len(frames) == 0 || slices.ContainsFunc(frames, resp.Value.IsError) {
			t.Fatalf("a neighbour could not subscribe: %v", frames)
		}
	}
	return n
}

// mayChange reports whether a stored name belongs to the client, or is a record of its scripts.
func (n *neighbours) mayChange(name string) bool {
	if strings.HasPrefix(name, "sublet:made:") { // See "Listing keys" in docs/scripts.md.
		return true
	}
	if strings.HasPrefix(name, "sublet:readcache:") { // It is how the read cache notices SWAPDB.
		return true
	}
	for db := range databases {
		if strings.HasPrefix(name, n.client.prefix(db)) {
			return true
		}
	}
	return strings.HasPrefix(name, "sublet:") && regexp.MustCompile(`^sublet:scripts:1:(\{[^}]+\}|\{)`+regexp.QuoteMeta(n.records)+`\}?:(loaded|evaluated)$`).MatchString(name)
}

// snapshot gives the value and lifetime of every key that is not the client's.
func (n *neighbours) snapshot() map[string]string {
	backend := n.client.client
	keys := slices.DeleteFunc(backend.Do("KEYS", "*").Texts(), n.mayChange)
	var calls []call
	for _, key := range keys {
		calls = append(calls, literal("DUMP", key), literal("PEXPIRETIME", key))
	}
	backend.Write(encode(calls))
	values := map[string]string{}
	for _, key := range keys {
		values[key] = backend.Receive().Text + backend.Receive().Text
	}
	return values
}

// checkUndisturbed checks that the rest of the backend is as it was, and that nobody else heard a message.
func (n *neighbours) checkUndisturbed(t *testing.T) {
	now := n.snapshot()
	for key, was := range n.keys {
		if now[key] != was {
			t.Errorf("the neighbour's key %q changed from %q to %q", key, was, now[key])
		}
	}
	for key := range now {
		if _, known := n.keys[key]; !known {
			t.Errorf("key %q appeared outside the namespace", key)
		}
	}
	n.keys = now
	if info := n.client.client.Do("INFO", "keyspace").Text; strings.Count(info, "\ndb") != 1 {
		t.Errorf("the backend uses a database other than 0:\n%s", info)
	}
	for who, listener := range n.listeners {
		if frames := untilPong(listener); len(frames) > 0 {
			t.Errorf("%s overheard %v", who, frames)
		}
	}
}
