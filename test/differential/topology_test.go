//go:build !race

package differential

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func pinnedTenancies() []tenancy {
	return []tenancy{
		{name: "app", login: "prod.shop", app: "prod:{shop}"},
		{name: "tenant", login: "prod.billing.acme", app: "prod:billing", tenant: "t:{acme}:"},
		{name: "pool", login: "prod.billing", key: "{tenant}__", scope: "a@é__", app: "prod:billing", tenant: "{a@é}__"},
	}
}

func countsReplicas(words []string) bool { return strings.HasPrefix(commandName(words), "wait") }

func differsOnACluster(f redistest.Flavor) func(words []string) bool {
	return func(words []string) bool {
		switch name := commandName(words); {
		case strings.HasPrefix(name, "sort"):
			return f.Name == "redis-7.0" && (slices.ContainsFunc(words, is("BY")) || slices.ContainsFunc(words, is("GET")))
		case name == "xreadgroup": // Redis 8.8 looks for the keys of this in the wrong place if a group or consumer is called STREAMS.
			first := slices.IndexFunc(words, is("STREAMS"))
			return slices.ContainsFunc(words[first+1:], is("STREAMS"))
		case name == "cluster|help" || name == "cluster|keyslot": // In a script or a transaction, the node answers them.
			return true
		}
		return countsReplicas(words)
	}
}

func TestBulkAClusterIsAPrivateServer(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		cluster := redistest.StartCluster(t, f, true, "--hz", "500")
		for i, n := range pinnedTenancies() {
			for name, s := range games(i) {
				t.Run(n.name+"-"+name, func(t *testing.T) {
					owner := cluster.Owner(hashslot.Of(n.prefix(0)))
					s.avoids = differsOnACluster(f)
					playOn(t, f, startGateway(t, cluster.Addr(), n.key), owner, n, s, coverage{})
					for _, node := range cluster.Primaries() {
						for _, key := range node.Do("KEYS", "*").Texts() {
							if node != owner && !strings.HasPrefix(key, "sublet:scripts:") {
								t.Errorf("key %q appeared on another shard", key)
							}
						}
					}
				})
				for _, node := range cluster.Primaries() {
					node.Do("FLUSHALL")
					node.Do("FUNCTION", "FLUSH")
				}
			}
		}
	})
}

func TestBulkSentinelsHideAPrivateServer(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		sentinels := redistest.StartSentinels(t, f, "60000", "--hz", "500")
		for name, s := range games(len(f.Name)) {
			t.Run(name, func(t *testing.T) {
				s.avoids = countsReplicas
				playOn(t, f, startGateway(t, "", "", gatewaytest.Behind(sentinels)), sentinels.Primary(), tenancies()[2], s, coverage{})
			})
			sentinels.Primary().Do("FLUSHALL")
			sentinels.Primary().Do("FUNCTION", "FLUSH")
		}
	})
}
