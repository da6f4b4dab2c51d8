package stampede

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	app    = "prod.billing"
	tenant = "acme"
)

// A route is a way for readers to reach Redis.
type route string

const (
	libraryOnRedis   route = "library"
	libraryByGateway route = "library-by-gateway"
	shielded         route = "shield"
)

// A world is one Redis, behind two gateways if its route has any.
type world struct {
	t        *testing.T
	route    route
	backend  *redistest.Server
	gateways []*gatewaytest.Gateway
}

func newWorld(t *testing.T, r route) *world {
	w := &world{t: t, route: r, backend: redistest.Start(t, redistest.Default(t))}
	for r != libraryOnRedis && len(w.gateways) < 2 {
		w.gateways = append(w.gateways, gatewaytest.Start(t, w.backend.Addr, gatewaytest.AllHot, func(s *gatewaytest.Setup) {
			if r == shielded {
				s.Apps[app].Shield = []shield.Rule{{Match: "invoice:*", MaxWait: shield.LongestMaxWait}}
			}
		}))
	}
	return w
}

func eachRoute(t *testing.T, test func(t *testing.T, w *world)) {
	for _, r := range []route{libraryOnRedis, libraryByGateway, shielded} {
		t.Run(string(r), func(t *testing.T) { test(t, newWorld(t, r)) })
	}
}

// url returns where the nth client connects. Clients take the gateways in turn.
func (w *world) url(n int) string {
	if w.route == libraryOnRedis {
		return "redis://" + w.backend.Addr
	}
	g := w.gateways[n%len(w.gateways)]
	return "redis://" + app + ":" + g.Password(app) + "@" + g.Addr
}

// appKey is an invoice's key as the app's login spells it.
func appKey(tenant string, id int) string { return "t:" + tenant + ":invoice:" + strconv.Itoa(id) }

// storedKey is an invoice's key in Redis itself.
func storedKey(tenant string, id int) string { return "prod:billing:" + appKey(tenant, id) }

// shieldWaits returns a function that counts the reads that the gateways have made wait.
func (w *world) shieldWaits() func() int {
	var clients []*redistest.Client
	for _, g := range w.gateways {
		clients = append(clients, g.Login(w.t, app+"."+tenant))
	}
	return func() (sum int) {
		for _, c := range clients {
			_, rest, _ := strings.Cut(c.Do("INFO").Text, "\nshield_waits:")
			digits, _, _ := strings.Cut(rest, "\r")
			n, err := strconv.Atoi(digits)
			if err != nil {
				w.t.Fatalf("shield_waits in INFO: %v", err)
			}
			sum += n
		}
		return sum
	}
}
