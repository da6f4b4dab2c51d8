package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// docs/observability.md gives the test in these terms.
const (
	heavyShare   = 2.0 / 3
	lightLoad    = 1.0 / 3
	leastSeconds = 5
	leastOthers  = 3 // commands in a second, to have a latency
	leastFactor  = 2
	leastRise    = 250e-6
	// leastBusy is the part of a second for which costly commands must be under way.
	leastBusy = 0.2
)

// A load is one way in which a namespace can weigh on a backend.
type load struct {
	of     func(*stats.Point) float32 // what the namespace sends
	share  func(own, all *stats.Point) float32
	format func(rate float64) string
	whole  string
}

func loads() []load {
	plain := func(of func(*stats.Point) float32, format func(float64) string, whole string) load {
		return load{of, func(own, all *stats.Point) float32 { return of(own) / max(of(all), 1) }, format, whole}
	}
	return []load{
		plain(func(p *stats.Point) float32 { return p.Rates[counter.Commands] },
			func(rate float64) string { return units.Count(int64(rate), "command") }, "commands"),
		plain(func(p *stats.Point) float32 { return p.Rates.Bytes() },
			func(rate float64) string { return units.Bytes(int64(rate)) }, "bytes"),
		{
			func(p *stats.Point) float32 { return p.Rates[counter.Costly] },
			func(own, all *stats.Point) float32 { return own.Busy / max(all.Busy, leastBusy/heavyShare) },
			func(rate float64) string { return units.Count(int64(rate+0.5), "costly command") }, "time in scripts and other costly commands",
		},
	}
}

// A loadSecond is one in which the others had a latency.
type loadSecond struct {
	at               int64
	load, share, p90 float64
}

// adviseOnNoise compares the others' latency in the seconds when a namespace carried
// most of a backend's load with that in the seconds when it sent little. A load
// that is steady has only one kind of second, and one that is balanced has only the other.
func adviseOnNoise(login, backend string, own, all stats.History) (Advice, bool) {
	for _, l := range loads() {
		heavy, light := l.divide(own, all)
		if len(heavy) < leastSeconds || len(light) < leastSeconds {
			continue
		}
		p90 := func(s loadSecond) float64 { return s.p90 }
		during, otherwise := quantileOf(heavy, 0.5, p90), quantileOf(light, 0.5, p90)
		if during < leastFactor*otherwise || during < otherwise+leastRise || quantileOf(heavy, 0.25, p90) <= quantileOf(light, 0.75, p90) {
			continue
		}
		rate, share := func(s loadSecond) float64 { return s.load }, func(s loadSecond) float64 { return s.share }
		return Advice{
			Kind: kindNoisyNeighbour, Login: login, Backend: backend, Seen: time.Unix(heavy[len(heavy)-1].at, 0).UTC(),
			Summary: fmt.Sprintf("Its traffic makes the others on backend %s %.1f times as slow.", backend, during/otherwise),
			Evidence: []string{
				fmt.Sprintf("For %d seconds it had %.0f%% of the backend's %s, at %s a second. The others' p90 was %s.",
					len(heavy), 100*min(quantileOf(heavy, 0.5, share), 1), l.whole, l.format(quantileOf(heavy, 0.5, rate)), units.Duration(during)),
				fmt.Sprintf("For %d seconds it was at %s a second. The others' p90 was %s.",
					len(light), l.format(quantileOf(light, 0.5, rate)), units.Duration(otherwise)),
			},
			Fix: "Give it a limit on ops, or " + moveHint(login, "of its own") + ".",
		}, true
	}
	return Advice{}, false
}

func (l *load) divide(own, all stats.History) (heavy, light []loadSecond) {
	var rest []loadSecond
	for i := range all {
		mine, others := own.At(all[i].Second), all[i].Latency
		others.Add(&mine.Latency, -1)
		if others.Weight() < leastOthers {
			continue
		}
		s := loadSecond{all[i].Second, float64(l.of(&mine)), float64(l.share(&mine, &all[i])), others.Quantile(0.9)}
		if s.share >= heavyShare {
			heavy = append(heavy, s)
		}
		rest = append(rest, s)
	}
	if len(heavy) == 0 {
		return nil, nil
	}
	// It may lead a quiet backend even when it sends little.
	peak := quantileOf(heavy, 1-min(0.5, float64(leastSeconds)/float64(len(heavy))), func(s loadSecond) float64 { return s.load })
	heavy = slices.DeleteFunc(heavy, func(s loadSecond) bool { return s.load <= peak/2 })
	return heavy, slices.DeleteFunc(rest, func(s loadSecond) bool { return s.load > lightLoad*peak })
}

func quantileOf(seconds []loadSecond, q float64, of func(loadSecond) float64) float64 {
	values := make([]float64, len(seconds))
	for i, s := range seconds {
		values[i] = of(s)
	}
	slices.Sort(values)
	return values[int(q*float64(len(values)-1)+0.5)]
}
