package accounting

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestLedgerAgreesWithAPlainList(t *testing.T) {
	l, random := newLedger(), rand.New(rand.NewPCG(1, 2))
	var q queue
	var want []string
	for range 30_000 {
		n := random.IntN(3000)
		name := (strconv.Itoa(n) + strings.Repeat("x", n%300))[min(n, 1)^1:] // One is empty, and some are long.
		i := l.find(0, 0, []byte(name))
		if at := slices.Index(want, name); at >= 0 {
			want = slices.Delete(want, at, at+1)
		}
		l.unqueue(&q, i)
		switch random.IntN(4) {
		case 0:
			l.remove(i)
		case 1:
			l.unpick(&q, i)
			want = slices.Insert(want, 0, name)
		default:
			l.requeue(&q, i)
			want = append(want, name)
		}
	}
	var got []string
	for i := q.head; i != 0; i = l.at(i).next {
		got = append(got, string(l.names.get(l.at(i).name)))
	}
	if !slices.Equal(got, want) || l.count != len(want) || l.top > 3000 {
		t.Fatalf("the ledger has %d keys in %d entries, and queues %d; want %d", l.count, l.top, len(got), len(want))
	}
	if l.find(1, 0, []byte(want[0])) == l.find(0, 1, []byte(want[0])) || l.count != len(want)+2 {
		t.Fatal("accounts or databases share an entry")
	}
}
