package sampling

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// LimitsOf returns the limits that bound an app as a whole, or one of its tenants.
func LimitsOf(app *admission.App, tenant string) admission.Limits {
	if tenant == "" {
		return app.Limits
	}
	return app.Of(tenant)
}

// each visits the apps in force, and their tenants.
func (w *Watcher) each(visit func(t *track, limits *admission.Limits)) {
	for name, config := range w.limits {
		a := w.apps[name]
		visit(&a.whole, &config.Limits)
		usual := config.Of(counter.Other)
		for _, t := range a.tracks[1:] {
			if _, own := config.Overrides[t.counters.Name.Tenant]; own {
				visit(t, new(config.Of(t.counters.Name.Tenant)))
			} else {
				visit(t, &usual)
			}
		}
	}
}

// A Search chooses namespaces.
type Search struct {
	Text  string `json:"text,omitempty"` // part of the login, in any letter case
	App   string `json:"app,omitempty"`  // only this app's tenants
	Sort  string `json:"sort"`
	After string `json:"after,omitempty"` // only logins that sort after this
	Limit int    `json:"limit"`
}

// Sorts lists the orders of a Search.
func Sorts() []string {
	return []string{"trouble", "ops", "memory", "hit_rate", "latency", "evictions", "refusals", "name"}
}

// Score is highest for the namespace that a sort puts first.
func Score(sort string, symptoms stats.Symptoms, f *stats.Figures, limits *admission.Limits) float64 {
	switch sort {
	case "trouble":
		return float64(symptoms.Severity(f, limits))*1e9 + float64(f.Rates[counter.Commands])
	case "ops":
		return float64(f.Pace)
	case "memory":
		return float64(f.Memory)
	case "hit_rate":
		if lookups := f.Recent.Lookups(); lookups > 0 {
			return 1 + float64(f.Recent[counter.Misses]/lookups)
		}
	case "latency":
		return f.Latency.Quantile(0.99)
	case "evictions":
		return float64(f.Rates.Evictions())
	case "refusals":
		return float64(f.Rates[counter.Refusals])
	}
	return 0
}

// A Match is a namespace that a Search has found.
type Match struct {
	Login string  `json:"n"`
	Score float64 `json:"s,omitempty"`
}

// Best returns the first n matches.
func Best(matches []Match, n int) []Match {
	slices.SortFunc(matches, Match.compare)
	return matches[:min(len(matches), n)]
}

func (m Match) compare(other Match) int {
	if m.Score != other.Score {
		return cmp.Compare(other.Score, m.Score)
	}
	return strings.Compare(m.Login, other.Login)
}

// Found is the result of a Search.
type Found struct {
	Best     []Match `json:"best"`
	Matched  int     `json:"matched"`
	Troubled int     `json:"troubled"` // tenants, and apps without any
}

// Find returns the namespaces that come first in a search.
func (w *Watcher) Find(s Search) (found Found) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text, worst := strings.ToLower(s.Text), Match{Score: math.Inf(-1)}
	var f stats.Figures
	w.each(func(t *track, limits *admission.Limits) {
		inApp := s.App == "" || (t.app.whole.login == s.App && t.counters != nil)
		if !inApp || t.login <= s.After || (text != "" && !strings.Contains(strings.ToLower(t.login), text)) {
			return
		}
		t.read(&f)
		found.Matched++
		if (t.counters != nil || len(t.app.tracks) == 1) && w.symptoms.Severity(&f, limits) > 0 {
			found.Troubled++
		}
		if m := (Match{t.login, Score(s.Sort, w.symptoms, &f, limits)}); m.compare(worst) < 0 {
			found.Best = append(found.Best, m)
			if len(found.Best) > 2*s.Limit {
				found.Best = Best(found.Best, max(s.Limit, 1))
				worst = found.Best[len(found.Best)-1]
			}
		}
	})
	found.Best = Best(found.Best, s.Limit)
	return found
}

// ParseLogin is keyspace.Parse, but also reads the login that meter.Other has in a list.
func ParseLogin(login string) (keyspace.Name, error) {
	base, other := strings.CutSuffix(login, "."+counter.Other)
	name, err := keyspace.Parse(base)
	if err == nil && other {
		name.Tenant = counter.Other
	}
	return name, err
}

func (w *Watcher) lookup(login string) *track {
	name, err := ParseLogin(login)
	a := w.apps[name.AppName()]
	switch {
	case err != nil || a == nil:
		return nil
	case name.Tenant == "":
		return &a.whole
	}
	return w.tracks[a.meters.Known(name.Tenant)]
}

// Figures returns those of each login that this process has seen.
func (w *Watcher) Figures(logins []string) map[string]*stats.Figures {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := make(map[string]*stats.Figures, len(logins))
	for _, login := range logins {
		if t := w.lookup(login); t != nil {
			all[login] = new(stats.Figures)
			t.read(all[login])
		}
	}
	return all
}

// Uncounted reports whether a login may have keys that this process has no figures
// for: its app has never been counted, or it is past meter.MaxTenants.
func (w *Watcher) Uncounted(login string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	name, _ := keyspace.Parse(login)
	a := w.apps[name.AppName()]
	if a == nil {
		return false
	}
	counted, accounts := a.meters.Counted()
	return (accounts && counted.IsZero()) || (a.known >= counter.MaxTenants && w.lookup(login) == nil)
}

// A Detail is a namespace's last few minutes.
type Detail struct {
	History stats.History `json:"history"`
	Since   int64         `json:"since"` // the second from which History is whole

	Keys     []stats.Frequent `json:"keys,omitempty"`
	Commands []stats.Frequent `json:"commands,omitempty"`
	Refusals []stats.Frequent `json:"refusals,omitempty"`
}

// Detail returns nil for a login that this process has not seen. A tenant that has
// no detail gets one, from now on.
func (w *Watcher) Detail(login string) *Detail {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.lookup(login)
	if t == nil {
		return nil
	}
	if t.detail == nil {
		w.settleClaims([]claim{{t, float32(math.Inf(1))}})
	}
	d := t.detail
	d.asked = w.second
	return &Detail{
		History: slices.Clone(d.history), Since: d.since,
		Keys: d.keys.frequent(d.seconds), Commands: d.commands.frequent(d.seconds), Refusals: d.refusals.frequent(d.seconds),
	}
}

// A Group is some logins, without some of their tenants.
type Group struct {
	With    []string `json:"with"`
	Without []string `json:"without,omitempty"`
}

// History returns that of a group. A tenant without a detail adds and takes nothing.
func (w *Watcher) History(g Group) (sum stats.History) {
	w.mu.Lock()
	defer w.mu.Unlock()
	add := func(logins []string, times float32) {
		for _, login := range logins {
			if t := w.lookup(login); t != nil && t.detail != nil {
				sum = sum.Add(t.detail.history, times)
			}
		}
	}
	add(g.With, 1)
	add(g.Without, -1)
	return sum
}

// Leaders returns the apps and tenants that have, for a few seconds of their
// history, carried most of a group's load. The score is how many.
func (w *Watcher) Leaders(g Group) (leaders []Match) {
	total := w.History(g)
	w.mu.Lock()
	defer w.mu.Unlock()
	consider := func(t *track) {
		seconds, rest := 0, total
		for i := range t.detail.history {
			p := &t.detail.history[i]
			for len(rest) > 1 && rest[0].Second < p.Second {
				rest = rest[1:]
			}
			if len(rest) > 0 && (2*p.Rates[counter.Commands] > rest[0].Rates[counter.Commands] || 2*p.Rates.Bytes() > rest[0].Rates.Bytes() || 2*p.Busy > rest[0].Busy) {
				seconds++
			}
		}
		if seconds >= 3 {
			leaders = append(leaders, Match{t.login, float64(seconds)})
		}
	}
	for _, login := range g.With {
		if t := w.lookup(login); t != nil && t.detail != nil {
			consider(t)
		}
	}
	for _, t := range w.detailed {
		if slices.Contains(g.With, t.app.whole.login) && !slices.Contains(g.Without, t.login) {
			consider(t)
		}
	}
	return leaders
}

// Lacks returns the commands that clients have sent in the last hour, and their backends lack.
func (w *Watcher) Lacks() (lacks []Lack) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.apps {
		for _, lack := range a.lacking {
			lacks = append(lacks, *lack)
		}
	}
	return lacks
}

// Second returns the second that is under way, up to which histories are whole.
func (w *Watcher) Second() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.second
}

// An Export is what the watcher adds to an app's counters, for Prometheus.
type Export struct {
	Latencies Latencies
	// Named has the recent latency and the stampedes of each of the counters that
	// were asked for, and Rest those of the app's others together.
	Named []Sampled
	Rest  Sampled
	// Troubled counts tenants by the reason of their trouble. An app without tenants counts as one.
	Troubled map[string]int
}

// Sampled is the part of a namespace's figures that its counters do not give.
type Sampled struct {
	Latency   stats.Histogram
	Stampedes stats.Stampedes
	Uncounted bool // as in figure.Figures
}

// Export returns the figures of an app.
func (w *Watcher) Export(name keyspace.Name, named []*counter.Set) Export {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.app(name)
	e := Export{Latencies: a.latency, Named: make([]Sampled, len(named)), Troubled: map[string]int{}}
	counted, _ := a.meters.Counted()
	lags := counted.Before(time.Now()) // So those that no sweep has seen yet are not counted.
	places := make(map[*counter.Set]*Sampled, len(named))
	for i, c := range named {
		places[c], e.Named[i].Uncounted = &e.Named[i], lags && w.tracks[c] == nil
	}
	e.Rest.Uncounted = lags && len(a.meters.After(a.known)) > 0
	config := w.limits[name]
	usual := config.Of(counter.Other)
	var f stats.Figures
	for _, t := range a.tracks {
		t.read(&f)
		place, limits := cmp.Or(places[t.counters], &e.Rest), &usual
		place.Latency.Add(&f.Latency, 1)
		place.Stampedes.Add(&f.Stampedes)
		place.Uncounted = place.Uncounted || counted.UnixMilli() < t.woke
		if _, own := config.Overrides[t.counters.Name.Tenant]; own || t == a.tracks[0] {
			limits = new(config.Of(t.counters.Name.Tenant))
		}
		for _, s := range w.symptoms {
			if s.Shows(&f, limits) {
				e.Troubled[s.Reason]++
			}
		}
	}
	return e
}
