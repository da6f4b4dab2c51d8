package tenantcap_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/tenantcap"
)

func TestTheCapHoldsUnderConcurrency(t *testing.T) {
	for limit, want := range map[int]int64{-1: 0, 0: 100, 7: 7} {
		tenants := tenantcap.New(limit)
		var named atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for i := range 200 {
					if tenants.Label(strconv.Itoa(i)) != tenantcap.Other {
						named.Add(1)
					}
				}
			})
		}
		wg.Wait()
		if got := named.Load(); got != 4*want {
			t.Errorf("limit %d: %d calls got a name; want %d", limit, got, 4*want)
		}
		if got := tenants.Label(""); got != "" {
			t.Errorf("limit %d: a shared cache got the label %q", limit, got)
		}
	}
}
