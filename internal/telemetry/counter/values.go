package counter

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Totals are exact counts since a process started.
type Totals [numIDs]uint64

// Read returns a namespace's totals.
func (t Table) Read(s *Set) (totals Totals) {
	for i := range t {
		totals[t[i].ID] = t[i].field(s).Load()
	}
	return totals
}

// Add adds another's totals.
func (t *Totals) Add(other *Totals) {
	for i, n := range other {
		t[i] += n
	}
}

// Since returns what has been counted after an earlier reading.
func (t *Totals) Since(earlier *Totals) (c Counts) {
	for i, n := range t {
		c[i] = float32(n - earlier[i])
	}
	return c
}

// Counts are the events of a short time, or their rates.
type Counts [numIDs]float32

// Add adds a multiple of other. No count goes below zero.
func (c *Counts) Add(other *Counts, times float32) {
	for i, n := range other {
		c[i] = max(c[i]+n*times, 0)
	}
}

// Lookups returns hits and misses together.
func (c *Counts) Lookups() float32 { return c[Hits] + c[Misses] }

// Bytes returns the bytes in both directions.
func (c *Counts) Bytes() float32 { return c[BytesIn] + c[BytesOut] }

// Evictions returns those of every cause.
func (c *Counts) Evictions() float32 {
	return c[EvictedByQuota] + c[EvictedByShare] + c[EvictedByRedis]
}

// Throttles returns the times that a limit held a client back.
func (c *Counts) Throttles() float32 { return c[Slowed] + c[Delayed] + c[OutOfMemory] + c[TurnedAway] }

// Values are totals or rates as the API gives them: by name, where Totals and Counts go by index.
type Values[T uint64 | float64] [numIDs]T

// Evictions returns those of every cause.
func (v *Values[T]) Evictions() T { return v[EvictedByQuota] + v[EvictedByShare] + v[EvictedByRedis] }

// MarshalJSON gives the counters in the table's order, with the nested objects last.
func (v Values[T]) MarshalJSON() ([]byte, error) {
	var members, objects []string
	nested := map[string][]string{}
	for _, row := range NewTable() {
		value, err := json.Marshal(v[row.ID])
		if err != nil {
			return nil, err
		}
		if object, name, ok := strings.Cut(row.json, "."); ok {
			if nested[object] == nil {
				objects = append(objects, object)
			}
			nested[object] = append(nested[object], fmt.Sprintf("%q:%s", name, value))
		} else if row.json != "" {
			members = append(members, fmt.Sprintf("%q:%s", row.json, value))
		}
	}
	for _, object := range objects {
		members = append(members, fmt.Sprintf("%q:{%s}", object, strings.Join(nested[object], ",")))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

// UnmarshalJSON reads what MarshalJSON gives.
func (v *Values[T]) UnmarshalJSON(text []byte) error {
	var members map[string]any
	err := json.Unmarshal(text, &members)
	for _, row := range NewTable() {
		value := members[row.json]
		if object, name, ok := strings.Cut(row.json, "."); ok {
			nested, _ := members[object].(map[string]any)
			value = nested[name]
		}
		number, _ := value.(float64)
		v[row.ID] = T(number)
	}
	return err
}
