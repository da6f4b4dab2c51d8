package gateway

import (
	"slices"
	"strconv"
	"testing"
)

// Two servers with one mark would send a pass round in a circle.
func TestEveryServerOfALargeClusterHasAMarkOfItsOwn(t *testing.T) {
	var ids []string
	for i := range 1000 {
		ids = append(ids, "node"+strconv.Itoa(i*i))
	}
	got := slices.Compact(slices.Sorted(slices.Values(marksFor(ids, 0))))
	if len(got) != len(ids) || got[0] < 1 || got[len(got)-1] > marks {
		t.Errorf("%d servers got %d marks, from %d to %d", len(ids), len(got), got[0], got[len(got)-1])
	}
}
