// Package stat sums up the samples of a benchmark, so that a figure means the same
// in every report.
package stat

import (
	"math"
	"slices"
)

// Quantile gives the smallest sample that at least the share q of them do not exceed,
// or NaN if there are none.
func Quantile(samples []float64, q float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(q*float64(len(samples))))-1]
}

// Median gives the middle sample, or the mean of the middle two.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Ratios divides round by round, so that a slow spell of the machine cancels out.
func Ratios(over, under []float64) []float64 {
	all := make([]float64, len(over))
	for i := range all {
		all[i] = over[i] / under[i]
	}
	return all
}

// Verdict is a report's word for whether a target was met.
func Verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
