package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Two nodes that share out the slots are found whole, in any order of lines and whatever a third line says.
func FuzzNodes(f *testing.F) {
	for _, seed := range []string{
		"", " :0@0 master,fail,noaddr - 0 0 0 disconnected", " 10.0.0.3:7000@17000,host slave a 0 0 1 connected",
		" ::1:7000@17000 master - 0 0 3 connected [5-<-a]", " 10.0.0.3:7000@17000 master - 0 0 3 connected 7 9-99999",
	} {
		f.Add(uint16(5460), seed)
	}
	f.Fuzz(func(t *testing.T, split uint16, third string) {
		last := int(split) % (hashslot.Count - 1)
		third, _, _ = strings.Cut("c"+third, "\n")
		lines := []string{
			fmt.Sprintf("a :7000@17000 myself,master - 0 0 1 connected 0-%d", last),
			fmt.Sprintf("b 10.0.0.2:7000@17000 master - 0 0 2 connected %d-16383", last+1),
			third,
		}
		m, err := cluster.Parse(strings.Join(lines, "\n"), resp.Value{}, "10.0.0.1")
		if err != nil || m.Find("10.0.0.1:7000") != 0 || m.Find("10.0.0.2:7000") != 1 {
			t.Fatalf("got %+v, %v", m, err)
		}
		for slot := range hashslot.Count {
			want := 0
			if slot > last {
				want = 1
			}
			if got := m.Owner(slot); got != want && (got != 2 || m.Primaries[got].Ranges == "") {
				t.Fatalf("slot %d belongs to primary %d of %+v", slot, got, m.Primaries)
			}
		}
		slices.Reverse(lines)
		reversed := strings.Join(lines, "\r\n")
		if again, err := cluster.Parse(reversed, resp.Value{}, "10.0.0.1"); err != nil || !m.Equal(again) {
			t.Fatalf("in another order, %+v becomes %+v, %v", m, again, err)
		}
		if !cluster.Steady(reversed, m.Primaries[0].Ranges) {
			t.Fatal("the node that answered is not steady")
		}
	})
}
