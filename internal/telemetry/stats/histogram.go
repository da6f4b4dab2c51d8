package stats

import (
	"encoding/json"
	"errors"
	"math"
	"time"
)

const (
	// Buckets is the size of a Histogram. Every second bound doubles, from 25 µs to 18 s.
	Buckets    = 40
	firstBound = 25e-6
)

// A Histogram holds the weights of latencies.
type Histogram [Buckets]float32

// Bound returns the upper bound of a bucket, in seconds.
func Bound(bucket int) float64 { return firstBound * math.Exp2(float64(bucket)/2) }

// BucketOf returns where a latency belongs. The last bucket takes all that are longer.
func BucketOf(d time.Duration) int {
	return min(int(math.Ceil(2*math.Log2(max(d.Seconds()/firstBound, 1)))), Buckets-1)
}

// Add adds a multiple of other. No bucket goes below zero.
func (h *Histogram) Add(other *Histogram, times float32) {
	for i, n := range other {
		h[i] = max(h[i]+n*times, 0)
	}
}

// Weight returns how many commands the histogram stands for.
func (h *Histogram) Weight() (sum float64) {
	for _, n := range h {
		sum += float64(n)
	}
	return sum
}

// Quantile returns seconds, or 0 if the histogram is empty.
func (h *Histogram) Quantile(q float64) float64 {
	rank := q * h.Weight()
	for i, n := range h {
		if n > 0 && rank <= float64(n) {
			return Bound(i-1) * math.Exp2(rank/float64(n)/2)
		}
		rank -= float64(n)
	}
	return 0
}

// MarshalJSON gives the first bucket that is in use, and the weights from there to the last.
func (h Histogram) MarshalJSON() ([]byte, error) {
	first, end := 0, Buckets
	for first < end && h[end-1] == 0 {
		end--
	}
	for first < end && h[first] == 0 {
		first++
	}
	return json.Marshal(append([]float32{float32(first)}, h[first:end]...))
}

// UnmarshalJSON reads what MarshalJSON gives.
func (h *Histogram) UnmarshalJSON(text []byte) error {
	var values []float32
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	if len(values) == 0 || values[0] < 0 || values[0] > Buckets {
		return errors.New("a histogram must start with the number of a bucket")
	}
	copy(h[int(values[0]):], values[1:])
	return nil
}
