package doctor_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestASoundServerHasNoFindings(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, sound)
		p.Want("ACL SETUSER default -@dangerous +info +config|get +acl|list", "+OK")
		equal(t, ids(p.audit()), "")
		p.fill(300, "SET prod:auth:session:# v EX 1000")
		p.fill(300, "SET prod:billing@3:t:c#:invoice:1 v EX 1000")
		p.fill(3, "SET prod:billing:plans:# v")
		p.fill(3, "RPUSH staging:jobs:queue:mail #")
		p.fill(1, "MSET prod:billing:_sublet:epoch v prod:billing:t:c1:_sublet:epoch v sublet:quota:1:leader v")
		report := p.audit()
		equal(t, ids(report), "")
		equal(t, len(report.Notes), 0)
		invoices := prefixes(report)["prod:billing@3:t:*:invoice:*"]
		equal(t, invoices.Namespace, "prod.billing")
		equal(t, invoices.Expiring, 300)
		equal(t, prefixes(report)["prod:billing:plans:*"].Tally, doctor.Tally{Keys: 3, Bytes: 3 * int64(p.Do("MEMORY", "USAGE", "prod:billing:plans:0").Int())})
	})
}

func TestNoMaxmemory(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, "")
		finding := p.finds("no-maxmemory", doctor.Critical, "maxmemory is 0")
		p.cures(finding)
		admit(t, f, configOf(finding)).clears(finding.ID)
	})
}

func TestEvictionPolicy(t *testing.T) {
	t.Parallel()
	const cache, data = "SET prod:web:page:# v EX 1000", "SET prod:web:user:# v"
	for _, c := range []struct {
		policy   string
		writes   []string
		evidence string
		cure     string
	}{
		{"volatile-lru", []string{data}, "0 of 100 keys have a TTL", "allkeys-lru"},
		{"volatile-ttl", []string{data, "XADD prod:web:events * n #"}, "0 of 101 keys", "noeviction"},
		{"noeviction", []string{cache}, "100 of 100 keys have a TTL", "volatile-lru"},
		{"allkeys-lfu", []string{cache, "RPUSH queue:default #"}, `the list "queue:default"`, "volatile-lru"},
		{"allkeys-lru", []string{data, "ZADD bull:mail:delayed # #"}, `the zset "bull:mail:delayed"`, "noeviction"},
		{"allkeys-lru", []string{cache, data, "ZADD prod:web:scores # #", "RPUSH prod:web:feed #", "EXPIRE prod:web:feed 1000"}, "", ""},
		{"noeviction", []string{cache, data}, "", ""},
		{"noeviction", []string{cache, "SET sublet:quota:1:leader v"}, "", ""},
		{"volatile-lru", []string{cache, data}, "", ""},
		{"volatile-lru", []string{"SET prod:web:version 1"}, "", ""},
	} {
		p := admit(t, redistest.Default(t), "--maxmemory 64mb --maxmemory-policy "+c.policy)
		for _, write := range c.writes {
			p.fill(100, write)
		}
		if c.cure == "" {
			p.clears("eviction-policy")
			continue
		}
		finding := p.finds("eviction-policy", doctor.Critical, c.policy, c.evidence)
		equal(t, configOf(finding), " --maxmemory-policy "+c.cure)
		p.cures(finding)
	}
}

func TestAQueueThatAGatewayKeepsIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	p := admit(t, redistest.Default(t), "--maxmemory 64mb --maxmemory-policy allkeys-lru")
	p.options.Apps = []settings.App{{Name: keyspace.Name{Env: "prod", App: "web"}, Limits: settings.Limits{Eviction: settings.NoEviction}}}
	p.fill(100, "XADD prod:web:events * n #")
	p.finds("eviction-policy", doctor.Warning, "prod:web:events")
	p.fill(100, "RPUSH queue:default #")
	p.finds("eviction-policy", doctor.Critical, "queue:default")
}

func TestDangerousCommands(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, sound)
		p.Want("ACL SETUSER default -flushall -flushdb", "+OK")
		p.finds("dangerous-commands", doctor.Warning, "needs no password, may run KEYS.")
		p.fill(3, "KEYS *")
		p.Want("ACL SETUSER o'hara;$x on >s3cret ~* +@all", "+OK")
		finding := p.finds("dangerous-commands", doctor.Critical, "KEYS has run 3 times", `"o'hara;$x" may run FLUSHALL, FLUSHDB, KEYS`)
		if hash := p.Do("ACL", "GETUSER", "o'hara;$x").Field("passwords").Elems[0].Text; strings.Contains(finding.Evidence+finding.Fix, hash) {
			t.Error("a password's hash is shown")
		}
		p.cures(finding)
		p.Want("KEYS *", "-NOPERM...")
	})
}

// The server's own judgement of each user is the oracle.
func TestRulesAreReadAsTheServerReadsThem(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, sound)
		p.Want("ACL SETUSER default -flushall -flushdb -keys", "+OK")
		p.Want("ACL SETUSER unused off >pw +@all", "+OK")
		p.Want("ACL SETUSER locked on +@all", "+OK")
		for _, rules := range []string{
			"+@all", "+@read", "+@write", "+@keyspace,-@write", "+@all,-@dangerous", "+@all,-@dangerous,+keys", "+@slow,-flushdb",
			"+@fast", "+@admin", "+@all,-@read", "+flushall|async", "+get,(~a) +keys +set),(%R~b* +@write)",
		} {
			p.Do(slices.Concat([]string{"ACL", "SETUSER", "app", "reset", "on", ">pw", "~*"}, strings.Split(rules, ","))...)
			may := func() (open []string) {
				for _, command := range [][]string{{"FLUSHALL", "ASYNC"}, {"FLUSHDB"}, {"KEYS", "*"}} {
					if p.Do(append([]string{"ACL", "DRYRUN", "app"}, command...)...).Text == "OK" {
						open = append(open, command[0])
					}
				}
				return open
			}
			if len(may()) > 0 {
				p.apply(p.finds("dangerous-commands", doctor.Warning, `"app" may run `+strings.Join(may(), ", ")+"."))
			}
			p.clears("dangerous-commands")
			equal(t, rules+strings.Join(may(), " "), rules)
		}
		p.Want("ACL DRYRUN app SET a) v", "+OK")
	})
}

func TestLogicalDatabases(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, sound)
		p.Want("SET prod:db3:user:1 older", "+OK")
		p.Want("SELECT 3", "+OK")
		p.fill(1200, "SET user:# v# EX 1000")
		p.Want("SET prod:auth:k v", "+OK")
		finding := p.finds("logical-databases", doctor.Warning, "db0 has 1 key, db3 has 1,201 keys")
		equal(t, prefixes(p.audit())["user:*"].DB, 3)
		from := "redis://" + p.endpoint.Address
		contains(t, finding.Fix, "sublet init prod.db3-2 --redis "+from+"\n", "sublet adopt prod.db3-2 --from "+from+"/3 --follow\n")
		p.apply(finding)
		p.Want("DBSIZE", ":1201")
		lines := fileLines(finding)
		admit(t, f, "--"+lines[len(lines)-1]).Want("SELECT 3", "-ERR...")
	})
}

func TestKeysOutsideTheScheme(t *testing.T) {
	t.Parallel()
	p := admit(t, redistest.Default(t), sound)
	p.fill(1, "MSET prod:auth:k a-value-that-makes-prod-the-main-environment eu:shop:cart:1 v sublet:fence v")
	p.fill(600, "SET user:#:cart v")
	odd := []string{"prod:bare", `a "b" \ &' $(x) /`, "\x1b[2J\xff"}
	for _, key := range odd {
		p.Do("SET", key, key)
	}
	p.finds("keys-outside-scheme", doctor.Warning, "604 keys", "eu:shop:cart:*")
	p.options.Envs = []string{"eu"}
	finding := p.finds("keys-outside-scheme", doctor.Warning, "603 keys", "user:*: 600 keys")
	contains(t, finding.Fix, "sublet adopt prod.legacy --from redis://"+p.endpoint.Address+" --follow\n")
	p.apply(finding)
	p.Want("EXISTS user:7:cart", ":1")
	lines := fileLines(finding)
	p.Want("ACL SETUSER app on >pw ~* +@all "+lines[len(lines)-1], "+OK")
	p.Want("AUTH app pw", "+OK")
	p.Want("SET user:1 v", "-NOPERM...")
}

func TestUntenantedKeys(t *testing.T) {
	t.Parallel()
	p := admit(t, redistest.Default(t), sound)
	p.fill(50, "MSET prod:billing:t:c#:invoice:1 v prod:billing:plans:# v prod:shop:invoice:# v tenant:#:order:1 v")
	p.clears("untenanted-keys")
	p.fill(2, "MSET prod:billing:invoice:# v order:# v")
	p.cures(p.finds("untenanted-keys", doctor.Warning, "prod:billing:invoice:* has 2 keys", "beside 50 in prod:billing:t:*:invoice:*", "order:* has 2 keys"))
	p.Want("EXISTS prod:billing:t:unassigned:invoice:1 tenant:unassigned:order:0 prod:shop:invoice:1", ":3")
}

func TestNoisyNamespace(t *testing.T) {
	t.Parallel()
	p := admit(t, redistest.Default(t), "--maxmemory 12mb --maxmemory-policy allkeys-lru")
	value := strings.Repeat("v", 10_000)
	p.fill(110, "SET prod:reports:t:acme:r:# "+value+" EX 1000")
	p.clears("noisy-namespace")
	p.fill(60, "SET prod:auth:s:# "+value)
	p.fill(60, "SET prod:reports:t:zen:r:# "+value)
	p.clears("noisy-namespace")
	p.fill(400, "SET prod:reports:t:acme:r:# "+value+" EX 1000")
	p.finds("noisy-namespace", doctor.Warning, "prod.reports has 460 keys", "The next is prod.auth")
	contains(t, p.audit().Findings[2].Title, "prod.reports.acme crowds")
}
