package limits

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestTheLibraryStaysWithinALimitAndGoesOnServing(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		backend, ctx := redistest.Start(t, f), sublet.WithTenant(t.Context(), "acme")
		g := start(t, backend, limits{"prod.billing": {Limits: strict(mb)}})
		library, err := sublet.Open(ctx, sublet.Config{URL: "redis://prod.billing:billing-password@" + g.Addr, Timeout: redistest.Patience})
		if err != nil {
			t.Fatal(err)
		}
		defer library.Close()
		value := strings.Repeat("old", 4*kb)
		invoices, err := sublet.New(library, "invoice", sublet.Options[int, string]{
			TTL:  time.Hour,
			Load: func(context.Context, int) (string, error) { return value, nil },
			Tags: func(int, string) []string { return []string{"all"} },
		})
		if err != nil {
			t.Fatal(err)
		}
		readAll := func() {
			for i := range 300 {
				if got, err := invoices.Get(ctx, i); got != value {
					t.Fatalf("Get(%d) = %.9q, %v", i, got, err)
				}
			}
			if size := held(redistest.Dial(t, backend.Addr), "prod:billing:*"); size > mb+mb/2 {
				t.Fatalf("it holds %d bytes", size)
			}
		}
		readAll()
		value = strings.Repeat("new", 4*kb)
		if err := invoices.InvalidateTags(ctx, "all"); err != nil {
			t.Fatal(err)
		}
		readAll()
	})
}
