package admission

import (
	"slices"
	"testing"
	"time"
)

// runAtPace sends commands as fast as a pace allows for a while, and returns how many ran.
func runAtPace(p *pace, start time.Time, length time.Duration) (commands int) {
	for now := start; now.Sub(start) < length; commands++ {
		now = now.Add(p.take(now))
	}
	return commands
}

func TestAFloodGetsItsRateAndOneBurst(t *testing.T) {
	for _, c := range []struct {
		limit int
		share float64
		want  int // in ten seconds, with a tenth of a second more
	}{{10, 10, 101}, {100, 100, 1010}, {1000, 1000, 10_100}, {1000, 250, 2525}, {100_000, 100_000, 1_010_000}} {
		var p pace
		p.setLimit(c.limit)
		p.setShare(c.share)
		if got := runAtPace(&p, time.Unix(1000, 0), 10*time.Second); got != c.want {
			t.Errorf("at %v of %d a second, %d commands ran in ten; want %d", c.share, c.limit, got, c.want)
		}
	}
}

func TestIdleTimeEarnsNoMoreThanABurst(t *testing.T) {
	const ms = time.Millisecond
	var p pace
	p.setLimit(25)
	for _, now := range []time.Time{time.Unix(1000, 0), time.Unix(5000, 0)} {
		got := []time.Duration{p.take(now), p.take(now), p.take(now), p.take(now)}
		if want := []time.Duration{0, 0, 20 * ms, 60 * ms}; !slices.Equal(got, want) {
			t.Errorf("four commands at once wait %v, want %v", got, want)
		}
	}
}

func TestAClientAtItsRateNeverWaits(t *testing.T) {
	var p pace
	p.setLimit(100)
	for n := range 1000 {
		if delay := p.take(time.Unix(1000, 0).Add(time.Duration(n) * 10 * time.Millisecond)); delay != 0 {
			t.Fatalf("command %d waits %v", n, delay)
		}
	}
}

func TestOnlyANewLimitForgivesADebt(t *testing.T) {
	var p pace
	now := time.Unix(1000, 0)
	for i, step := range []struct {
		limit int
		want  time.Duration
	}{{1, 900 * time.Millisecond}, {1, 1900 * time.Millisecond}, {2, 400 * time.Millisecond}, {0, 0}} {
		p.setLimit(step.limit)
		if got := p.take(now); got != step.want {
			t.Errorf("command %d waits %v, want %v", i, got, step.want)
		}
	}
}
