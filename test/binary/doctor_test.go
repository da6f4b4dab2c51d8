//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

type diagnosis struct {
	Findings []struct{ ID, Severity, Evidence, Fix, Backend string }
	Backends []struct{ Name, Error string }
}

// diagnose returns the ids that doctor finds, and the lines that its fixes have for files.
func (s *site) diagnose(status int, args ...string) (ids string, lines []string) {
	s.t.Helper()
	stdout, _ := s.run(status, append([]string{"doctor", "--json"}, args...)...)
	lacks(s.t, stdout, secret)
	for _, f := range decode[diagnosis](s.t, stdout).Findings {
		ids += " " + f.ID
		for line := range strings.SplitSeq(f.Fix, "\n") {
			if text, ok := strings.CutPrefix(line, "#   "); ok {
				lines = append(lines, text)
			}
		}
	}
	return strings.TrimSpace(ids), lines
}

func TestDoctorReportsAndJudges(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, _ := backend(t, "--requirepass", "s3cret-redis")
	url := "redis://:s3cret-redis@" + redis.Addr
	c := redistest.Dial(t, redis.Addr)
	c.Want("AUTH s3cret-redis", "+OK")
	c.Do("SET", "user:\x1b[2J\u009b\n", "s3cret-value")

	stdout, stderr := s.run(2, "doctor", "--redis", url)
	for _, text := range []string{"CRITICAL Nothing bounds memory", "CONFIG SET maxmemory", "ACL SETUSER default -flushall", `"user:\x1b[2J\u009b\n"`} {
		contains(t, stdout, text)
	}
	lacks(t, stdout, "\x1b")
	lacks(t, stdout, secret)
	contains(t, stderr, "2 critical findings")

	c.Want("CONFIG SET maxmemory 64mb", "+OK")
	c.Want("ACL SETUSER default -flushall -flushdb -keys", "+OK")
	ids, _ := s.diagnose(0, "--redis", url)
	equal(t, ids, "keys-outside-scheme")
	s.diagnose(2, "--redis", url, "--fail-on", "warning")
	c.Do("DEL", "user:\x1b[2J\u009b\n")
	contains(t, s.output("doctor", "--redis", url, "--json"), `"findings": []`)

	s.refuses("say which Redis to audit, with --redis", "doctor")
	s.refuses("--redis: must be redis://", "doctor", "--redis", "")
	s.refuses("refused the connection", "doctor", "--redis", "redis://:s3cret-wrong@"+redis.Addr)
	s.refuses("--pace", "doctor", "--redis", url, "--pace", "0")
	s.refuses("--env", "doctor", "--redis", url, "--env", "a'b")
	s.refuses("--fail-on", "doctor", "--redis", url, "--fail-on", "x")
}

func TestDoctorAuditsEveryBackendThatAnswers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, _ := backend(t)
	s.configure(fmt.Sprintf("backends: {down: 'unix://%s', main: 'redis://%s'}", s.path("none.sock"), redis.Addr), oneApp)
	stdout, stderr := s.run(1, "doctor", "--json")
	report := decode[diagnosis](t, stdout)
	equal(t, report.Findings[0].Backend, "main")
	contains(t, report.Backends[0].Error, "cannot reach")
	contains(t, stderr, "backend down")
}

func TestDoctorsFixesForTheConfig(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.install(redistest.Default(t))
	// Each fix is merged into the app that it names.
	configure := func(fixes ...string) []string {
		extra := map[string]string{}
		for _, fix := range fixes {
			app, fields, _ := strings.Cut(fix, ": {")
			if tenants, ok := strings.CutPrefix(fields, "tenants: {"); ok {
				extra[app+".tenants"] += ", " + strings.TrimSuffix(tenants, "}}")
			} else {
				extra[app] = ", " + strings.TrimSuffix(fields, "}")
			}
		}
		return []string{
			anyPort, "private: {maxmemory: 64mb}", "apps:", "  prod.auth: {password: s3cret-auth}",
			"  prod.web: {password: s3cret-web" + extra["prod.web"] + ", tenants: {secret: s3cret-tenants" + extra["prod.web.tenants"] + "}}",
		}
	}
	s.configure(configure()...)
	s.refuses("the private Redis is not running", "doctor")
	p := s.serve()
	p.login("prod.auth", "s3cret-auth").Want("SET session:1 v", "+OK")
	web := p.login("prod.web", "s3cret-web")
	web.Want("SET t:zen:page:1 v", "+OK")
	for i := range 20 {
		web.Do("SET", fmt.Sprint("t:acme:page:", i), strings.Repeat("v", 100_000), "EX", "1000")
	}
	p.dialSocket("sublet-data/redis/redis.sock").Want("SET prod:web:page:home v", "+OK")

	ids, fixes := s.diagnose(0)
	equal(t, ids, "eviction-policy untenanted-keys noisy-namespace noisy-namespace")
	p.reload(configure(fixes[0])...)
	ids, _ = s.diagnose(0)
	equal(t, ids, "untenanted-keys noisy-namespace noisy-namespace")
	p.reload(configure(fixes...)...)
	ids, _ = s.diagnose(0)
	equal(t, ids, "")
	_, stderr := s.run(1, "doctor", "--redis", "redis://prod.auth:s3cret-auth@"+p.address())
	contains(t, stderr, "this is a sublet gateway")
}
