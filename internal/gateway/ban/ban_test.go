package ban_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

const first = 30 * time.Second

func at(elapsed time.Duration) time.Time { return time.Unix(1e9, 0).Add(elapsed) }

// name returns a tenant of the app, or for "" the app.
func name(tenant string) keyspace.Name {
	return keyspace.Name{Env: "prod", App: "shop", Tenant: tenant}
}

// owner is the app's login, running a script on a tenant's keys or for "" on its own.
func owner(tenant string) ban.Owner { return ban.Owner{Login: name(""), Name: name(tenant)} }

func TestBansDoubleUpToTheCap(t *testing.T) {
	var l ban.List
	var now time.Duration
	for _, seconds := range []int{30, 60, 120, 240, 480, 960, 960} {
		length := time.Duration(seconds) * time.Second
		if got := l.Ban(owner(""), true, at(now)); !slices.Equal(got, []ban.Ban{{Name: name(""), Length: length}}) {
			t.Fatalf("began %v, want one ban of %v", got, length)
		}
		if left := l.Left(name(""), at(now+time.Second)); left != length-time.Second {
			t.Errorf("a second into a ban of %v, %v is left", length, left)
		}
		now += length + time.Second
		if left := l.Left(name(""), at(now)); left != 0 {
			t.Errorf("after a ban of %v, %v is left", length, left)
		}
	}
}

func TestBansThatBegin(t *testing.T) {
	type overrun struct {
		tenant string
		when   time.Duration
	}
	for title, tc := range map[string]struct {
		overruns []overrun
		want     []ban.Ban // from the last
	}{
		"one overrun counts once":           {[]overrun{{"", 0}, {"", time.Second}}, nil},
		"however long it is reported":       {[]overrun{{"", 0}, {"", first}, {"", 2 * first}}, nil},
		"and once against the login":        {[]overrun{{"a", 0}, {"a", 1}, {"a", 2}, {"b", 3}}, []ban.Ban{{Name: name("b"), Length: first}}},
		"on probation a ban doubles":        {[]overrun{{"", 0}, {"", time.Hour}}, []ban.Ban{{Name: name(""), Length: 2 * first}}},
		"after probation it does not":       {[]overrun{{"", 0}, {"", time.Hour + 1}}, []ban.Ban{{Name: name(""), Length: first}}},
		"three tenants ban the login":       {[]overrun{{"a", 0}, {"b", 0}, {"c", 0}}, []ban.Ban{{Name: name("c"), Length: first}, {Name: name(""), Length: first}}},
		"so does one tenant three times":    {[]overrun{{"a", 0}, {"a", time.Minute}, {"a", 3 * time.Minute}}, []ban.Ban{{Name: name("a"), Length: 4 * first}, {Name: name(""), Length: first}}},
		"tenants of long ago do not add up": {[]overrun{{"a", 0}, {"b", 0}, {"c", 2 * time.Hour}}, []ban.Ban{{Name: name("c"), Length: first}}},
	} {
		var l ban.List
		var got []ban.Ban
		for _, o := range tc.overruns {
			got = l.Ban(owner(o.tenant), true, at(o.when))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: began %v, want %v", title, got, tc.want)
		}
	}
}

func TestTenantLoginsAnswerForThemselves(t *testing.T) {
	var l ban.List
	for _, tenant := range []string{"a", "b", "c"} {
		l.Ban(ban.Owner{Login: name(tenant), Name: name(tenant)}, true, at(0))
	}
	for tenant, want := range map[string]bool{"a": true, "d": false, "": false} {
		if got := l.OnProbation(name(tenant), at(0)); got != want {
			t.Errorf("%v on probation: %t", name(tenant), got)
		}
	}
}

func TestSuspectIsOnProbationWithNoBan(t *testing.T) {
	var l ban.List
	if !l.Empty() {
		t.Error("a new list is not empty")
	}
	if !l.Suspect(name(""), at(0)) || l.Suspect(name(""), at(0)) {
		t.Error("only the first suspicion is news")
	}
	if left := l.Left(name(""), at(0)); left != 0 {
		t.Errorf("a suspect is banned for %v", left)
	}
	if !l.OnProbation(name(""), at(time.Hour)) || l.Empty() {
		t.Error("probation ended within the hour")
	}
	if l.OnProbation(name(""), at(time.Hour+1)) || !l.Empty() {
		t.Error("probation outlasted the hour")
	}
}

func TestUnkillableOnlyWhileItIsReported(t *testing.T) {
	for _, tc := range []struct {
		killed bool
		after  time.Duration
		want   bool
	}{{false, 0, true}, {false, time.Second - 1, true}, {false, time.Second, false}, {true, 0, false}} {
		var l ban.List
		l.Ban(owner(""), tc.killed, at(0))
		if got := l.Unkillable(name(""), at(tc.after)); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

func TestConcurrentReportsCountOnce(t *testing.T) {
	var l ban.List
	var begun atomic.Int64
	var reporters sync.WaitGroup
	for range 8 {
		reporters.Go(func() {
			begun.Add(int64(len(l.Ban(owner("a"), true, at(0)))))
			if left := l.Left(name("a"), at(0)); left != first {
				t.Errorf("%v is left, want %v", left, first)
			}
		})
	}
	reporters.Wait()
	if n := begun.Load(); n != 1 {
		t.Errorf("%d bans began", n)
	}
}
