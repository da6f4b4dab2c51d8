//go:build unix

package binary_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/test/harness/redistest"
)

// forge writes a backup with a good checksum. Each record is words with commas between.
func (s *site) forge(name string, records ...string) {
	var file bytes.Buffer
	w := backupfile.NewWriter(&file)
	for _, record := range records {
		s.must(w.Write(strings.Split(record, ",")...))
	}
	s.must(w.Finish())
	s.write(name, file.String())
}

func TestRestoreReplacesOnlyWhenTold(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	p := e.serve()
	c, neighbour := p.as("billing.acme"), p.as("billing.globex")
	all(t, c, "SET text v", "RPUSH list a b")
	all(t, neighbour, "SET text theirs")
	digest, want := install(c), contents(c)
	piped, _ := e.run(0, "backup", "prod.billing.acme", "-o", "-")
	e.write("b", piped)

	all(t, c, "SET text changed", "SET list other", "SET extra v", "FUNCTION FLUSH", "SCRIPT FLUSH")
	c.Do("FUNCTION", "LOAD", strings.Replace(greeter, "greeter", "later", 1))
	later := c.Do("SCRIPT", "LOAD", "return 1").Text
	changed := contents(c)
	e.refuses("already has 2 keys of the same name", "restore", "prod.billing.acme", "b")
	contains(t, e.read("audit.log"), `"action":"restore","target":"prod.billing.acme","keys":0,"result":"failed"`)
	e.refuses("nothing was changed", "restore", "prod.billing.acme", "b", "--replace")
	for _, damaged := range []string{"", piped[:len(piped)-1], piped[:len(piped)/2], piped + "x", strings.Replace(piped, "text", "next", 1), strings.Replace(piped, "backup 1", "backup 2", 1)} {
		e.typing(damaged, 1, "restore", "prod.billing.acme", "-", "--replace", "--yes")
	}
	sameContents(t, contents(c), changed)

	contains(t, e.typing(piped, 0, "restore", "prod.billing.acme", "-", "--replace", "--yes"), "not in the backup: 1 key")
	sameContents(t, contents(c), want)
	c.Want("SCRIPT EXISTS "+digest+" "+later, "[:1 :0]")
	c.Want("FCALL fetch 1 text", `"v"`)
	equal(t, len(c.Do("FUNCTION", "LIST").Elems), 1)
	neighbour.Want("GET text", `"theirs"`)
	contains(t, e.read("audit.log"), `"action":"restore","target":"prod.billing.acme","detail":"from prod.billing.acme replace","keys":2,"result":"ok"`)

	// A plain server keeps its other keys.
	bare := plain(t)
	bare.do("MSET", "text", "old", "unrelated", "v")
	e.refuses("--replace", "copy", "prod.billing.acme", "--to", bare.url)
	e.output("copy", "prod.billing.acme", "--to", bare.url, "--replace", "--yes")
	equal(t, bare.do("MGET", "text", "unrelated").String(), `["v" "v"]`)
	e.refuses("--to URL", "copy", "prod.billing.acme", "redis://:"+secret+"@"+bare.servers[0].Addr)
	e.refuses("keys in common", "copy", "prod.billing", "prod.billing.acme")
}

func TestRestoreStaysInItsNamespaceWhateverTheFileHolds(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	const tenant, app, good = "backup,prod.billing.acme,,", "backup,prod.billing,t:{tenant}:,", "key,0,,first,string,0,0,v"
	for _, c := range []struct{ login, header, record, cause string }{
		{"billing.acme", tenant, "FLUSHALL", "makes no sense"},
		{"billing.acme", tenant, "key,0,globex,k,string,0,0,v", "makes no sense"},
		{"billing.acme", tenant, "script,globex,return 1", "makes no sense"},
		{"billing.acme", tenant, "script,,not lua", "does not compile"},
		{"billing.acme", tenant, "library,,#!lua name=lib\nnot lua", "does not compile"},
		{"billing.acme", tenant, "key,0,,k,zset,0,0,member,nan", "makes no sense"},
		{"billing.acme", tenant, "key,0,,k,hash,0,0,odd", "makes no sense"},
		{"billing.acme", tenant, "begin,0,,k,list,0,0,0", "records are missing"},
		{"billing.acme", tenant, "key,99999,,k,string,0,0,v", "database 99999"},
		{"billing.acme", tenant, "key,0,,k,dump,0,0,junk", "only DUMP and RESTORE"},
		{"billing.acme", app, "key,0,globex,k,string,0,0,v", "cannot go into one tenant"},
		{"billing", app, "key,0,,t:globex:k,string,0,0,v", "would become a key of the tenant globex"},
		{"billing", tenant, "key,0,,k,string,0,0,v", "such as prod.billing.acme"},
		{"billing", "backup,prod.auth,,", "key,0,,k,string,0,0,v", "no login could reach it"},
		{"shop", app, "key,0,a_b,k,string,0,0,v", "the tenant a_b"},
	} {
		e.forge("b", c.header, good, c.record)
		e.refuses(c.cause, "restore", "prod."+c.login, "b")
	}
	equal(t, len(e.main.keys("prod:*"))+len(e.big.keys("prod:*")), 0)

	e.forge("b", tenant, "key,0,,prod:auth:k,string,0,0,v", "key,0,,sublet:placement:1,hash,0,0,f,v", "key,0,,expired,string,1,0,v")
	contains(t, e.output("restore", "prod.billing.acme", "b"), "expired by now: 1 key")
	equal(t, fmt.Sprint(e.main.keys("prod:*")), "[prod:billing:t:acme:prod:auth:k prod:billing:t:acme:sublet:placement:1]")
	e.refuses("is the backend big", "copy", "prod.billing.acme", "--to", e.big.url)
}

func TestRestoreNeedsRoom(t *testing.T) {
	t.Parallel()
	e := newEstate(t, plain(t, "--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru"), plain(t))
	e.configure(e.config("apps: {prod.auth: {password: s3cret}, prod.small: {password: s3cret, limits: {memory: 1mb, eviction: allkeys-lru}}}")...)
	value := strings.Repeat("x", 1000)
	all(t, redistest.Dial(t, e.main.servers[0].Addr), numbered(3500, "SET outside:# "+value)...)
	sized := func(keys int) { // It claims that they take nothing.
		e.forge("b", append([]string{"backup,prod.auth,,"}, numbered(keys, "key,0,,k#,string,0,0,"+value)...)...)
	}
	sized(1200)
	e.refuses("past its memory limit", "restore", "prod.small", "b")
	sized(4000)
	e.refuses("has no room", "restore", "prod.auth", "b")
	equal(t, len(e.main.keys("prod:*")), 0)
	sized(700)
	e.output("restore", "prod.small", "b")
	e.output("restore", "prod.small", "b", "--replace", "--yes") // What it overwrites is not counted twice.
	equal(t, len(e.main.keys("prod:*")), 700)
	equal(t, len(e.main.keys("outside:*")), 3500)
}

func TestRestoreOfCachedValues(t *testing.T) {
	t.Parallel()
	e := newEstate(t, plain(t), plain(t))
	e.configure(e.config(`apps: {prod.auth: {password: s3cret, shield: [{match: "page:*", max_wait: 30s}]}}`)...)
	c := e.serve().as("auth")
	fill := func(key string) {
		all(t, c, "CACHE.FILL "+key+" "+c.Do("CACHE.GET", key).Elems[1].Text+" v 600000 TAGS tag")
	}
	fill("entry")
	all(t, c, "SET page:home saved")
	e.output("backup", "prod.auth", "-o", "b")
	all(t, c, "DEL page:home", "GET page:home", "DEL page:home", "CACHE.DELTAG tag") // A doomed load is due, so the shield would drop a SET.
	e.output("restore", "prod.auth", "b", "--replace", "--yes")
	equal(t, e.main.do("GET", "prod:auth:page:home").Text, "saved")
	c.Want("CACHE.GET entry", `["hit" "v"]`)
	all(t, c, "CACHE.DELTAG tag")
	fill("another")
	equal(t, c.Do("CACHE.GET", "entry").Elems[0].Text, "load")
}

func TestBackupAndRestoreKilled(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	c := e.serve().as("auth")
	fill := func(value string) map[string]string {
		all(t, c, "DEL large", "SET a "+value, "HSET b f "+value, "PEXPIREAT b 4102444800000")
		all(t, c, numbered(900, "RPUSH large #"+strings.Repeat(value, 200))...)
		return contents(c)
	}
	saved := fill("old")
	e.output("backup", "prod.auth", "-o", "b")
	file, current := e.read("b"), fill("new")

	// The job is killed while one of its commands is on its way to the server.
	var trap atomic.Pointer[string]
	caught := make(chan struct{}, 16)
	e.main.url = "redis://" + redistest.Relay(t, e.main.servers[0].Addr, func(sent []byte) bool {
		if command := trap.Load(); command != nil && bytes.Contains(sent, []byte(*command)) && trap.CompareAndSwap(command, nil) {
			caught <- struct{}{}
			<-t.Context().Done()
		}
		return true
	})
	e.configure(e.config(backupApps)...)
	killAt := func(command string, args ...string) {
		trap.Store(&command)
		job := e.launch(args...)
		redistest.Eventually(t, "the job to send "+command, func() bool { return len(caught) > 0 })
		<-caught
		job.Kill()
	}
	killAt("FUNCTION", "backup", "prod.auth", "-o", "b")
	equal(t, e.read("b"), file)
	partial, _ := filepath.Glob(e.path("b.*.partial"))
	equal(t, len(partial), 1)
	e.refuses("never finished", "restore", "prod.clone", partial[0])

	for _, command := range []string{"RPUSH", "450old", "RENAME"} {
		killAt(command, "restore", "prod.auth", "b", "--replace", "--yes")
		found := contents(c)
		for key := range saved {
			if found[key] != saved[key] && found[key] != current[key] {
				t.Errorf("killed at %s, %s is neither old nor new: %.100s", command, key, found[key])
			}
		}
	}
	e.output("restore", "prod.auth", "b", "--replace", "--yes")
	sameContents(t, contents(c), saved)
}

func TestRestoreOneTenantFromItsAppsBackup(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	e.main.do("MSET", "prod:billing:t:acme:k", "saved", "prod:billing:t:globex:k", "saved")
	e.output("backup", "prod.billing", "-o", "b")
	e.main.do("MSET", "prod:billing:t:acme:k", "later", "prod:billing:t:globex:k", "later")
	e.output("restore", "prod.shop", "b")
	e.output("copy", "prod.shop.acme", "prod.billing.acme", "--replace", "--yes")
	e.output("purge", "prod.shop", "--yes")
	equal(t, e.main.do("MGET", "prod:billing:t:acme:k", "prod:billing:t:globex:k").String(), `["saved" "later"]`)
	equal(t, len(e.big.keys("prod:*")), 0)
}
