package retry_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sublet/sublet/internal/retry"
)

func TestALoopBacksOffUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 16*time.Second)
		defer cancel()
		backoff, began := retry.Backoff{First: time.Second, Max: 5 * time.Second}, time.Now()
		var seconds []int
		retry.Loop(ctx, func() time.Duration {
			seconds = append(seconds, int(time.Since(began).Seconds()))
			if len(seconds) == 5 {
				backoff.Reset()
			}
			return backoff.Next()
		})
		if want := []int{0, 1, 3, 7, 12, 13, 15}; !slices.Equal(seconds, want) || time.Since(began) != 16*time.Second {
			t.Errorf("tried at %v, want %v, and ended after %s", seconds, want, time.Since(began))
		}
	})
}

func TestASleepCanBeCutShort(t *testing.T) {
	wake := make(chan struct{})
	close(wake)
	if !retry.SleepOrWake(t.Context(), time.Hour, wake) {
		t.Error("a wake-up was taken for the end of the context")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if retry.Sleep(ctx, time.Hour) {
		t.Error("the end of the context was not reported")
	}
}
