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
	b.Expect(BackendGrant{Bounded: true})
	return b.Gate(name), func() {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true}}
		for _, w := range b.Report() {
			grant.Leaves = append(grant.Leaves, LeafGrant{Login: w.Login, Pass: w.Need})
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

// The leader may see the growth from some scripts before their report, which then seems to have cost nothing.
func TestOneCheapRoundDoesNotLetTwiceTheScriptsIn(t *testing.T) {
	const cost, fitting = 100 << 10, 40
	g, _ := fullBackend()
	round := func(seen int64) (admitted int) {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true, Room: fitting * cost}}
		for _, w := range g.book.Report() {
			grant.Leaves = append(grant.Leaves, LeafGrant{Login: w.Login, RunCost: seen})
		}
		for g.book.Apply(grant, g.book.Version(), true); ; admitted++ {
			charge, verdict := g.Admit(Cost{Runs: 1, Kinds: 1, Script: true}, patient{})
			if verdict != Go {
				return admitted
			}
			charge.Settle()
		}
	}
	for range 10 {
		round(cost)
	}
	if usual, next := round(cost), round(0); usual != fitting || next > fitting+fitting/6 {
		t.Errorf("with room for %d scripts, %d were let in, and then %d", fitting, usual, next)
	}
	for range 50 {
		round(0)
	}
	if cheap := round(0); cheap != maxRuns {
		t.Errorf("only %d scripts that stay cheap are let in at once", cheap)
	}
}
