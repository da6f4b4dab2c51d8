package counter

import (
	"encoding/json"
	"reflect"
	"sync/atomic"
	"testing"
)

// numbered returns a set in which each counter holds its place in the messages between gateways.
func numbered() *Set {
	s := new(Set)
	for i, field := range []*atomic.Uint64{
		&s.Commands, &s.BytesIn, &s.BytesOut, &s.Hits, &s.Misses, &s.Refusals, &s.Overruns, &s.EvictedByQuota, &s.EvictedByShare,
		&s.EvictedByRedis, &s.Slowed, &s.Delayed, &s.OutOfMemory, &s.TurnedAway, &s.ShieldWaits, &s.Invalidations, &s.InvalidationLag,
	} {
		field.Store(uint64(i + 1))
	}
	s.Failures.Store(19)
	s.DroppedFills.Store(20)
	return s
}

func TestCountersKeepTheirPlacesBetweenGateways(t *testing.T) {
	want := Totals{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 0, 19, 20}
	if got := NewTable().Read(numbered()); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEachCounterHasOneRow(t *testing.T) {
	s := new(Set)
	ids, fields := map[ID]bool{unused: true}, map[*atomic.Uint64]bool{&s.Connections: true}
	for _, row := range NewTable() {
		if ids[row.ID] || fields[row.field(s)] {
			t.Errorf("the row for %s repeats an ID or a field", row.Metric.Name)
		}
		ids[row.ID] = true
		fields[row.field(s)] = true
	}
	if len(ids) != int(numIDs) {
		t.Errorf("%d IDs have no row", int(numIDs)-len(ids))
	}
	for field, value := range reflect.ValueOf(s).Elem().Fields() {
		if !field.IsExported() {
			continue
		}
		if counter, ok := reflect.TypeAssert[*atomic.Uint64](value.Addr()); ok && !fields[counter] {
			t.Errorf("Set.%s has no row", field.Name)
		}
	}
}

func TestValuesHaveTheAPIsNames(t *testing.T) {
	const want = `{"commands":1,"bytes_in":2,"bytes_out":3,"hits":4,"misses":5,"refusals":6,"failures":19,"invalidations":16,"shield_waits":15,"shield_dropped_fills":20,"backend_microseconds":0,"script_overruns":7,` +
		`"evicted":{"quota":8,"fair_share":9,"redis":10},"throttled":{"ops":11,"memory":12,"oom":13,"connections":14},"invalidated_keys":{"deleted":0,"absent":0}}`
	values := Values[uint64](NewTable().Read(numbered()))
	text, err := json.Marshal(values)
	if err != nil || string(text) != want {
		t.Fatalf("got %s, %v", text, err)
	}
	var decoded Values[uint64]
	values[InvalidationLag] = 0 // It is not in the API.
	if err := json.Unmarshal(text, &decoded); err != nil || decoded != values {
		t.Errorf("decoded %v, %v", decoded, err)
	}
}
