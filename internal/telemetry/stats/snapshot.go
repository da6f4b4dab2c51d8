package stats

import (
	"cmp"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
)

// A Snapshot is how one namespace stands.
type Snapshot struct {
	Totals counter.Totals `json:"t"`
	// Recent, Rates and Latency are of the last 30 to 60 seconds.
	Recent  counter.Counts `json:"c,omitzero"`
	Rates   counter.Counts `json:"r,omitzero"`
	Latency Histogram      `json:"l,omitzero"`
	// Lags are those of its events in that time. See LagP99.
	Lags Histogram `json:"i,omitzero"`
	// Pace is commands a second, over the last few seconds.
	Pace float32 `json:"p,omitempty"`
	// TimeShare is the part of one server's thread that its commands take. Unlike a rate, it is of at least
	// half a minute: one slow command of a namespace that has just woken is no heavy load.
	TimeShare float32 `json:"w,omitempty"`
	// PastHits and PastMisses fade over a quarter of an hour, for namespaces that read little.
	PastHits   float32 `json:"h,omitempty"`
	PastMisses float32 `json:"m,omitempty"`

	Clients int64 `json:"n,omitempty"`
	Memory  int64 `json:"b,omitempty"`
	Keys    int64 `json:"k,omitempty"`
	// Dedicated is the backend's connections that it holds. An Aggregator does not know them.
	Dedicated int64 `json:"d,omitempty"`
	// Grown is the change of Memory over the time of Recent, and FewerKeys how far Keys is below its
	// peak in that time. They are not sent or added.
	Grown, FewerKeys int64 `json:"-"`
	// Uncounted is set unless a count of its keys has begun and ended since it became active.
	Uncounted bool `json:"u,omitempty"`

	Stampedes Stampedes `json:"s,omitzero"`
	// Unmet says what the config asks for an app, and a backend does not give.
	Unmet string        `json:"unmet,omitempty"`
	Stale stale.Finding `json:"stale,omitzero"`
}

// SizeKnown reports whether Memory and Keys say anything. They may lag, but a zero must have been counted.
func (f *Snapshot) SizeKnown() bool { return f.Keys > 0 || !f.Uncounted }

// UnknownMemory is the Memory of a Point at which the namespace's size was not known.
const UnknownMemory = -1

// KnownMemory returns Memory, or UnknownMemory.
func (f *Snapshot) KnownMemory() int64 {
	if !f.SizeKnown() {
		return UnknownMemory
	}
	return f.Memory
}

// Merge adds what another process saw of the same namespace.
func (f *Snapshot) Merge(other *Snapshot) {
	memory, keys, stampedes := max(f.Memory, other.Memory), max(f.Keys, other.Keys), max(f.Stampedes.Count, other.Stampedes.Count)
	f.Add(other)
	f.Memory, f.Keys, f.Stampedes.Count = memory, keys, stampedes // Each gateway has these whole.
}

// Add adds another namespace's snapshot.
func (f *Snapshot) Add(other *Snapshot) {
	f.Totals.Add(&other.Totals)
	f.Recent.Add(&other.Recent, 1)
	f.Rates.Add(&other.Rates, 1)
	f.Latency.Add(&other.Latency, 1)
	f.Lags.Add(&other.Lags, 1)
	f.Stale = f.Stale.Merge(other.Stale)
	f.Pace += other.Pace
	f.TimeShare += other.TimeShare
	f.PastHits += other.PastHits
	f.PastMisses += other.PastMisses
	f.Clients += other.Clients
	f.Dedicated += other.Dedicated
	f.Memory += other.Memory
	f.Keys += other.Keys
	f.Uncounted = f.Uncounted || other.Uncounted
	f.Stampedes.Add(&other.Stampedes)
	f.Unmet = max(f.Unmet, other.Unmet)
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
	s.Count += other.Count
	s.Ongoing = max(s.Ongoing, other.Ongoing)
	switch a, b := s.Last, other.Last; {
	case a == nil || b == nil:
		s.Last = cmp.Or(a, b)
	case b.Began.Sub(a.Began).Seconds() > a.Seconds:
		s.Last = b
	case a.Began.Sub(b.Began).Seconds() <= b.Seconds && b.Seconds > a.Seconds:
		s.Last = b
	}
}
