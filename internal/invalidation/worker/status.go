package worker

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// StuckAfter is the age, in seconds, of an event that shows its source to be held up.
const StuckAfter = 30

// A Status is how one source stands. The backlog is that of all workers; the
// counts are this worker's, since it started.
type Status struct {
	App    string `json:"app"`
	Source string `json:"source"` // its kind, with a number from the second of a kind on

	Backlog int64   `json:"backlog"`
	Oldest  float64 `json:"oldest_seconds"`
	// Error is set while the source, or Redis, fails.
	Error string `json:"error,omitempty"`

	Applied uint64 `json:"applied"`
	Ignored uint64 `json:"ignored"` // no rule takes their type
	Dead    uint64 `json:"dead"`
	Dropped uint64 `json:"dropped"` // dead letters that made way for newer ones
	// Lag is of the applied events.
	Lag    Lags    `json:"lags"`
	LagSum float64 `json:"lag_sum_seconds"`
}

// A sourceStatus keeps a Status up to date.
type sourceStatus struct {
	app   keyspace.Name
	label string

	mu              sync.Mutex
	status          Status
	oldest          time.Time // when the oldest waiting event was published, if one waits
	unmeasuredSince time.Time // since when the backlog could not be measured
	backlogErr      error
	failure         error
	failedAt        time.Time
}

// Status reports on every source, in order.
func (w *Worker) Status() []Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := make([]Status, len(w.statuses))
	for i, r := range w.statuses {
		all[i] = r.read()
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Source, b.Source)) })
	return all
}

func (r *sourceStatus) read() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.status
	s.App, s.Source = r.app.String(), r.label
	// While the broker cannot be asked, an event may have waited for all that time.
	if since := cmp.Or(r.oldest, r.unmeasuredSince); !since.IsZero() {
		s.Oldest = time.Since(since).Seconds()
	}
	if r.failure != nil && time.Since(r.failedAt) < 2*lastBackoff {
		s.Error = r.failure.Error()
	} else if r.backlogErr != nil {
		s.Error = r.backlogErr.Error()
	}
	return s
}

func (r *sourceStatus) measure(backlog source.Backlog, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlogErr = err
	if err != nil {
		r.unmeasuredSince = cmp.Or(r.unmeasuredSince, time.Now())
		return
	}
	r.status.Backlog, r.oldest, r.unmeasuredSince = backlog.Events, (time.Time{}), (time.Time{})
	if backlog.Events > 0 {
		r.oldest = time.Now().Add(-backlog.Oldest)
	}
}

func (r *sourceStatus) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure, r.failedAt = err, time.Now()
}

func (r *sourceStatus) count(events []source.Event, outcomes []outcome, done time.Time, dropped int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.status
	r.failure = nil
	s.Dropped += uint64(dropped)
	for i, o := range outcomes {
		switch {
		case o.flaw != "":
			s.Dead++
		case !o.matched:
			s.Ignored++
		case !o.waits:
			s.noteApplied(lagOf(&events[i], done))
		}
	}
}

// countLate counts an event that has been on the waiting list.
func (r *sourceStatus) countLate(lag time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.noteApplied(max(lag, 0))
}

func (s *Status) noteApplied(lag time.Duration) {
	s.Applied++
	s.LagSum += lag.Seconds()
	s.Lag.note(lag.Seconds())
}
