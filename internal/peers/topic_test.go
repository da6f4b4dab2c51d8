package peers_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestATopicReachesOnlyThePeersOfOneBackend(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t, redistest.Default(t)), redistest.Start(t, redistest.Default(t))
	topicOf := func(name string, g *peers.Group) peers.Topic[string, string] {
		return peers.NewTopic(g, "greeting", func(backend, q string) string { return q + " " + name + " " + backend })
	}
	asker := join(t, "asker", saying("a"), first, second)
	topic := topicOf("asker", asker)
	topicOf("both", join(t, "both", saying("b"), first, second))
	topicOf("one", join(t, "one", saying("c"), first))
	join(t, "topicless", saying("d"), second)
	await(t, asker, "asker both one topicless")

	ask := func(server *redistest.Server, want ...string) {
		redistest.Eventually(t, "the answers", func() bool {
			return slices.Equal(slices.Sorted(maps.Values(topic.Ask(t.Context(), server.Addr, "hello"))), want)
		})
	}
	ask(first, "hello both "+first.Addr, "hello one "+first.Addr)
	ask(second, "hello both "+second.Addr)
}
