//go:build unix

package binary_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// auditLines waits for n lines in audit.log, and returns what each says of the deed and of who did it.
func (s *site) auditLines(n int) string {
	s.t.Helper()
	redistest.Eventually(s.t, "audit lines", func() bool { return s.exists("audit.log") && strings.Count(s.read("audit.log"), "\n") >= n })
	lacks(s.t, s.read("audit.log"), secret)
	var lines []string
	for line := range strings.Lines(s.read("audit.log")) {
		r := decode[record](s.t, line)
		var words []string
		for _, name := range []string{"action", "target", "detail", "keys", "result", "login", "user", "token", "signal"} {
			if r[name] != nil {
				words = append(words, name+"="+r.text(name))
			}
		}
		equal(s.t, r["from"] != nil, r["signal"] == nil)
		lines = append(lines, fmt.Sprint(words, " command=", r["os_user"] != nil))
	}
	return strings.Join(lines, "\n")
}

func TestAuditLinesSayWhoDidWhat(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	config := []string{
		anyPort, "audit: {file: audit.log}", "admin: {listen: '127.0.0.1:0', token: [s3cret-new, s3cret-old]}",
		"backends: {main: 'redis://" + redistest.Start(t, redistest.Default(t)).Addr + "', big: 'redis://" + redistest.Start(t, redistest.Default(t)).Addr + "'}",
		"apps: {prod.auth: {password: s3cret-auth, users: {ana: {password: s3cret-ana, access: write}}}}",
	}
	s.configure(config...)
	p := s.serve()
	c := p.login("ana~prod.auth", "s3cret-ana")
	c.Want("SET s3cret-key s3cret-value", "+OK")
	c.Want("FLUSHDB", "+OK")
	equal(t, s.auditLines(1), "[action=flushdb target=prod.auth detail=db 0 keys=1 result=ok login=prod.auth user=ana] command=false")

	s.must(os.Rename(s.path("audit.log"), s.path("audit.log.1")))
	c.Want("MSET a 1 b 2 c 3", "+OK")
	s.output("purge", "prod.auth", "--dry-run")
	s.output("purge", "prod.auth", "a*", "--yes")
	s.output("invalidate", "prod.auth", "--all")
	p.call("POST", "/api/v1/invalidate", "s3cret-old", `{"app": "prod.auth", "all": true}`)
	s.output("move", "prod.auth", "--to", "big", "--delete-old", "--yes")
	s.output("reload")
	p.tryReload(append(config, "loops: 2")...)
	equal(t, s.auditLines(7), strings.Join([]string{
		"[action=purge target=prod.auth detail=a* keys=1 result=ok] command=true",
		"[action=invalidate target=prod.auth keys=0 result=ok] command=true",
		"[action=invalidate target=prod.auth keys=0 result=ok token=2] command=false",
		"[action=move target=prod.auth detail=from main to big keys=2 result=ok] command=true",
		"[action=move target=prod.auth detail=delete the old copy on main keys=2 result=ok] command=true",
		"[action=reload result=ok] command=true",
		"[action=reload result=failed signal=SIGHUP] command=false",
	}, "\n"))
}

func TestWithoutAFileAuditLinesGoToTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, line := backend(t)
	s.configure(anyPort, line, oneApp)
	_, said := s.run(0, "purge", "prod.auth", "--yes")
	contains(t, said, "msg=audit action=purge")
	p := s.serve()
	_, said = s.run(0, "purge", "prod.auth", "--yes")
	equal(t, said, "")
	equal(t, p.await("audit", 1).text("action"), "purge")

	p.login("prod.auth", "s3cret-auth").Want("SET k v", "+OK")
	contains(t, p.tryReload(anyPort, line, oneApp, "audit: {file: missing/audit.log}"), "cannot write audit.file")
	s.run(1, "purge", "prod.auth", "--yes")
	redistest.Dial(t, redis.Addr).Want("EXISTS prod:auth:k", ":1")
}
