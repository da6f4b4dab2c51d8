package stats

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// enoughToJudge is how many commands or lookups it takes to judge a share of them.
	enoughToJudge = 20
	// slowP99 and lateInvalidation are in seconds.
	slowP99          = 0.05
	lateInvalidation = 5
	// lately is the time that Snapshot.Recent covers.
	lately = " in the last minute"
)

// A Trouble is one way in which a namespace is being hurt.
type Trouble struct {
	Reason   string `json:"reason"`
	Critical bool   `json:"critical"`
	Text     string `json:"text"`
	Fix      string `json:"fix"`
	// Causes are the logins of the neighbours that do it, if any are known.
	Causes []string `json:"causes,omitempty"`
}

// A Symptom is one kind of Trouble.
type Symptom struct {
	Reason   string
	Critical bool
	Shows    func(f *Snapshot, l *settings.Limits) bool
	describe func(f *Snapshot, l *settings.Limits) string
	fix      string
}

// Symptoms are every kind, the worst first.
type Symptoms []Symptom

// Severity is 0 for a namespace that is well, and higher the worse it is.
func (all Symptoms) Severity(f *Snapshot, l *settings.Limits) (severity int) {
	for i := range all {
		if all[i].Shows(f, l) {
			severity += 1 << (len(all) - i)
		}
	}
	return severity
}

// Weight returns what a reason adds to the Score for trouble.
func (all Symptoms) Weight(reason string) float64 {
	i := slices.IndexFunc(all, func(s Symptom) bool { return s.Reason == reason })
	return float64(int(1)<<(len(all)-i)) * severityScore
}

// Diagnose returns a namespace's troubles, the worst first.
func (all Symptoms) Diagnose(f *Snapshot, l *settings.Limits) []Trouble {
	troubles := []Trouble{}
	for _, s := range all {
		if s.Shows(f, l) {
			troubles = append(troubles, Trouble{Reason: s.Reason, Critical: s.Critical, Text: s.describe(f, l), Fix: s.fixFor(f, l)})
		}
	}
	return troubles
}

// fixFor gives stale data the fix for its cause, and misses too where evictions explain them.
func (s *Symptom) fixFor(f *Snapshot, l *settings.Limits) string {
	if s.Reason == "stale" {
		return FixStale(&f.Stale)
	}
	if s.Reason != "hit_rate" {
		return s.fix
	}
	// Keys that were evicted a while ago go on missing, if nothing fills them.
	stillFull := f.Totals[counter.EvictedByQuota] > 0 && l.Memory > 0 && f.Memory >= l.Memory/4*3
	switch {
	case f.Recent[counter.EvictedByShare]+f.Recent[counter.EvictedByRedis] > f.Recent[counter.EvictedByQuota]:
		return "Its keys are evicted before they are read again, because its app or its backend is full. Give that more memory, or limit whoever fills it."
	case f.Recent[counter.EvictedByQuota] > 0 || stillFull:
		return "It has outgrown its memory limit, so keys are evicted before they are read again. Raise limits.memory, for one tenant under tenants.overrides, or store less."
	}
	return s.fix
}

// HitRate returns the share of recent lookups that hit, and whether there were
// enough to go by. With few, it goes further back.
func (f *Snapshot) HitRate() (rate float32, sure bool) {
	recent, past := f.Recent.Lookups(), f.PastHits+f.PastMisses
	switch {
	case recent >= enoughToJudge:
		return f.Recent[counter.Hits] / recent, true
	case past >= enoughToJudge && f.Recent[counter.Misses] > f.Recent[counter.Hits]:
		return f.PastHits / past, true
	}
	return 0, false
}

func hitsBelow(f *Snapshot, share float32) bool {
	rate, sure := f.HitRate()
	return sure && rate < share
}

func often(f *Snapshot, events, share float32) bool {
	return events >= 5 && events >= share*f.Recent[counter.Commands]
}

func percent(part, whole float32) string {
	return units.Percent(int64(min(part, whole)*1000), int64(whole*1000))
}

// AllSymptoms returns every kind of trouble.
func AllSymptoms() Symptoms {
	type (
		snapshot = *Snapshot
		limits   = *settings.Limits
	)
	return Symptoms{{
		"failed", true,
		func(f snapshot, _ limits) bool { return f.Recent[counter.Failures] > 0 },
		func(f snapshot, _ limits) string {
			return units.Count(f.Recent[counter.Failures], "command") + " failed" + lately
		},
		"Its backend did not answer, or refused for its own state. The namespace's failures have the errors, and the log has the cause.",
	}, {
		"oom", true,
		func(f snapshot, _ limits) bool { return f.Recent[counter.OutOfMemory] > 0 },
		func(f snapshot, _ limits) string {
			return units.Count(f.Recent[counter.OutOfMemory], "write") + " refused for memory" + lately
		},
		"Raise its memory limit or the backend's, delete keys, or let it evict.",
	}, {
		"unmet", true,
		func(f snapshot, _ limits) bool { return f.Unmet != "" },
		func(f snapshot, _ limits) string { return units.Escape(f.Unmet) },
		"Change the backend or the config, and confirm it with `sublet check --connect`.",
	}, {
		"stale", true,
		func(f snapshot, _ limits) bool { return f.Stale != stale.Finding{} },
		func(f snapshot, _ limits) string { return DescribeStale(&f.Stale) },
		"",
	}, {
		"overrun", true,
		func(f snapshot, _ limits) bool { return f.Recent[counter.Overruns] > 0 },
		func(f snapshot, _ limits) string {
			return units.Count(f.Recent[counter.Overruns], "script") + " blocked the backend" + lately
		},
		"Split the script's work into short calls.",
	}, {
		"connections", true,
		func(f snapshot, _ limits) bool { return f.Recent[counter.TurnedAway] > 0 },
		func(f snapshot, _ limits) string {
			return units.Count(f.Recent[counter.TurnedAway], "client") + " turned away" + lately
		},
		"Look for a leak of connections, or raise limits.connections or the backend's maxclients.",
	}, {
		"refused", true,
		func(f snapshot, _ limits) bool {
			return often(f, f.Recent[counter.Refusals]-f.Recent[counter.OutOfMemory], 0.05)
		},
		func(f snapshot, _ limits) string {
			return percent(f.Recent[counter.Refusals], f.Recent[counter.Commands]) + " of commands refused"
		},
		"Each refusal names the rule that it breaks: change the client or the rule.",
	}, {
		"stampede", false,
		func(f snapshot, _ limits) bool { return f.Stampedes.Ongoing > 0 },
		func(f snapshot, _ limits) string { return "in a stampede for " + units.Duration(f.Stampedes.Ongoing) },
		"Shield the hot keys, or read them through the library, so that each is loaded once.",
	}, {
		"hit_rate", false,
		func(f snapshot, _ limits) bool { return hitsBelow(f, 0.5) },
		func(f snapshot, _ limits) string {
			if rate, _ := f.HitRate(); rate > 0 {
				return "only " + percent(rate, 1) + " of reads hit"
			}
			return "none of its reads hit"
		},
		"Check that the keys it reads are the ones it fills, and that they live long enough.",
	}, {
		"evicted", false,
		// A cache that is at its own limit and still hits is working as meant.
		func(f snapshot, _ limits) bool {
			return f.Recent[counter.EvictedByShare]+f.Recent[counter.EvictedByRedis] > 0 || (f.Recent[counter.EvictedByQuota] > 0 && hitsBelow(f, 0.8))
		},
		func(f snapshot, _ limits) string {
			return units.Count(f.Recent.Evictions(), "key") + " evicted" + lately
		},
		"For quota, raise its memory limit. For fair share or Redis, the app or the backend is full.",
	}, {
		"memory", false,
		func(f snapshot, l limits) bool {
			return l.Memory > 0 && l.Eviction == settings.NoEviction && f.Memory >= l.Memory/10*9
		},
		func(f snapshot, l limits) string {
			return "at " + units.Percent(min(f.Memory, l.Memory), l.Memory) + " of its memory, and cannot evict"
		},
		"Raise its memory limit, or delete keys, before its writes are refused.",
	}, {
		"invalidation_lag", false,
		func(f snapshot, _ limits) bool {
			return f.Recent[counter.InvalidationLag] > lateInvalidation*1e6*f.Recent[counter.Invalidations] && f.Recent[counter.Invalidations] > 0
		},
		func(f snapshot, _ limits) string {
			return "invalidations " + units.Duration(float64(f.Recent[counter.InvalidationLag]/f.Recent[counter.Invalidations])/1e6) + " late"
		},
		"Look at the backlog of its sources, and run more workers.",
	}, {
		"slow", false,
		func(f snapshot, _ limits) bool {
			return f.Recent[counter.Commands] >= enoughToJudge && f.Latency.Quantile(0.99) > slowP99 && !f.slowByItself()
		},
		func(f snapshot, _ limits) string { return "p99 is " + units.Duration(f.Latency.Quantile(0.99)) },
		"No one neighbour is known to cause it. Look at the backend's load and SLOWLOG, at the network, and at its big keys.",
	}, {
		"throttled", false,
		func(f snapshot, _ limits) bool {
			return often(f, f.Recent[counter.Slowed]+f.Recent[counter.Delayed], 0.05)
		},
		func(f snapshot, _ limits) string {
			return percent(f.Recent[counter.Slowed]+f.Recent[counter.Delayed], f.Recent[counter.Commands]) + " of commands held back"
		},
		"Raise limits.ops or limits.memory, if this load is wanted.",
	}}
}
