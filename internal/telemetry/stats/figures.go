package stats

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/telemetry/counter"
)

// Figures are how one namespace stands.
type Figures struct {
	Totals counter.Totals `json:"t"`
	// Recent, Rates and Latency are of the last 30 to 60 seconds.
	Recent  counter.Counts `json:"c,omitzero"`
	Rates   counter.Counts `json:"r,omitzero"`
	Latency Histogram      `json:"l,omitzero"`
	// Pace is commands a second, over the last few seconds.
	Pace float32 `json:"p,omitempty"`
	// PastHits and PastMisses fade over a quarter of an hour, for namespaces that read little.
	PastHits   float32 `json:"h,omitempty"`
	PastMisses float32 `json:"m,omitempty"`

	Clients int64 `json:"n,omitempty"`
	Memory  int64 `json:"b,omitempty"`
	Keys    int64 `json:"k,omitempty"`
	// Uncounted is set unless a count of its keys has begun and ended since it became active.
	Uncounted bool `json:"u,omitempty"`

	Stampedes Stampedes `json:"s,omitzero"`
}

// Sized reports whether Memory and Keys say anything. They may lag, but a zero must have been counted.
func (f *Figures) Sized() bool { return f.Keys > 0 || !f.Uncounted }

// Unknown is the Memory of a Point at which the namespace was not Sized.
const Unknown = -1

// KnownMemory returns Memory, or Unknown.
func (f *Figures) KnownMemory() int64 {
	if !f.Sized() {
		return Unknown
	}
	return f.Memory
}

// Merge adds what another process saw of the same namespace.
func (f *Figures) Merge(other *Figures) {
	memory, keys, stampedes := max(f.Memory, other.Memory), max(f.Keys, other.Keys), max(f.Stampedes.Count, other.Stampedes.Count)
	f.Add(other)
	f.Memory, f.Keys, f.Stampedes.Count = memory, keys, stampedes // Each gateway has these whole.
}

// Add adds another namespace's figures.
func (f *Figures) Add(other *Figures) {
	f.Totals.Add(&other.Totals)
	f.Recent.Add(&other.Recent, 1)
	f.Rates.Add(&other.Rates, 1)
	f.Latency.Add(&other.Latency, 1)
	f.Pace, f.PastHits, f.PastMisses = f.Pace+other.Pace, f.PastHits+other.PastHits, f.PastMisses+other.PastMisses
	f.Clients, f.Memory, f.Keys = f.Clients+other.Clients, f.Memory+other.Memory, f.Keys+other.Keys
	f.Uncounted = f.Uncounted || other.Uncounted
	f.Stampedes.Add(&other.Stampedes)
}

// A Stampede is a burst of misses that has ended.
type Stampede struct {
	Began time.Time `json:"began"`
	// Seconds is how long the recovery took or, if there was none, how long it was waited for.
	Seconds   float64 `json:"recovery_seconds"`
	Recovered bool    `json:"recovered"`
	Misses    uint64  `json:"misses"`
}

// Stampedes are a namespace's bursts of misses.
type Stampedes struct {
	Count uint64 `json:"count"`
	// Ongoing is for how many seconds one has been under way, or 0.
	Ongoing float64   `json:"ongoing_seconds"`
	Last    *Stampede `json:"last"` // never modified
}

// Add keeps the later stampede or, of two that overlap, the longer.
func (s *Stampedes) Add(other *Stampedes) {
	s.Count, s.Ongoing = s.Count+other.Count, max(s.Ongoing, other.Ongoing)
	switch a, b := s.Last, other.Last; {
	case a == nil || b == nil:
		s.Last = cmp.Or(a, b)
	case b.Began.Sub(a.Began).Seconds() > a.Seconds:
		s.Last = b
	case a.Began.Sub(b.Began).Seconds() <= b.Seconds && b.Seconds > a.Seconds:
		s.Last = b
	}
}

// HistorySeconds is how far back a History goes.
const HistorySeconds = 300

// A Point is one second of a namespace.
type Point struct {
	Second  int64          `json:"s"` // Unix time
	Rates   counter.Counts `json:"r"`
	Latency Histogram      `json:"l,omitzero"`
	// Busy is the latencies of the Costly commands added up, in seconds.
	Busy   float32 `json:"u,omitempty"`
	Memory int64   `json:"b,omitempty"`
}

// A History has, in order, a Point for each second in which something happened.
type History []Point

// Merge returns h with what another process saw of the same namespace.
func (h History) Merge(other History) History {
	return h.combine(other, func(a, b *Point) {
		a.add(b, 1)
		a.Memory = cmp.Or(max(a.Memory, b.Memory), min(a.Memory, b.Memory)) // Unknown outweighs only 0.
	})
}

// Add returns h with a multiple of another namespace's history. It has no Memory,
// since an idle namespace has no Point to give its part.
func (h History) Add(other History, times float32) History {
	sum := h.combine(other, func(a, b *Point) { a.add(b, times) })
	for i := range sum {
		sum[i].Memory = 0
	}
	return sum
}

func (p *Point) add(other *Point, times float32) {
	p.Rates.Add(&other.Rates, times)
	p.Latency.Add(&other.Latency, times)
	p.Busy = max(p.Busy+other.Busy*times, 0)
}

// combine returns a copy of h, into which it has put each of the other's points.
func (h History) combine(other History, put func(into, p *Point)) History {
	sum := make(History, 0, max(len(h), len(other)))
	for i := range other {
		for len(h) > 0 && h[0].Second <= other[i].Second {
			sum, h = append(sum, h[0]), h[1:]
		}
		if len(sum) == 0 || sum[len(sum)-1].Second != other[i].Second {
			sum = append(sum, Point{Second: other[i].Second})
		}
		put(&sum[len(sum)-1], &other[i])
	}
	return append(sum, h...)
}

// At returns the point of a second, which is empty if nothing happened.
func (h History) At(second int64) Point {
	if i, found := slices.BinarySearchFunc(h, second, func(p Point, second int64) int { return cmp.Compare(p.Second, second) }); found {
		return h[i]
	}
	return Point{Second: second}
}

// A Frequent is a key, command or refusal that samples have often shown.
type Frequent struct {
	Name string  `json:"name"`
	Rate float64 `json:"per_second"`
}

// MostFrequent adds up the rates of equal names, and returns the n highest.
func MostFrequent(all []Frequent, n int) []Frequent {
	rates := map[string]float64{}
	for _, f := range all {
		rates[f.Name] += f.Rate
	}
	most := make([]Frequent, 0, len(rates))
	for name, rate := range rates {
		most = append(most, Frequent{name, rate})
	}
	slices.SortFunc(most, func(a, b Frequent) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Name, b.Name)) })
	return most[:min(len(most), n)]
}

// Text escapes the bytes of a name that are not text, or that would act on what shows it.
func Text(name string) string {
	var b strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(name[:size]), `"`))
		}
		name = name[size:]
	}
	return b.String()
}

// Duration spells seconds to two or three digits, as in 85 µs, 1.2 ms or 340 ms.
func Duration(seconds float64) string {
	unit, value := "s", seconds
	if seconds < 0.0009995 {
		unit, value = "µs", seconds*1e6
	} else if seconds < 0.9995 {
		unit, value = "ms", seconds*1e3
	}
	if value < 9.95 {
		return strconv.FormatFloat(value, 'f', 1, 64) + " " + unit
	}
	return strconv.FormatFloat(value, 'f', 0, 64) + " " + unit
}
