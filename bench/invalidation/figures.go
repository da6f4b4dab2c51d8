package main

import (
	"math"
	"slices"
)

// quantile gives the smallest sample that at least the share q of them do not exceed.
func quantile(samples []float64, q float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(q*float64(len(samples))))-1]
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// ratios divides round by round, so that a slow spell of the machine cancels out.
func ratios(over, under []float64) []float64 {
	all := make([]float64, len(over))
	for i := range all {
		all[i] = over[i] / under[i]
	}
	return all
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
