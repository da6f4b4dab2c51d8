package client

import (
	"testing"
	"time"
)

func TestAThrottleRestsInProportion(t *testing.T) {
	const saved = 10 * time.Millisecond
	throttle, now := Throttle{Share: 0.2, Burst: time.Second, MaxSaved: saved}, time.Now()
	for _, step := range []struct {
		what              string
		idle, work, pause time.Duration
	}{
		{"the burst is free", 0, time.Second, -saved},
		{"a second's work takes up five", 0, time.Second, 4*time.Second - saved},
		{"work without a rest adds up", 0, time.Second, 8*time.Second - saved},
		{"an idle hour is not saved up", time.Hour, time.Second, 4*time.Second - saved},
	} {
		now = now.Add(step.idle + step.work)
		throttle.worked(step.work, now)
		if pause := throttle.paidAt.Sub(now); pause != step.pause {
			t.Errorf("%s: the pause is %s, want %s", step.what, pause, step.pause)
		}
	}
}
