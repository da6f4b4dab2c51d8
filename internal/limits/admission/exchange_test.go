package admission

import (
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const large = 20 << 20

type patient struct{}

func (patient) Retry() {}

// fullBackend returns an account that has no room, and a function that answers its report with a pass.
func fullBackend() (acct *Account, pass func()) {
	name, ctl := keyspace.Name{Env: "prod", App: "auth"}, NewController(new(counter.Registry))
	ctl.Configure(map[keyspace.Name]App{name: {}})
	ctl.Expect(BackendGrant{Bounded: true})
	return ctl.Account(name), func() {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true}}
		for _, w := range ctl.Report() {
			grant.Accounts = append(grant.Accounts, AccountGrant{Login: w.Login, Pass: w.Need})
		}
		ctl.Apply(grant, ctl.Version(), true)
	}
}

func admit(t *testing.T, acct *Account, c Cost, want Verdict) Charge {
	t.Helper()
	charge, got := acct.Admit(c, patient{})
	if got != want {
		t.Fatalf("the verdict on %+v is %d, want %d", c, got, want)
	}
	return charge
}

func TestAPassWaitsUntilTheLastOneIsCounted(t *testing.T) {
	acct, pass := fullBackend()
	write := Cost{Bytes: large}
	admit(t, acct, write, Wait)
	pass()
	first := admit(t, acct, write, Allow)
	admit(t, acct, write, Wait)
	pass()
	admit(t, acct, write, Wait)
	first.Settle()
	pass()
	admit(t, acct, write, Allow)
}

func TestWhatWaitingTransactionsHoldDoesNotSpoilAPass(t *testing.T) {
	acct, pass := fullBackend()
	admit(t, acct, Cost{Bytes: 2 * large}, Wait)
	pass()
	admit(t, acct, Cost{Bytes: large}, Allow)
	admit(t, acct, Cost{Bytes: large}, Allow)
	rest := Cost{Bytes: large, Held: large}
	admit(t, acct, rest, Wait)
	admit(t, acct, rest, Wait)
	pass()
	admit(t, acct, rest, Allow)
}

// The leader may see the growth from some scripts before their report, which then seems to have cost nothing.
func TestOneCheapRoundDoesNotLetTwiceTheScriptsIn(t *testing.T) {
	const cost, fitting = 100 << 10, 40
	acct, _ := fullBackend()
	round := func(seen int64) (admitted int) {
		grant := &Grant{BackendGrant: BackendGrant{Bounded: true, Room: fitting * cost}}
		for _, w := range acct.controller.Report() {
			grant.Accounts = append(grant.Accounts, AccountGrant{Login: w.Login, RunCost: seen})
		}
		for acct.controller.Apply(grant, acct.controller.Version(), true); ; admitted++ {
			charge, verdict := acct.Admit(Cost{Runs: 1, Kinds: 1, Script: true}, patient{})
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
