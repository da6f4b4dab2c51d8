package peers_test

import (
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/peers"
)

func TestARosterKeepsThoseHeardOfLate(t *testing.T) {
	roster := peers.Roster[string]{}
	for _, id := range []string{"silent", "lively"} {
		state, isNew := roster.Heard(id, 1)
		if !isNew {
			t.Errorf("%s is not new", id)
		}
		*state = id
	}
	if state, isNew := roster.Heard("lively", 2); isNew || *state != "lively" {
		t.Errorf("heard again: %q, new: %v", *state, isNew)
	}
	if dead := roster.Expire(2); !slices.Equal(dead, []string{"silent"}) || len(roster) != 1 {
		t.Errorf("%q are dead, and %d live", dead, len(roster))
	}
}
