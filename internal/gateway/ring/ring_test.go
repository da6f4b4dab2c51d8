package ring

import (
	"math/rand/v2"
	"testing"
)

func TestQueueKeepsOrderAsItGrowsAndWraps(t *testing.T) {
	var q Queue[int]
	random := rand.New(rand.NewPCG(1, 2))
	for in, out := 0, 0; in < 10_000; q.Shrink() {
		q.Trim(8)
		if q.Len() <= 8 && len(q.slots) > 8 {
			t.Fatalf("%d values keep %d slots", q.Len(), len(q.slots))
		}
		if q.Len() == 0 || random.IntN(100) < 52 {
			slot := q.Push()
			if *slot != 0 {
				t.Fatalf("a new slot holds %d", *slot)
			}
			*slot, in = in, in+1
			continue
		}
		if *q.Front() != out || *q.Back() != in-1 || q.Len() != in-out {
			t.Fatalf("the queue runs from %d to %d, want %d to %d", *q.Front(), *q.Back(), out, in-1)
		}
		q.Pop()
		out++
	}
}
