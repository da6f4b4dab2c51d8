package accounting

import (
	"testing"
	"time"
)

func TestARoundTripHidesNoWorkAndCostsLittle(t *testing.T) {
	const work = 200 * time.Microsecond
	for _, roundTrip := range []time.Duration{50 * time.Microsecond, 300 * time.Microsecond, 2 * time.Millisecond, 25 * time.Millisecond} {
		for _, made := range []int{1, 2} { // A page with no key of an app's needs no second exchange.
			if got := busyTime(work+time.Duration(made)*roundTrip, roundTrip, 2); got < work || got > work+2*time.Millisecond {
				t.Errorf("%d exchanges of %v around %v of work count as %v", made, roundTrip, work, got)
			}
		}
	}
}
