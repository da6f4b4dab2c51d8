package sublet_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/sublettest"
)

// openExample stands for sublet.Open with the URL of your gateway.
func openExample() (client *sublet.Client, stop func()) {
	server, err := sublettest.StartServer()
	if err != nil {
		panic(err)
	}
	if client, err = sublet.Open(context.Background(), server.Config()); err != nil {
		server.Close()
		panic(err)
	}
	return client, func() {
		client.Close()
		server.Close()
	}
}

func Example() {
	client, stop := openExample()
	defer stop()

	invoices, err := sublet.New(client, "invoice", sublet.Options[int, string]{
		TTL: time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			fmt.Println("loading")
			return fmt.Sprintf("invoice %d of %s", id, sublet.Tenant(ctx)), nil
		},
	})
	if err != nil {
		panic(err)
	}
	ctx := context.Background()
	fmt.Println(invoices.Get(sublet.WithTenant(ctx, "acme"), 1042))
	fmt.Println(invoices.Get(sublet.WithTenant(ctx, "acme"), 1042))
	fmt.Println(invoices.Get(sublet.WithTenant(ctx, "globex"), 1042))
	_, err = invoices.Get(ctx, 1042)
	fmt.Println("no tenant:", errors.Is(err, sublet.ErrNoTenant))
	// Output:
	// loading
	// invoice 1042 of acme <nil>
	// invoice 1042 of acme <nil>
	// loading
	// invoice 1042 of globex <nil>
	// no tenant: true
}

func ExampleCache_Invalidate() {
	client, stop := openExample()
	defer stop()

	database := map[int]string{1042: "open"}
	statuses, err := sublet.New(client, "status", sublet.Options[int, string]{
		TTL:  time.Hour,
		Load: func(_ context.Context, id int) (string, error) { return database[id], nil },
	})
	if err != nil {
		panic(err)
	}
	ctx := sublet.WithTenant(context.Background(), "acme")
	fmt.Println(statuses.Get(ctx, 1042))

	database[1042] = "paid" // Commit first, and then invalidate.
	if err := statuses.Invalidate(ctx, 1042); err != nil {
		panic(err)
	}
	fmt.Println(statuses.Get(ctx, 1042))
	// Output:
	// open <nil>
	// paid <nil>
}

func ExampleClient_InvalidateTags() {
	client, stop := openExample()
	defer stop()

	type Invoice struct{ Customer, Address string }
	database := map[int]Invoice{1: {"ann", "Oslo"}, 2: {"bob", "Lima"}}
	invoices, err := sublet.New(client, "invoice", sublet.Options[int, Invoice]{
		TTL: time.Hour,
		Load: func(_ context.Context, id int) (Invoice, error) {
			fmt.Println("loading", id)
			return database[id], nil
		},
		Tags: func(_ int, v Invoice) []string { return []string{"customer:" + v.Customer} },
	})
	if err != nil {
		panic(err)
	}
	ctx := sublet.WithTenant(context.Background(), "acme")
	fmt.Println(invoices.Get(ctx, 1))
	fmt.Println(invoices.Get(ctx, 2))

	database[1] = Invoice{"ann", "Rome"}
	if err := client.InvalidateTags(ctx, "customer:ann"); err != nil {
		panic(err)
	}
	fmt.Println(invoices.Get(ctx, 1))
	fmt.Println(invoices.Get(ctx, 2))
	// Output:
	// loading 1
	// {ann Oslo} <nil>
	// loading 2
	// {bob Lima} <nil>
	// loading 1
	// {ann Rome} <nil>
	// {bob Lima} <nil>
}

func ExampleCache_GetMany() {
	client, stop := openExample()
	defer stop()

	database := map[int]string{1: "ann", 2: "bob", 4: "eve"}
	names, err := sublet.New(client, "name", sublet.Options[int, string]{
		TTL:         time.Hour,
		NotFoundTTL: time.Hour,
		LoadMany: func(_ context.Context, ids []int) (map[int]string, error) {
			fmt.Println("loading", slices.Sorted(slices.Values(ids)))
			found := map[int]string{}
			for _, id := range ids {
				if name, ok := database[id]; ok {
					found[id] = name
				}
			}
			return found, nil
		},
	})
	if err != nil {
		panic(err)
	}
	ctx := sublet.WithTenant(context.Background(), "acme")
	fmt.Println(names.GetMany(ctx, []int{1, 2, 3}))
	fmt.Println(names.GetMany(ctx, []int{2, 3, 4}))
	// Output:
	// loading [1 2 3]
	// map[1:ann 2:bob] <nil>
	// loading [4]
	// map[2:bob 4:eve] <nil>
}

func ExampleNewShared() {
	client, stop := openExample()
	defer stop()

	prices, err := sublet.NewShared(client, "plan", sublet.Options[string, int]{
		TTL: time.Hour,
		Load: func(_ context.Context, plan string) (int, error) {
			fmt.Println("loading", plan)
			return 49, nil
		},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(prices.Get(context.Background(), "pro"))
	fmt.Println(prices.Get(sublet.WithTenant(context.Background(), "acme"), "pro"))
	// Output:
	// loading pro
	// 49 <nil>
	// 49 <nil>
}

func ExampleMiddleware() {
	tenantOfToken := map[string]string{"Bearer k7Qx": "acme"}
	withTenant := sublet.Middleware(func(r *http.Request) (string, error) {
		return tenantOfToken[r.Header.Get("Authorization")], nil
	})
	handler := withTenant(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello,", sublet.Tenant(r.Context()))
	}))

	for _, token := range []string{"Bearer k7Qx", "Bearer unknown"} {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Authorization", token)
		handler.ServeHTTP(response, request)
		fmt.Print(response.Code, " ", response.Body)
	}
	// Output:
	// 200 hello, acme
	// 403 the request has no valid tenant
}
