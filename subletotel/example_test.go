package subletotel_test

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/subletotel"
	"github.com/sublet/sublet/sublettest"
)

func ExampleNew() {
	reader := metric.NewManualReader()
	observe, err := subletotel.New(metric.NewMeterProvider(metric.WithReader(reader)), subletotel.Options{MaxTenants: 1})
	if err != nil {
		panic(err)
	}

	server, err := sublettest.StartServer()
	if err != nil {
		panic(err)
	}
	defer server.Close()
	config := server.Config()
	config.Observe = observe
	client, err := sublet.Open(context.Background(), config)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	squares, err := sublet.New(client, "square", sublet.Options[int, int]{
		TTL:  time.Hour,
		Load: func(_ context.Context, n int) (int, error) { return n * n, nil },
	})
	if err != nil {
		panic(err)
	}
	for _, tenant := range []string{"acme", "acme", "globex", "initech"} {
		if _, err := squares.Get(sublet.WithTenant(context.Background(), tenant), 7); err != nil {
			panic(err)
		}
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		panic(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "sublet.cache.lookups" {
			for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
				fmt.Println(point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
			}
		}
	}
	// Unordered output:
	// app=test.app,cache=square,result=hit,tenant=acme 1
	// app=test.app,cache=square,result=miss,tenant=acme 1
	// app=test.app,cache=square,result=miss,tenant=(other) 2
}
