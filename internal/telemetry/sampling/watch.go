// Package sampling turns one process's counters and samples into rates, latencies,
// histories, hot keys and stampedes. It does no I/O, and knows of no other process.
package sampling

import (
	"context"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	// tick is how often samples are taken in, and so how finely a recovery is timed.
	tick = 100 * time.Millisecond
	// maxLacking bounds the names of missing commands that are kept for an app.
	maxLacking = 32
)

// A Watcher follows the namespaces of one process. It is safe for concurrent use.
type Watcher struct {
	meters   *counter.Registry
	tap      *counter.Sampler
	table    counter.Table
	seed     maphash.Seed
	symptoms stats.Symptoms

	mu       sync.Mutex
	limits   map[keyspace.Name]admission.App
	apps     map[keyspace.Name]*app
	tracks   map[*counter.Set]*track
	detailed []*track
	stirred  []*track // whose detectors are looked at in each tick

	ticked, swept time.Duration // by the tap's clock
	second        int64         // that is under way
}

// An app is its tracks, and what is kept only for apps.
type app struct {
	whole   track
	meters  *counter.App
	tracks  []*track // its own keys' first
	known   int      // how many of the meter's tenants have tracks
	latency Latencies
	lacking map[string]*Lack
}

// Latencies are an app's since the process started, by figure.BucketOf.
type Latencies struct {
	Counts  [stats.Buckets]uint64
	Seconds float64
}

// A Lack is a command that clients have sent, and the backend does not have.
type Lack struct {
	Login   string    `json:"login"`
	Command string    `json:"command"`
	Calls   uint64    `json:"calls"`
	Last    time.Time `json:"last"`
}

// New starts the sampling of the commands that meters count.
func New(meters *counter.Registry) *Watcher {
	return &Watcher{
		meters: meters, tap: meters.OpenTap(), table: counter.NewTable(), seed: maphash.MakeSeed(), symptoms: stats.AllSymptoms(),
		apps: map[keyspace.Name]*app{}, tracks: map[*counter.Set]*track{}, second: time.Now().Unix(),
	}
}

// Configure names the apps that are in force. Any others are left out of lists.
func (w *Watcher) Configure(limits map[keyspace.Name]admission.App) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limits = limits
	for name := range limits {
		w.app(name)
	}
}

// Run keeps the figures up to date until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			w.tick(time.Now(), w.tap.Now())
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) tick(wall time.Time, now time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	samples := w.tap.Take()
	for i := range samples {
		w.stir(w.track(samples[i].Of))
	}
	for _, t := range w.stirred {
		hits, misses := t.counters.Hits.Load(), t.counters.Misses.Load()
		t.record(t.detector.look(w.ticked, float64(hits-t.hits), float64(misses-t.misses)), wall.Add(-now))
		t.hits, t.misses = hits, misses
	}
	for i := range samples {
		w.take(&samples[i], wall)
	}
	busy := w.stirred[:0]
	for _, t := range w.stirred {
		t.record(t.detector.judge(w.ticked, now), wall.Add(-now))
		t.stampedes.Ongoing = t.detector.ongoing(now).Seconds()
		if t.detector.awaited == nil && t.counters.AwaitsFill.Load() {
			t.counters.AwaitsFill.Store(false)
		}
		t.listed = t.detector.busy()
		if t.listed {
			busy = append(busy, t)
		}
	}
	w.stirred, w.ticked = busy, now
	if second := wall.Unix(); second != w.second {
		w.sweep(newStep(wall, max(now-w.swept, tick)))
		w.second, w.swept = second, now
	}
}

func (w *Watcher) app(name keyspace.Name) *app {
	a := w.apps[name]
	if a == nil {
		a = &app{meters: w.meters.App(name), lacking: map[string]*Lack{}}
		a.whole = track{login: name.String(), app: a, uncounted: true, detail: &detail{since: w.second}}
		w.apps[name] = a
		w.track(a.meters.Tenant(nil))
	}
	return a
}

func (w *Watcher) track(c *counter.Set) *track {
	if t := w.tracks[c]; t != nil {
		return t
	}
	a := w.app(c.Name.AppName())
	if w.tracks[c] == nil { // A new app comes with a track for its own keys.
		t := &track{login: c.Name.String(), counters: c, app: a, uncounted: true, woke: (w.second + 1) * 1000}
		w.tracks[c], a.tracks = t, append(a.tracks, t)
	}
	return w.tracks[c]
}

func (w *Watcher) stir(t *track) {
	if t.detector == nil {
		t.detector = new(detector)
	}
	if !t.listed {
		t.listed, w.stirred = true, append(w.stirred, t)
	}
}

// record notes a stampede's end, if there is one. The tap's clock started at epoch.
func (t *track) record(e *ending, epoch time.Time) {
	if e != nil {
		t.stampedes.Count++
		t.stampedes.Last = &stats.Stampede{
			Began: epoch.Add(e.began).UTC().Round(time.Millisecond), Seconds: e.took.Round(time.Millisecond).Seconds(),
			Recovered: e.recovered, Misses: uint64(e.misses),
		}
	}
}

func (w *Watcher) take(s *counter.Sample, wall time.Time) {
	t, weight := w.tracks[s.Of], float32(s.Weight)
	whole := &t.app.whole
	switch s.Kind {
	case counter.Sent, counter.Refused:
		w.giveDetail(t)
		if t.detail != nil {
			t.detail.note(s, "", w.seed)
		}
		whole.detail.note(s, s.Of.Name.Tenant, w.seed)
	case counter.Answered, counter.Missed:
		if s.Kind == counter.Missed {
			t.detector.missed(s.Key, s.At-s.Took, weight)
		} else {
			t.detector.answered(s.At, s.Took, weight)
		}
		bucket, isCostly := stats.BucketOf(s.Took), costly(s.Command)
		t.timed(s, bucket, isCostly)
		whole.timed(s, bucket, isCostly)
		t.app.latency.Counts[bucket] += uint64(s.Weight)
		t.app.latency.Seconds += s.Took.Seconds() * float64(weight)
	case counter.Filled:
		t.detector.filled(s.Key, s.At)
	case counter.Lacking:
		t.app.noteLack(s, wall)
	}
}

func (t *track) timed(s *counter.Sample, bucket int, costly bool) {
	w, weight := t.wake(), float32(s.Weight)
	w.halves[0].latency[bucket] += weight
	if costly {
		w.costly += weight
	}
	if d := t.detail; d != nil {
		d.point.Latency[bucket] += weight
		if costly {
			d.point.Busy += weight * float32(s.Took.Seconds())
		}
	}
}

// costly reports whether a command's work can be far more than its bytes suggest.
func costly(command string) bool {
	switch command {
	case "exec", "keys", "scan", "dbsize", "flushdb", "flushall", "lcs", "lpos", "lrem", "linsert", "lindex", "lset", "ltrim",
		"bitop", "bitcount", "bitpos", "pfcount", "pfmerge", "copy", "restore", "del", "xtrim", "vsim", "vadd":
		return true
	}
	for _, part := range []string{"eval", "fcall", "sort", "union", "inter", "diff", "range", "geosearch", "georadius"} {
		if strings.Contains(command, part) {
			return true
		}
	}
	return false
}

func (a *app) noteLack(s *counter.Sample, wall time.Time) {
	name := s.Command
	if name == "" {
		name = strings.ToLower(string(s.Text()))
		// Of the commands that no supported server has, only a module's are not slips.
		module, verb, _ := strings.Cut(name, ".")
		if verb == "" || strings.Trim(verb, "abcdefghijklmnopqrstuvwxyz_") != "" || !slices.Contains([]string{"json", "ft", "ts", "bf", "cf", "cms", "topk", "tdigest", "graph"}, module) {
			return
		}
	}
	if a.lacking[name] == nil {
		if len(a.lacking) == maxLacking {
			return
		}
		a.lacking[name] = &Lack{Login: a.whole.login, Command: stats.Text(name)}
	}
	a.lacking[name].Calls++
	a.lacking[name].Last = wall.UTC()
}

// sweep reads every namespace's counters.
func (w *Watcher) sweep(s step) {
	var claims []claim
	for _, a := range w.apps {
		for _, c := range a.meters.After(a.known) {
			w.track(c)
			a.known++
		}
		var sum counter.Totals
		whole := &a.whole
		whole.clients, whole.memory, whole.keys, whole.stampedes, whole.uncounted = 0, 0, 0, stats.Stampedes{}, false
		s.counted = math.MaxInt64 // A worker leaves it to the gateways.
		if counted, accounts := a.meters.Counted(); accounts {
			s.counted = counted.UnixMilli()
		}
		for _, t := range a.tracks {
			totals := w.table.Read(t.counters)
			t.clients, t.memory, t.keys = t.counters.Clients.Load(), t.counters.Memory.Load(), t.counters.Keys.Load()
			t.advance(&totals, &s)
			if t.window == nil && t.detector != nil {
				t.detector.expire(w.ticked)
			}
			whole.uncounted = whole.uncounted || t.uncounted
			sum.Add(&totals)
			whole.clients, whole.memory, whole.keys = whole.clients+t.clients, whole.memory+t.memory, whole.keys+t.keys
			whole.stampedes.Add(&t.stampedes)
			if t.window != nil && t.detail == nil && t != a.tracks[0] {
				claims = propose(claims, claim{t, w.worth(t)})
			}
		}
		whole.advance(&sum, &s)
		for name, lack := range a.lacking {
			if s.second-lack.Last.Unix() > int64(time.Hour.Seconds()) {
				delete(a.lacking, name)
			}
		}
	}
	w.settleClaims(claims)
}
