package limit

import (
	"testing"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/meter"
)

const large = 20 << 20

type patient struct{}

func (patient) Retry() {}

// fullBackend returns a gate that has no room, and a function that answers its report with a pass.
func fullBackend() (g *Gate, pass func()) {
	name, b := keyspace.Name{Env: "prod", App: "auth"}, NewBook(new(meter.Registry))
	b.Configure(map[keyspace.Name]App{name: {}})
	b.Expect(true)
	return b.Gate(name), func() {
		grant := &Grant{Bounded: true}
		for _, w := range b.Report() {
			grant.Leaves = append(grant.Leaves, LeafGrant{Login: w.Login, Pass: w.Want})
		}
		b.Apply(grant, b.Version(), true)
	}
}

func admit(t *testing.T, g *Gate, c Cost, want Verdict) Charge {
	t.Helper()
	charge, got := g.Admit(c, patient{})
	if got != want {
		t.Fatalf("the verdict on %+v is %d, want %d", c, got, want)
	}
	return charge
}

func TestAPassWaitsUntilTheLastOneIsCounted(t *testing.T) {
	g, pass := fullBackend()
	write := Cost{Bytes: large}
	admit(t, g, write, Wait)
	pass()
	first := admit(t, g, write, Go)
	admit(t, g, write, Wait)
	pass()
	admit(t, g, write, Wait)
	first.Settle()
	pass()
	admit(t, g, write, Go)
}

func TestWhatWaitingTransactionsHoldDoesNotSpoilAPass(t *testing.T) {
	g, pass := fullBackend()
	admit(t, g, Cost{Bytes: 2 * large}, Wait)
	pass()
	admit(t, g, Cost{Bytes: large}, Go)
	admit(t, g, Cost{Bytes: large}, Go)
	rest := Cost{Bytes: large, Held: large}
	admit(t, g, rest, Wait)
	admit(t, g, rest, Wait)
	pass()
	admit(t, g, rest, Go)
}
