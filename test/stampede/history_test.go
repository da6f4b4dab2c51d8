package stampede

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/anishathalye/porcupine"
)

// A row is one invoice of one tenant. Its value is the number of writes to it.
type row struct {
	tenant string
	id     int
}

type action string

const (
	read       action = "read"
	write      action = "write"
	invalidate action = "invalidate"
)

// A rowState bounds what a read may see: nothing that has yet to be written, and
// nothing older than the database held at the last invalidation.
type rowState struct{ written, oldest int }

func rowModel() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return rowState{} },
		Step: func(state, input, output any) (bool, any) {
			s, value := state.(rowState), output.(int)
			switch input {
			case write:
				return value == s.written+1, rowState{value, s.oldest}
			case invalidate:
				return true, rowState{s.written, s.written}
			default:
				return s.oldest <= value && value <= s.written, s
			}
		},
	}
}

// A history is what concurrent clients did to each row, ordered by a counter.
type history struct {
	clock atomic.Int64

	mu   sync.Mutex
	rows map[row][]porcupine.Operation
}

func newHistory() *history { return &history{rows: map[row][]porcupine.Operation{}} }

// record runs an action on some rows, which returns the value that it read or wrote.
func (h *history) record(a action, run func() (int, error), rows ...row) error {
	call := h.clock.Add(1)
	value, err := run()
	operation := porcupine.Operation{Input: a, Output: value, Call: call, Return: h.clock.Add(1)}
	if err != nil {
		return fmt.Errorf("%s %v: %w", a, rows, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range rows {
		h.rows[r] = append(h.rows[r], operation)
	}
	return nil
}

// stale describes the history of each row that no order of its operations explains.
func (h *history) stale() (reports []string) {
	for r, operations := range h.rows {
		if porcupine.CheckOperations(rowModel(), operations) {
			continue
		}
		report := fmt.Appendf(nil, "a stale read of %v, among:", r)
		for _, o := range operations {
			report = fmt.Appendf(report, "\n%d-%d %s %d", o.Call, o.Return, o.Input, o.Output)
		}
		reports = append(reports, string(report))
	}
	return reports
}
