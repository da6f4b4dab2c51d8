package doctor_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

// auditor is the rules that docs/doctor.md gives for a login that can only audit.
const auditor = "on >s3cret %R~* +echo +select +info +scan +pttl +type +memory|usage +config|get +command|info +acl|list +cluster|slots"

const everything = "dangerous-commands eviction-policy keys-outside-scheme logical-databases no-maxmemory noisy-namespace untenanted-keys"

// neglect gives a server every fault that comes from its keys.
func (p *patient) neglect() {
	p.fill(1500, "SET prod:billing:t:c#:invoice:1 "+strings.Repeat("v", 1000)+" EX 1000")
	p.fill(1, "MSET prod:billing:invoice:1 v user:1 v")
	p.Want("SELECT 2", "+OK")
	p.Want("SET k v", "+OK")
	p.Want("SELECT 0", "+OK")
}

func TestAnAuditOnlyReads(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, "--maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0")
		p.neglect()
		p.Want("RPUSH queue:mail job", ":1")
		state := func() string {
			return fmt.Sprint(client.ParseInfo(p.Do("INFO").Text)["rdb_changes_since_last_save"], p.Do("OBJECT", "FREQ", "user:1"), p.Do("OBJECT", "FREQ", "queue:mail"))
		}
		before := state()
		p.Want("CONFIG RESETSTAT", "+OK")
		equal(t, ids(p.audit()), everything)
		ran := slices.Sorted(maps.Keys(client.ParseInfo(p.Do("INFO", "commandstats").Text)))
		equal(t, strings.ReplaceAll(strings.Join(ran, " "), "cmdstat_", ""),
			"acl|list client|id client|setname command|info config|get config|resetstat echo info memory|usage pttl scan select type")
		equal(t, state(), before)

		p.Want("ACL SETUSER doctor "+auditor, "+OK")
		p.endpoint.Username, p.endpoint.Password = "doctor", "s3cret"
		report := p.audit()
		equal(t, ids(report), everything)
		equal(t, strings.Join(report.Notes, " "), "")
	})
}

func TestHostsThatBlockCommands(t *testing.T) {
	t.Parallel()
	for blocked, want := range map[string]string{
		"CONFIG":                           everything,
		"CONFIG ACL MEMORY OBJECT COMMAND": everything,
		"PTTL TYPE":                        everything,
		"INFO":                             everything,
		"INFO CONFIG":                      "dangerous-commands keys-outside-scheme logical-databases noisy-namespace untenanted-keys",
		"SCAN":                             "dangerous-commands eviction-policy logical-databases no-maxmemory",
	} {
		p := admit(t, redistest.Default(t), "--rename-command "+strings.ReplaceAll(blocked, " ", ` "" --rename-command `)+` ""`)
		p.neglect()
		report := p.audit()
		equal(t, blocked+": "+ids(report), blocked+": "+want)
		contains(t, strings.Join(report.Notes, " "), strings.Fields(blocked)[0])
	}
}

func TestFixesForAManagedHost(t *testing.T) {
	t.Parallel()
	const managed = `--rename-command CONFIG "" --rename-command ACL ""`
	p := admit(t, redistest.Default(t), managed)
	memory, access := p.finds("no-maxmemory", doctor.Critical), p.finds("dangerous-commands", doctor.Warning, "would not list its users")
	if strings.Contains(memory.Fix+access.Fix, "redis-cli") {
		t.Errorf("a fix needs what is blocked:\n%s\n%s", memory.Fix, access.Fix)
	}
	equal(t, ids(admit(t, redistest.Default(t), managed+configOf(memory)+configOf(access)).audit()), "")
}

func TestALoginKeptFromSomeKeys(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		p := admit(t, f, sound)
		p.fill(5, "MSET prod:auth:s:# v prod:web:p:# v")
		p.Want("ACL SETUSER auth on >pw ~prod:auth:* +@all -@admin", "+OK")
		p.endpoint.Username, p.endpoint.Password = "auth", "pw"
		report := p.audit()
		contains(t, strings.Join(report.Notes, " "), "CONFIG is forbidden to this login", "Some keys could not be measured")
		equal(t, prefixes(report)["prod:auth:s:*"].Bytes > 0, true)
	})
}

func TestLargePrefixesAreSampledFairly(t *testing.T) {
	t.Parallel()
	p := admit(t, redistest.Default(t), "--maxmemory 256mb --maxmemory-policy allkeys-lru")
	const keys = 160_000
	p.Do("EVAL", "for i = 1, ARGV[1] do redis.call('set', 'bull:mail:' .. i, 'v') if i % 4 == 0 then redis.call('expire', 'bull:mail:' .. i, 1000) end end", "0", fmt.Sprint(keys))
	for queue := range strings.FieldsSeq("wait active paused a b c d e f g") {
		p.Want("RPUSH bull:mail:"+queue+" 1", ":1")
	}
	jobs := prefixes(p.audit())["bull:mail:*"]
	// The sample's standard error is about 420 keys.
	if !jobs.Sampled || jobs.Keys != keys+10 || jobs.Queues != 10 || jobs.Expiring < keys/4-4000 || jobs.Expiring > keys/4+4000 {
		t.Errorf("got %+v", jobs)
	}
	p.options.Exact = true
	equal(t, prefixes(p.audit())["bull:mail:*"].Expiring, keys/4)
}
