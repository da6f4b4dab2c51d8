// Package jobs times work that grows with the number of keys: the commands of `sublet`, a worker's backlog
// and the cache library. Each job runs at two sizes, beside the barest way to do its like on Redis directly.
package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/invalidation"
	"github.com/sublet/sublet/internal/telemetry/units"
	"github.com/sublet/sublet/test/harness/binarytest"
)

// growth is how many times the small size goes into the large one.
const growth = 10

// A job is one row. Each round gives it a new site, which holds its dataset.
type job struct {
	// name is what -job-names takes, and variant tells its rows apart.
	name, variant string
	data          dataset
	// fewer, if set, divides the number of keys.
	fewer     int
	reference reference
	// run times one call of the site's timed, and fails unless the job was done.
	run func(*site)
}

func table(cacheUser func() string) []job {
	return append([]job{
		{name: "move", data: shop, reference: scanPass(), run: move},
		{name: "adopt", data: shop, reference: scanPass(), run: adopt},
		{name: "backup", data: shop, reference: scanPass(), run: backup},
		{name: "restore", data: shop, reference: scanPass(), run: restore},
		{name: "purge", data: shop, reference: scanPass(), run: purge},
		{name: "keys", data: shop, reference: scanPass(), run: listKeys},
		{name: "usage", data: shop, fewer: 5, reference: scanPass(), run: usage}, // It rests for nine tenths of the time.
		{name: "doctor", data: threeApps, reference: scanPass(), run: doctor},
		{name: "doctor", variant: "a prefix for each key", data: prefixForEach, reference: scanPass(), run: doctor},
		{name: "index", data: shop, reference: bareKeys(), run: firstListing},
		{name: "drain", data: invalidation.SetKey, reference: pipelinedDeletes(), run: drain},
	}, libraryJobs(cacheUser)...)
}

// Names returns what -job-names takes.
func Names() (names []string) {
	for _, j := range table(nil) {
		names = append(names, j.name)
	}
	return slices.Compact(names)
}

// A result is what one round of a job took.
type result struct {
	keys            int
	reference, took time.Duration
	serverSeconds   float64 // of the CPU of the Redis that has the dataset
	ownMiB          float64 // at the peak, of the job's process
	gatewayMiB      float64
	note            string
}

func (r result) ratio() float64 { return r.took.Seconds() / r.reference.Seconds() }

// Measure shows, for each job and size, the round with the median ratio.
func Measure(r *rig.Rig) {
	var program string
	cacheUser := func() string {
		if program == "" {
			program = binarytest.BuildDir(r, "bench/jobs/cacheuser")
		}
		return program
	}
	r.Table.Heading("Job\tKeys\tTime\tReference\tIts time\tRatio\tRedis's CPU\tPeak MiB\tGateway's\tGrowth of time")
	var notes []string
	for _, j := range table(cacheUser) {
		if !slices.Contains(r.JobNames, j.name) {
			continue
		}
		keys := r.Keys / cmp.Or(j.fewer, 1)
		small := j.measure(r, max(keys/growth, 1))
		large := j.measure(r, max(keys, growth))
		j.report(r, small, "")
		j.report(r, large, fmt.Sprintf("%.1f", large.took.Seconds()/small.took.Seconds()))
		if large.note != "" {
			notes = append(notes, j.title()+": "+large.note)
		}
	}
	for _, note := range notes {
		r.Table.Heading("%s", note)
	}
}

func (j job) title() string {
	if j.variant == "" {
		return j.name
	}
	return j.name + ", " + j.variant
}

func (j job) measure(r *rig.Rig, keys int) result {
	rounds := make([]result, r.Rounds)
	for i := range rounds {
		r.Run(j.title(), func(r *rig.Rig) {
			s := newSite(r, j.data, keys)
			s.result.reference = j.reference.measure(s)
			j.run(s)
			rounds[i] = s.result
		})
		fmt.Fprintf(r.Progress, "%s, %d keys: %.2f s, ratio %.2f\n", j.title(), keys, rounds[i].took.Seconds(), rounds[i].ratio())
	}
	slices.SortFunc(rounds, func(a, b result) int { return cmp.Compare(a.ratio(), b.ratio()) })
	return rounds[len(rounds)/2]
}

func (j job) report(r *rig.Rig, m result, grown string) {
	r.Table.Row("%s\t%s\t%.3f s\t%s\t%.3f s\t%.2f\t%.0f%%\t%s\t%s\t%s", j.title(), units.Number(m.keys), m.took.Seconds(),
		j.reference.name, m.reference.Seconds(), m.ratio(), 100*m.serverSeconds/m.took.Seconds(), formatPeak(m.ownMiB), formatPeak(m.gatewayMiB), grown)
}

func formatPeak(mebibytes float64) string {
	if mebibytes == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f", mebibytes)
}
