package keyscan

import (
	"slices"
	"strconv"
	"testing"
)

type numberedServer struct {
	Server

	number int
}

func (s numberedServer) ID() string { return strconv.Itoa(s.number * 7919) }

type largeBackend struct {
	Backend

	servers []Server
}

func (b largeBackend) Primaries() []Server { return b.servers }

// Among so many, some IDs hash to the same mark.
func TestAThousandServersGetDistinctMarks(t *testing.T) {
	var b largeBackend
	for i := range 1000 {
		b.servers = append(b.servers, numberedServer{number: i})
	}
	got := New([]Backend{b}, AnySlot, 0).marks()
	slices.Sort(got)
	got = slices.Compact(got)
	if len(got) != 1000 || got[0] == 0 || slices.Max(got) > marks {
		t.Errorf("%d distinct marks, from %d to %d", len(got), got[0], slices.Max(got))
	}
}
