package accounting

import (
	"testing"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/settings"
)

func TestOnlyKeysThatAreOverwrittenWithRoomToSpareWaitToBeMeasured(t *testing.T) {
	const keys, most, few = 100_000, 4096, 1000
	for name, tc := range map[string]struct {
		change func(*leader, *account)
		want   int
	}{
		"overwritten":          {func(*leader, *account) {}, few},
		"changing in size":     {func(_ *leader, a *account) { a.churn.steady = false }, most},
		"no longer written":    {func(_ *leader, a *account) { a.churn.rewritten = false }, most},
		"beside many new keys": {func(_ *leader, a *account) { a.entries += keys / 10 }, most},
		"near the limit":       {func(_ *leader, a *account) { a.unsettled = 600 << 20 }, most},
		"not all found yet":    {func(_ *leader, a *account) { a.app.coverage = building }, most},
		"the backend grows":    {func(l *leader, _ *account) { l.info.Used += 8 << 20 }, most},
		"the backend shrinks":  {func(l *leader, _ *account) { l.info.Used -= 8 << 20 }, most},
		"it grew a round ago": {func(l *leader, a *account) {
			l.info.Used += 8 << 20
			l.sliceSize(a, most)
			a.churn.steady, a.churn.rewritten = true, true
		}, most},
	} {
		l := &leader{info: share.Info{Used: 20 << 20}}
		a := &app{coverage: tracked, configs: make([]admission.App, 1)}
		a.inPool = share.Ceilings{Own: share.Unbounded, Tenant: share.Unbounded}
		a.allotment.Ceilings, a.allotment.Fixed = a.inPool, a.inPool
		acct := &account{
			app: a, limits: settings.Limits{Memory: 1 << 30}, bytes: 16 << 20, keys: keys, entries: keys, dirty: make([]id, keys),
			churn: churn{steady: true, rewritten: true, used: l.info.Used},
		}
		tc.change(l, acct)
		if got := l.sliceSize(acct, most); got != tc.want {
			t.Errorf("%s: %d keys are measured, want %d", name, got, tc.want)
		}
	}
}
