package budget_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/internal/gateway/budget"
)

func TestVictims(t *testing.T) {
	const forget = -1
	type step struct {
		client  string
		size    int64
		victims []string
	}
	for name, steps := range map[string][]step{
		"the limit itself fits":                  {{"a", 60, nil}, {"b", 40, nil}},
		"the largest goes, not the last to grow": {{"a", 30, nil}, {"b", 60, nil}, {"c", 11, []string{"b"}}},
		"one that is too large alone goes":       {{"a", 10, nil}, {"b", 101, []string{"b"}}},
		"a size replaces the one before":         {{"a", 90, nil}, {"a", 20, nil}, {"b", 80, nil}, {"a", 0, nil}, {"b", 100, nil}},
		"a victim counts no more":                {{"a", 101, []string{"a"}}, {"a", 500, nil}, {"b", 100, nil}},
		"forgetting frees what was held":         {{"a", 90, nil}, {"a", forget, nil}, {"b", 100, nil}},
		"forgetting a stranger frees nothing":    {{"a", 90, nil}, {"b", forget, nil}, {"c", 11, []string{"a"}}},
		"a forgotten victim starts afresh":       {{"a", 101, []string{"a"}}, {"a", forget, nil}, {"a", 100, nil}, {"a", 101, []string{"a"}}},
	} {
		t.Run(name, func(t *testing.T) {
			var b budget.Budget[string]
			b.SetLimit(100)
			for i, s := range steps {
				if s.size == forget {
					b.Forget(s.client)
				} else if got := b.Set(s.client, s.size); !slices.Equal(got, s.victims) {
					t.Fatalf("step %d named %q, want %q", i, got, s.victims)
				}
			}
		})
	}
}

func TestLowerLimitDropsTheLargestFirst(t *testing.T) {
	var b budget.Budget[string]
	b.SetLimit(100)
	b.Set("middle", 30)
	b.Set("large", 40)
	b.Set("small", 20)
	b.SetLimit(25)
	if got, want := b.Set("tiny", 5), []string{"large", "middle"}; !slices.Equal(got, want) {
		t.Errorf("named %q, want %q", got, want)
	}
}

func TestConcurrentClientsAreNamedOnce(t *testing.T) {
	var b budget.Budget[int]
	b.SetLimit(100)
	var named [8]atomic.Int32
	var clients sync.WaitGroup
	for client := range named {
		clients.Go(func() {
			for size := range int64(200) {
				for _, victim := range b.Set(client, size) {
					named[victim].Add(1)
				}
			}
		})
	}
	clients.Wait()
	for client := range named {
		if n := named[client].Load(); n != 1 {
			t.Errorf("client %d was named %d times", client, n)
		}
	}
}
