//go:build unix

package binary_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// scatter writes random keys of every type to three databases, under a stem.
func scatter(t *testing.T, c *redistest.Client, random *rand.Rand, stem string) {
	t.Helper()
	word := func() string {
		if random.IntN(3) == 0 {
			return strconv.Itoa(random.IntN(1000))
		}
		return strings.Repeat(string(rune(0xa1+random.IntN(500))), 1+random.IntN(50))
	}
	var lines []string
	for i := range 45 {
		key := stem + word() + "{" + word() + "}" + strconv.Itoa(i)
		lines = append(lines, "SELECT "+[]string{"0", "1", "15"}[random.IntN(3)])
		form := []string{"SET @ %[1]s", "RPUSH @ %[1]s %[2]s", "SADD @ %[1]s %[2]s", "HSET @ %[1]s %[2]s", "ZADD @ %[3]g %[1]s", "XADD @ * %[1]s %[2]s"}[i%6]
		for range 1 + random.IntN(1<<random.IntN(9)) {
			lines = append(lines, fmt.Sprintf(strings.Replace(form, "@", key, 1), word(), word(), random.NormFloat64()))
		}
		if random.IntN(2) == 0 {
			lines = append(lines, fmt.Sprint("PEXPIREAT ", key, " ", 4102444800000+random.IntN(1e6)))
		}
	}
	all(t, c, append(lines, "SELECT 0")...)
}

// everything is contents for the databases that scatter uses.
func everything(t *testing.T, c *redistest.Client) map[string]string {
	t.Helper()
	found := map[string]string{}
	for _, db := range []string{"15", "1", "0"} {
		all(t, c, "SELECT "+db)
		for key, text := range contents(c) {
			found[db+" "+key] = text
		}
	}
	return found
}

const backupApps = `apps:
  prod.auth: {password: s3cret}
  prod.clone: {password: s3cret, backend: big}
  prod.billing: {password: s3cret, tenants: {secret: s3cret, shared: ["plans:"], overrides: {acme: {password: s3cret}, globex: {password: s3cret}}}}
  prod.shop: {password: s3cret, backend: big, tenants: {secret: s3cret, key: "tenant_{tenant}_", shared: ["plans:"], overrides: {acme: {password: s3cret}, globex: {password: s3cret}}}}`

func backupEstate(t *testing.T, main, big *store) *estate {
	e := newEstate(t, main, big)
	e.configure(append(e.config(backupApps), "admin: {listen: '127.0.0.1:0', token: s3cret}", "audit: {file: audit.log}")...)
	return e
}

func TestBackupRoundTrip(t *testing.T) {
	t.Parallel()
	servers := flavors(t)
	for i := range len(servers) + 1 {
		from, to := servers[i%len(servers)], servers[(i+1)%len(servers)]
		name := from.Name + " to " + to.Name
		if i == len(servers) {
			name += " Cluster"
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := standalone(t, to)
			if i == len(servers) {
				target = clustered(t, to)
			}
			e, random := backupEstate(t, standalone(t, from), target), rand.New(rand.NewPCG(18, uint64(i)))
			p := e.serve()
			auth, clone := p.as("auth"), p.as("clone")
			furnish(t, auth, i == len(servers)-1)
			scatter(t, auth, random, "")
			digest, want := install(auth), everything(t, auth)
			clone.Want("EVALSHA "+digest+" 1 text", "-NOSCRIPT...")

			e.output("backup", "prod.auth", "-o", "auth.backup")
			info, err := os.Stat(e.path("auth.backup"))
			e.must(err)
			equal(t, info.Mode(), 0o600)
			contains(t, e.output("restore", "prod.clone", "auth.backup"), "1 script, 1 function library from prod.auth to prod.clone")
			sameContents(t, everything(t, clone), want)
			clone.Want("EVALSHA "+digest+" 1 text", `"v"`)
			clone.Want("FCALL fetch 1 text", `"v"`)

			// The way out, which is also the way back to the first version.
			bare := redistest.Start(t, from)
			e.output("copy", "prod.clone", "--to", "redis://"+bare.Addr)
			direct := redistest.Dial(t, bare.Addr)
			sameContents(t, everything(t, direct), want)
			direct.Want("EVALSHA "+digest+" 1 text", `"v"`)
			direct.Want("FCALL fetch 1 text", `"v"`)

			// An app with its tenants goes to another key template, and one tenant comes back as another.
			acme := p.as("billing.acme")
			scatter(t, acme, random, "")
			all(t, p.as("billing"), "SET plans:gold 1", "SET t:globex:k theirs", "SET t:acme:text mine")
			install(acme)
			want = everything(t, acme)
			e.output("copy", "prod.billing", "prod.shop")
			sameContents(t, everything(t, p.as("shop.acme")), want)
			p.as("shop").Want("GET plans:gold", `"1"`)
			p.as("shop").Want("GET tenant_globex_k", `"theirs"`)
			p.as("shop.globex").Want("EVALSHA "+digest+" 1 k", "-NOSCRIPT...")
			e.output("copy", "prod.shop.acme", "prod.billing.globex", "--replace", "--yes")
			globex := p.as("billing.globex")
			sameContents(t, everything(t, globex), want)
			globex.Want("EVALSHA "+digest+" 1 text", `"mine"`)
			globex.Want("FCALL fetch 1 text", `"mine"`)
		})
	}
}

func TestBackupKeepsTheTTLsOfFields(t *testing.T) {
	t.Parallel()
	servers := flavors(t)
	e := backupEstate(t, standalone(t, servers[len(servers)-1]), plain(t))
	p := e.serve()
	c := p.as("auth")
	all(t, c, "HSET h a 1 b 2", "SET other v")
	if c.Do("HPEXPIREAT", "h", "4102444800000", "FIELDS", "1", "a").IsError() {
		t.Skip("no server has TTLs for fields")
	}
	e.output("copy", "prod.auth", "prod.billing.acme")
	p.as("billing.acme").Want("HPEXPIRETIME h FIELDS 2 a b", "[:4102444800000 :-1]")
	if e.big.do("HTTL", "h", "FIELDS", "1", "a").IsError() {
		e.refuses("nothing was changed: the target cannot hold the key \"h\"", "copy", "prod.auth", "prod.clone")
		equal(t, len(e.big.keys("prod:*")), 0)
	}
}

func TestBackupFindsATenantThatHasMoved(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	p := e.serve()
	app := p.as("billing")
	all(t, app, "SET t:acme:k old", "SET t:acme:gone old", "SET t:globex:k v")
	e.move("billing.acme", "big")
	all(t, app, "SET t:acme:k new", "DEL t:acme:gone")
	contains(t, e.output("backup", "prod.billing", "-o", "b"), "Saved 2 keys")
	all(t, app, "SET t:acme:k newer", "SET t:acme:extra v", "DEL t:globex:k")
	e.output("restore", "prod.billing", "b", "--replace", "--yes")
	p.as("billing.acme").Want("MGET k gone extra", `["new" nil nil]`)
	app.Want("GET t:globex:k", `"v"`)
}

func TestExportATenant(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	p := e.serve()
	all(t, p.as("billing"), "SET t:acme:k mine", "SET t:acme2:k theirs")
	export := func(token, login string) string { return p.getAs("Bearer "+token, "/api/v1/tenants/"+login+"/export") }
	for login, status := range map[string]string{"prod.billing": "400", "prod.auth.acme": "404", "prod.none.acme": "404"} {
		equal(t, export(secret, login)[:3], status)
	}
	equal(t, export("wrong", "prod.billing.acme")[:3], "401")
	answer := export(secret, "prod.billing.acme")
	equal(t, answer[:3], "200")
	lacks(t, answer, "theirs")
	e.write("export", strings.TrimSpace(answer[3:])+"\n")
	e.output("restore", "prod.clone", "export")
	p.as("clone").Want("GET k", `"mine"`)
}

func TestBackupOfAFullBackendThatEvicts(t *testing.T) {
	t.Parallel()
	main := plain(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	fill := func(prefix string) {
		all(t, redistest.Dial(t, main.servers[0].Addr), numbered(4000, "SET "+prefix+"# "+strings.Repeat("x", 1000)+" EX 5000")...)
	}
	main.stock(0, "prod:auth:k", 300, 1000) // With no TTL, these stay.
	fill("outside:")
	main.upsetAt(t, "prod:auth:k150", 1, func() { fill("later:") })
	e := backupEstate(t, main, plain(t))
	contains(t, e.output("backup", "prod.auth", "-o", "b"), "Saved 300 keys")
	contains(t, e.output("copy", "prod.auth", "prod.clone"), "Copied 300 keys")
	contains(t, e.output("copy", "prod.auth", "--to", plain(t).url), "Copied 300 keys")
}

func TestBackupHasNoPartOfAKeyThatGoesMeanwhile(t *testing.T) {
	t.Parallel()
	for read, write := range map[string]string{"HSCAN": "HSET prod:auth:k # ", "LRANGE": "RPUSH prod:auth:k ", "XRANGE": "XADD prod:auth:k * f "} {
		main := plain(t)
		all(t, redistest.Dial(t, main.servers[0].Addr), numbered(600, write+strings.Repeat("x", 1000))...)
		main.upsetAt(t, read, 2, func() { main.do("DEL", "prod:auth:k") })
		contains(t, oneServer(t, main, authAlone).output("backup", "prod.auth", "-o", "b"), "Saved 0 keys")
	}
}

func TestBackupReplacesOnlyItsOwnKind(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	e.main.do("SET", "prod:billing:t:acme:k", "v")
	e.write("b", "")
	e.output("backup", "prod.billing.acme", "-o", "b")
	e.output("backup", "prod.billing.acme", "-o", "b")
	saved, config := e.read("b"), e.read("sublet.yaml")
	e.must(syscall.Mkfifo(e.path("fifo"), 0o600))
	e.must(os.Mkdir(e.path("folder"), 0o700))
	e.must(os.Symlink("sublet.yaml", e.path("link")))
	for path, cause := range map[string]string{
		"b": "is a backup of prod.billing.acme,", "sublet.yaml": "is not a backup", "link": "is not a backup", "fifo": "not a regular file", "folder": "is a directory",
	} {
		e.refuses(cause, "backup", "prod.billing.acmee", "-o", path)
	}
	equal(t, e.read("b"), saved)
	equal(t, e.read("sublet.yaml"), config)
	info, err := os.Lstat(e.path("fifo"))
	e.must(err)
	equal(t, info.Mode().Type(), os.ModeNamedPipe)
	_, warning := e.run(0, "backup", "prod.billing.acmee", "-o", "new")
	contains(t, warning, "the backup has no keys")
}
