package linearizable

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	// never is when a write returns that may or may not have run. If it did not, it is put after all else.
	never = math.MaxInt64
	// clockGrain covers that a server counts whole milliseconds, and expires a key only after its last one.
	clockGrain = 3 * time.Millisecond

	notLinearizable = "no order of the commands explains the replies"
)

// A history is what the connections of one round sent and got.
type history struct {
	began time.Time
	// earlierHits is how many reads the caches had answered before it.
	earlierHits int

	mu         sync.Mutex
	operations []porcupine.Operation
	awaited    [maxConnections][]*step
	reads      int      // the GETs and MGETs that a gateway could have answered
	failures   []string // the replies that a private Redis would not have given
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

// spell returns a reply as the model gives it, and whether it is a failure.
func spell(reply resp.Value) (text string, failed bool) {
	text = reply.String()
	for _, known := range []string{wrongType, noSuchKey} {
		if strings.HasPrefix(text, known) {
			return known, false
		}
	}
	if len(reply.Elems) == 0 {
		return text, reply.IsError()
	}
	var elements []string
	for _, element := range reply.Elems {
		text, bad := spell(element)
		elements, failed = append(elements, text), failed || bad
	}
	return array(elements), failed
}

func didNotRun(failure string) bool {
	return slices.ContainsFunc([]string{"did not run", "was not sent", "-MOVED", "-ASK", "-TRYAGAIN", "-CLUSTERDOWN", "-READONLY", "-MASTERDOWN", "-LOADING"},
		func(sign string) bool { return strings.Contains(failure, sign) })
}

// record notes a step that has just had its reply. Call it in the connection's order.
func (h *history) record(s step, sent int64, reply resp.Value) (failed bool) {
	answered := h.now()
	text, failed := spell(reply)
	h.mu.Lock()
	defer h.mu.Unlock()
	s.after = len(h.awaited[s.connection])
	if failed {
		h.failures = append(h.failures, text)
		if s.onlyReads() || didNotRun(text) {
			return true
		}
		text, answered = "", never
	}
	if s.onlyReads() && s.form == plain && s.connection < directConnection {
		h.reads++
	}
	s.awaited = !failed
	if s.commands[0].name == "FLUSHDB" { // A gateway deletes the keys one by one.
		for key := range maxKeys {
			s.commands = []command{{name: "DEL", keys: []int{key}}}
			h.add(s, sent, answered, "")
		}
		return failed
	}
	h.add(s, sent, answered, text)
	h.addExpiries(s, sent, answered)
	return failed
}

// addExpiries has each time to live that a step sets run out. Only how late that may be is tested closely.
func (h *history) addExpiries(s step, sent, answered int64) {
	for _, c := range s.commands {
		if c.timer == 0 {
			continue
		}
		latest := answered
		if answered != never {
			latest += int64(timeToLive + clockGrain)
		}
		expiry := step{commands: []command{{name: "expire", timer: c.timer}}, connection: s.connection, after: len(h.awaited[s.connection])}
		h.add(expiry, sent+int64(timeToLive/2), latest, "")
	}
}

func (h *history) add(s step, from, to int64, reply string) {
	s.sent, s.reply = from, reply
	if s.awaited {
		h.awaited[s.connection] = append(h.awaited[s.connection], &s)
	}
	h.operations = append(h.operations, porcupine.Operation{ClientId: s.connection, Input: &s, Output: reply, Call: from, Return: to})
}

// check returns an error that shows the commands around the first reply that cannot be explained.
func (h *history) check() error {
	switch porcupine.CheckOperationsTimeout(privateRedis(&h.awaited), h.operations, redistest.Patience) {
	case porcupine.Ok:
		return nil
	case porcupine.Unknown:
		return fmt.Errorf("the search for an order of %d commands took too long: they overlap too much, or there is none", len(h.operations))
	default:
		return fmt.Errorf("%s:%s", notLinearizable, h.describeAround(h.firstUnexplained()))
	}
}

// firstUnexplained returns the earliest to return of the operations that the longest valid order lacks.
func (h *history) firstUnexplained() porcupine.Operation {
	_, info := porcupine.CheckOperationsVerbose(privateRedis(&h.awaited), h.operations, redistest.Patience)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	first := porcupine.Operation{Return: never}
	for i, o := range h.operations {
		if o.Return < first.Return && !slices.Contains(longest, i) {
			first = o
		}
	}
	return first
}

func (h *history) describeAround(culprit porcupine.Operation) string {
	ordered := slices.SortedStableFunc(slices.Values(h.operations), func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	at := slices.IndexFunc(ordered, func(o porcupine.Operation) bool { return o.Input == culprit.Input })
	var text strings.Builder
	for _, o := range ordered[max(0, at-60):min(len(ordered), at+20)] {
		mark := "  "
		if o.Input == culprit.Input {
			mark = "=>"
		}
		fmt.Fprintf(&text, "\n%s %9d to %9d µs, connection %d: %s -> %s", mark, o.Call/1000, o.Return/1000, o.ClientId, o.Input, o.Output)
	}
	return text.String()
}
