//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/test/harness/redistest"
)

// statedPolicies returns each app's eviction in the site's config.
func statedPolicies(s *site) string {
	cfg, err := config.Load(s.path("sublet.yaml"))
	s.must(err)
	var policies []string
	for _, app := range cfg.Apps {
		policies = append(policies, string(app.Limits.Eviction))
	}
	return strings.Join(policies, " ")
}

func TestInitWritesOutEachPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.refuses(`"a.x" is to be a cache, but is not one of the apps: a.jobs`, "init", "a.jobs", "--cache", "a.x")
	said := s.output("init", "a.jobs", "a.pages", "a.feed", "--cache", "a.pages", "--cache", "a.feed", "--tenants", "a.feed")
	equal(t, statedPolicies(s), "noeviction allkeys-lru allkeys-lru")
	contains(t, said, "a.jobs gets OOM for writes, and loses no key (noeviction)")
	contains(t, said, "a.pages loses its coldest keys (allkeys-lru)")
}

func TestInitKeepsThePolicyOfARedisInUse(t *testing.T) {
	t.Parallel()
	redis, _ := backend(t)
	for policy, want := range map[string]string{"allkeys-lfu": "allkeys-lru", "volatile-ttl": "volatile-lru", "noeviction": "noeviction"} {
		redistest.Dial(t, redis.Addr).Want("CONFIG SET maxmemory-policy "+policy, "+OK")
		s := newSite(t)
		said := s.output("init", "a.web", "a.pages", "--cache", "a.pages", "--redis", "redis://"+redis.Addr)
		equal(t, statedPolicies(s), want+" allkeys-lru")
		contains(t, said, "whose maxmemory-policy is "+policy)
	}
}

func TestInitSaysWhenItCannotAskTheRedis(t *testing.T) {
	t.Parallel()
	redis, _ := backend(t, "--requirepass", "other")
	for _, url := range []string{fmt.Sprintf("redis://:%s@%s", secret, redis.Addr), "unix://" + newSite(t).path("down.sock")} {
		s := newSite(t)
		said := s.output("init", "a.web", "--redis", url)
		equal(t, statedPolicies(s), "noeviction")
		contains(t, said, "could not be asked for its maxmemory-policy")
		lacks(t, said, secret)
	}
}
