package differential

import (
	"strconv"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A tenancy is one way to log in, and where its keys must be stored: app[@db]:tenant.
type tenancy struct {
	name, login, scope string
	app, tenant        string
	key                string // the app's tenants.key, if not the default
}

// startGateway starts one for a tenancy or a regime, on which every key is hot.
func startGateway(t *testing.T, backend, key string, changes ...func(*gatewaytest.Setup)) *gatewaytest.Gateway {
	if key != "" {
		changes = append(changes, gatewaytest.Spelled(t, key))
	}
	return gatewaytest.Start(t, backend, append(changes, gatewaytest.AllHot)...)
}

func tenancies() []tenancy {
	return []tenancy{
		{name: "app", login: "prod.shop", app: "prod:shop"},
		{name: "tenant", login: "prod.billing.acme", app: "prod:billing", tenant: "t:acme:"},
		{name: "pool", login: "prod.billing", scope: "t:acme:", app: "prod:billing", tenant: "t:acme:"},
	}
}

// prefix spells out the documented key scheme, so that the test does not lean on the gateway's own code for it.
func (n tenancy) prefix(db int) string {
	if db == 0 {
		return n.app + ":" + n.tenant
	}
	return n.app + "@" + strconv.Itoa(db) + ":" + n.tenant
}

// games are each protocol, plainly and from Lua. Each tenancy plays two, and so each server all.
func games(i int) map[string]setting {
	first, second := []string{"2", "3"}[i%2], []string{"3", "2"}[i%2]
	return map[string]setting{"resp" + first: {persona: persona{protocol: first}}, "lua" + second: {scripted: true, persona: persona{protocol: second}}}
}

func TestGatewayIsAPrivateServer(t *testing.T) { playEveryTenancy(t, false) }

// The app's own spelling, and an id with all that is special in one.
func TestATenantsKeyChangesNoReply(t *testing.T) {
	t.Parallel()
	const id = "zoë+1|a=b@c.io"
	f := redistest.Default(t)
	for i, n := range []tenancy{
		{name: "tenant", key: "tenant_{tenant}_", login: "prod.billing." + id, app: "prod:billing", tenant: "tenant_" + id + "_"},
		{name: "pool", key: "{tenant}:", login: "prod.billing", scope: id + ":", app: "prod:billing", tenant: id + ":"},
	} {
		for name, s := range games(i) {
			t.Run(n.name+"-"+name, func(t *testing.T) {
				t.Parallel()
				playThroughGateway(t, f, n, s.protocol, s.scripted, coverage{})
			})
		}
	}
}

func playEveryTenancy(t *testing.T, scripted bool) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		covered, finished := coverage{}, 0
		protocols := []string{"2", "3"}
		for _, n := range tenancies() {
			for _, protocol := range protocols {
				t.Run(n.name+"-resp"+protocol, func(t *testing.T) {
					playThroughGateway(t, f, n, protocol, scripted, covered)
					finished++
				})
			}
		}
		// A selection of the runs, or one that ended early, need not reach every command.
		if finished == len(tenancies())*len(protocols) && !t.Failed() {
			covered.check(t, f, scripted)
		}
	})
}

func playThroughGateway(t *testing.T, f redistest.Flavor, n tenancy, protocol string, scripted bool, covered coverage) {
	backend := startServer(t, f)
	playOn(t, f, startGateway(t, backend.Addr, n.key), backend, n, setting{scripted: scripted, persona: persona{protocol: protocol}}, covered)
}

// playOn plays through a gateway that keeps the tenancy's keys on a server.
func playOn(t *testing.T, f redistest.Flavor, gateway *gatewaytest.Gateway, server *redistest.Server, n tenancy, s setting, covered coverage) {
	s.login, s.password, s.scope = n.login, gateway.Password(n.login), n.scope
	s.connect = func() *redistest.Client { return gateway.Login(t, n.login) }
	s.store = store{client: redistest.Dial(t, server.Addr), prefix: n.prefix, scope: n.scope}
	s.afterDeck = settleNeighbours(t, gateway, server.Addr, n.login, s.store).checkUndisturbed
	play(t, f, s, covered)
	if hits := gateway.ReadCacheHits(); hits < 10 && !t.Failed() {
		t.Errorf("the read cache answered only %d reads", hits)
	}
}
