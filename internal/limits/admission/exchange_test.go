package admission

import (
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const large = 20 << 20

type patient struct{}

func (patient) Retry() {}

// fullBackend returns a gate that has no room, and a function that answers its report with a pass.
func fullBackend() (g *Account, pass func()) {
	name, b := keyspace.Name{Env: "prod", App: "auth"}, NewController(new(counter.Registry))
	b.Configure(map[keyspace.Name]App{name: {}})
	b.Expect(BackendGrant{Bounded: true})
	return b.Account(name), func() {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true}}
		for _, w := range b.Report() {
			grant.Accounts = append(grant.Accounts, AccountGrant{Login: w.Login, Pass: w.Need})
		}
		b.Apply(grant, b.Version(), true)
	}
}

func admit(t *testing.T, g *Account, c Cost, want Verdict) Charge {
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
	first := admit(t, g, write, Allow)
	admit(t, g, write, Wait)
	pass()
	admit(t, g, write, Wait)
	first.Settle()
	pass()
	admit(t, g, write, Allow)
}

func TestWhatWaitingTransactionsHoldDoesNotSpoilAPass(t *testing.T) {
	g, pass := fullBackend()
	admit(t, g, Cost{Bytes: 2 * large}, Wait)
	pass()
	admit(t, g, Cost{Bytes: large}, Allow)
	admit(t, g, Cost{Bytes: large}, Allow)
	rest := Cost{Bytes: large, Held: large}
	admit(t, g, rest, Wait)
	admit(t, g, rest, Wait)
	pass()
	admit(t, g, rest, Allow)
}

// The leader may see the growth from some scripts before their report, which then seems to have cost nothing.
func TestOneCheapRoundDoesNotLetTwiceTheScriptsIn(t *testing.T) {
	const cost, fitting = 100 << 10, 40
	g, _ := fullBackend()
	round := func(seen int64) (admitted int) {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true, Room: fitting * cost}}
		for _, w := range g.book.Report() {
			grant.Accounts = append(grant.Accounts, AccountGrant{Login: w.Login, RunCost: seen})
		}
		for g.book.Apply(grant, g.book.Version(), true); ; admitted++ {
			charge, verdict := g.Admit(Cost{Runs: 1, Kinds: 1, Script: true}, patient{})
			if verdict != Allow {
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
