package stats

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// A rig plays traffic to a detector on a clock of its own.
type rig struct {
	detector

	now     time.Duration
	random  *rand.Rand
	fills   map[time.Duration][]uint64
	endings []outcome
}

func newRig() *rig {
	return &rig{now: time.Hour, random: rand.New(rand.NewPCG(1, 2)), fills: map[time.Duration][]uint64{}}
}

// play sends some reads in each tick. Each miss is of a new key, and is filled after load, or for 0 never.
func (r *rig) play(span time.Duration, reads int, hitRate float64, load time.Duration) {
	note := func(e *outcome) {
		if e != nil {
			r.endings = append(r.endings, *e)
		}
	}
	for end := r.now + span; r.now < end; r.now += tick {
		misses := 0
		for range reads {
			if r.random.Float64() >= hitRate {
				misses++
			}
		}
		if reads == 0 && !r.busy() && r.fills[r.now] == nil {
			continue
		}
		note(r.look(r.now, float64(reads-misses), float64(misses)))
		for _, key := range r.fills[r.now] {
			r.filled(key, r.now)
		}
		r.answered(r.now, 200*time.Microsecond, float32(reads-misses))
		for range misses {
			key := r.random.Uint64()
			r.missed(key, r.now, 1)
			if load > 0 {
				r.fills[r.now+load] = append(r.fills[r.now+load], key)
			}
		}
		note(r.judge(r.now, r.now+tick))
	}
}

func TestRecoveryTimes(t *testing.T) {
	const second = time.Second
	warm := func(r *rig, hitRate float64) { r.play(30*second, 100, hitRate, tick) }
	for name, test := range map[string]struct {
		play func(*rig)
		want []float64 // seconds; negative for one that never recovered
	}{
		"a cold start":                   {func(r *rig) { r.play(2*second, 100, 0, tick); warm(r, 1) }, []float64{2}},
		"a flush":                        {func(r *rig) { warm(r, 1); r.play(3*second, 100, 0.3, tick); warm(r, 1) }, []float64{3}},
		"a usual hit rate of 80%":        {func(r *rig) { warm(r, 0.8); r.play(2*second, 100, 0.1, tick); warm(r, 0.8) }, []float64{2}},
		"hits are back before the fills": {func(r *rig) { warm(r, 1); r.play(tick, 100, 0, 4*second); warm(r, 1) }, []float64{4}},
		"p99 stays up after the hit rate is back": {func(r *rig) {
			warm(r, 1)
			r.play(second, 100, 0, tick)
			r.play(5*second, 1000, 0.97, tick)
			warm(r, 1)
		}, []float64{6}},
		"readers stop for one hot key": {func(r *rig) {
			warm(r, 1)
			r.play(tick, 1000, 0.97, second)
			r.play(second, 0, 0, 0)
			warm(r, 1)
		}, []float64{1}},
		"the fills go through another gateway": {func(r *rig) { warm(r, 1); r.play(tick, 100, 0, 0); r.play(2*second, 0, 0, 0); warm(r, 1) }, []float64{2.1}},
		"a pause after the fills":              {func(r *rig) { warm(r, 1); r.play(tick, 100, 0, second); r.play(5*second, 0, 0, 0); warm(r, 1) }, []float64{1}},
		"a namespace that reads little": {func(r *rig) {
			r.play(time.Minute, 1, 1, tick)
			r.play(4*second, 1, 0, tick)
			r.play(time.Minute, 1, 1, tick)
		}, []float64{4}},
		"two in a row": {func(r *rig) {
			warm(r, 1)
			r.play(second, 100, 0, tick)
			r.play(second, 100, 1, tick)
			r.play(2*second, 100, 0, tick)
			warm(r, 1)
		}, []float64{1, 2}},
		"no recovery":           {func(r *rig) { warm(r, 1); r.play(12*time.Minute, 20, 0.2, tick) }, []float64{-600}},
		"steady at 60%":         {func(r *rig) { r.play(20*time.Minute, 100, 0.6, tick) }, nil},
		"steady at 90%, slowly": {func(r *rig) { r.play(time.Hour, 3, 0.9, tick) }, nil},
		"it never hits":         {func(r *rig) { r.play(3*time.Minute, 20, 0, 0) }, nil},
		"the traffic ends":      {func(r *rig) { warm(r, 1); r.play(second, 100, 0, tick); r.play(5*time.Minute, 0, 0, 0) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			test.play(r)
			if len(r.endings) != len(test.want) || r.ongoing(r.now) != 0 {
				t.Fatalf("got %+v, and %v of another; want %v", r.endings, r.ongoing(r.now), test.want)
			}
			for i, e := range r.endings {
				if want := test.want[i]; math.Abs(e.took.Seconds()-math.Abs(want)) > 0.31 || e.recovered != (want > 0) {
					t.Errorf("got %+v, want %v s", e, want)
				}
			}
		})
	}
}

func TestAStampedeShowsWhileItLasts(t *testing.T) {
	r := newRig()
	r.play(10*time.Second, 100, 1, tick)
	r.play(3*time.Second, 100, 0.2, tick)
	if got := r.ongoing(r.now); got != 3*time.Second {
		t.Errorf("got %v", got)
	}
}
