//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/test/harness/redistest"
)

// billingOn gives the config backends for prod.billing and, unless that is "", for its tenant acme.
func (e *estate) billingOn(app, acme string) {
	if acme != "" {
		acme = ", backend: " + acme
	}
	e.configure(e.config("apps: {prod.billing: {password: s3cret, backend: " + app + ", tenants: {secret: s3cret, overrides: {acme: {password: s3cret" + acme + "}}}}}")...)
}

func deleteFromMain(login string) []string {
	return []string{"move", "prod." + login, "--delete-old", "--from", "main", "--yes"}
}

func TestConfigThatIsAheadOfAMoveCostsNoKeys(t *testing.T) {
	e := twoServers(t)
	e.main.do("MSET", "prod:billing:k", "v", "prod:billing:t:acme:k", "v", "prod:billing:t:globex:k", "v")
	e.move("billing.globex", "main", "--settle")

	e.billingOn("big", "")
	e.refuses("lives on big, which has none of its keys, while main has some", moveArgs("billing", "big")...)
	e.refuses("do not both say", deleteFromMain("billing")...)
	e.refuses("do not both say", deleteFromMain("billing.globex")...)
	contains(t, e.move("billing", "big", "--settle", "--dry-run"), "from big, where it has 0 keys")

	e.billingOn("main", "")
	e.move("billing", "main", "--settle")
	e.billingOn("main", "big")
	e.refuses("lives on big, which has none of its keys, while main has some", moveArgs("billing.acme", "big")...)
	e.refuses("do not both say", deleteFromMain("billing.acme")...)
	equal(t, len(e.main.keys("prod:*")), 3)

	e.move("billing.acme", "big", "--settle")
	contains(t, e.output(append(deleteFromMain("billing.acme"), "--dry-run")...), "That is the only copy")
}

func TestTenantThatStaysIsNotLostToAnotherConfig(t *testing.T) {
	e := twoServers(t)
	e.billingOn("main", "main")
	p := e.serve()
	app := p.as("billing")
	all(t, app, "SET t:acme:k stays", "SET t:globex:k moves")
	install(app)

	e.billingOn("main", "")
	_, said := e.run(1, moveArgs("billing", "big", "--delete-old")...)
	contains(t, said, "has another config for prod.billing")
	e.refuses("prod.billing is being moved", moveArgs("billing.acme", "big", "--settle")...)
	e.billingOn("main", "main")
	e.refuses("than when its move began", moveArgs("billing", "big")...)
	e.output("move", "prod.billing", "--rollback")
	equal(t, e.main.record("prod.billing").State, placement.Stayed)
	equal(t, len(e.big.keys("prod:*")), 0)

	e.move("billing", "big")
	e.billingOn("big", "")
	e.refuses("do not both say", deleteFromMain("billing.acme")...)
	contains(t, e.output(deleteFromMain("billing")...), "their keys on main are kept: acme.")
	equal(t, fmt.Sprint(e.main.keys("prod:*")), "[prod:billing:t:acme:k]")
	app.Want("FCALL fetch 1 t:acme:k", `"stays"`)
	app.Want("GET t:globex:k", `"moves"`)
}

func TestTenantPlacedAfterAMoveIsNotLostToAnotherConfig(t *testing.T) {
	e := twoServers(t)
	e.billingOn("main", "")
	p := e.serve()
	all(t, p.as("billing"), "SET t:globex:k moves")
	install(p.as("billing"))
	e.move("billing", "big")
	e.billingOn("big", "main")
	p.reload(strings.Split(e.read("sublet.yaml"), "\n")...)
	acme := p.as("billing.acme")
	acme.Want("SET k new", "+OK")
	redistest.Eventually(t, "the gateway's claim", func() bool { return e.main.do("HEXISTS", placement.Key, "placed:prod.billing.acme").Int() == 1 })

	e.billingOn("big", "")
	e.refuses("do not both say", deleteFromMain("billing.acme")...)
	contains(t, e.output(deleteFromMain("billing")...), "their keys on main are kept: acme.")
	equal(t, e.main.has("prod:*"), "[prod:billing:t:acme:k]")
	acme.Want("GET k", `"new"`)
	e.output(deleteFromMain("billing.globex")...)
	p.as("billing").Want("FCALL fetch 1 t:acme:k", `"new"`)

	e.billingOn("big", "main")
	e.move("billing.acme", "big", "--delete-old") // Its own record ends the claim.
	equal(t, e.main.has("prod:*"), "[]")
}

func TestMoveRefusesAnotherLayoutThanTheGateways(t *testing.T) {
	t.Parallel()
	e := newEstate(t, plain(t), clustered(t, redistest.Default(t)))
	c := e.serve().as("auth")
	c.Want("SET k v", "+OK")
	spread := e.config("apps: {prod.auth: {password: s3cret, placement: spread}}")

	e.configure(spread...)
	_, said := e.run(1, moveArgs("auth", "big")...)
	contains(t, said, "has another config for prod.auth")
	e.output("move", "prod.auth", "--rollback")
	e.configure(e.config(movingApps)...)
	e.move("auth", "big", "--delete-old")

	e.configure(spread...)
	e.refuses("in the layout pinned, and this config asks for spread", moveArgs("auth", "main", "--delete-old")...)
	c.Want("GET k", `"v"`)
}

func TestTenantIsPlacedOnABackendThatIsFull(t *testing.T) {
	e := twoServers(t)
	e.main.do("SET", "prod:billing:t:acme:k", "v")
	e.move("billing", "big")
	e.main.do("CONFIG", "SET", "maxmemory", "1")
	e.billingOn("big", "main")
	e.serve()
	redistest.Eventually(t, "the gateway's claim", func() bool { return e.main.do("HEXISTS", placement.Key, "placed:prod.billing.acme").Int() == 1 })
}
