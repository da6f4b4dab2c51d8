// Package counter counts what each namespace does, and has the one table of those
// counters. It does no I/O, and knows nothing of who counts or who reads.
//
// To add a counter, give it a field in Set, an ID and a row in NewTable, all in this
// file. Its rates, its sums over gateways, its JSON and its metric follow from the row.
package counter

import (
	"sync/atomic"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// A Set is one namespace's totals since the gateway started, or last forgot it.
type Set struct {
	Name keyspace.Name

	app             *App
	holds           atomic.Int32
	used, forgotten atomic.Bool

	// Thinning is how often the chance that a command is sampled has been halved, and
	// AwaitsFill is set by a sampled miss. The Sampler's reader lowers both. Every command
	// reads them, so they lie next to what it counts.
	Thinning   atomic.Uint32
	AwaitsFill atomic.Bool

	Commands    atomic.Uint64
	BytesIn     atomic.Uint64
	BytesOut    atomic.Uint64
	Hits        atomic.Uint64
	Misses      atomic.Uint64
	Refusals    atomic.Uint64
	Failures    atomic.Uint64 // commands that the backend did not answer, or refused for its own state
	Overruns    atomic.Uint64 // scripts that blocked the backend
	Connections atomic.Uint64 // only for INFO, so it has no row

	// Keys evicted for its own limit, for a fair share, and by the backend itself.
	EvictedByQuota, EvictedByShare, EvictedByRedis atomic.Uint64
	// Commands that waited for the limit on ops, and writes that waited for memory or were refused it.
	Slowed, Delayed, OutOfMemory atomic.Uint64
	ShieldWaits                  atomic.Uint64 // reads that waited for another client's load
	DroppedFills                 atomic.Uint64 // keys that the shield left absent, as their value may have been stale
	TurnedAway                   atomic.Uint64 // clients past the limit on connections, or the share of a backend's

	// BackendTime is how long its commands have kept a backend's thread busy, in microseconds.
	BackendTime atomic.Uint64

	// Events that were applied to it, and their lags added up, in microseconds.
	Invalidations, InvalidationLag atomic.Uint64
	// Keys that those events named, by whether they were there.
	KeysDeleted, KeysAbsent atomic.Uint64
	rules                   atomic.Pointer[ruleCounts]

	// How things stand now.
	Clients, Memory, Keys atomic.Int64

	info
}

// An ID is a counter's index in Totals, Counts and Values.
type ID int

// Gateways exchange counters by index, so add only at the end.
const (
	Commands ID = iota
	BytesIn
	BytesOut
	Hits
	Misses
	Refusals
	Overruns
	EvictedByQuota
	EvictedByShare
	EvictedByRedis
	Slowed
	Delayed
	OutOfMemory
	TurnedAway
	ShieldWaits
	Invalidations
	InvalidationLag
	unused // gateways of the first release send an estimate here
	Failures
	DroppedFills
	BackendTime
	KeysDeleted
	KeysAbsent
	numIDs
)

// A Row says where a counter is kept, and how it is shown.
type Row struct {
	ID    ID
	field func(*Set) *atomic.Uint64
	// json is its name in the API, as "name" or "object.name". Without one, it is left out.
	json       string
	Metric     Metric
	LabelValue string // for Metric.Label
}

// A Metric is a Prometheus counter. Several rows share one if it has a Label.
type Metric struct {
	Name, Help, Label string
	Divisor           float64 // from the counter's unit to the metric's, if they differ
}

// A Table has a Row for each counter, in the order of the API's JSON.
type Table []Row

// NewTable returns the table of counters.
func NewTable() Table {
	type n = *atomic.Uint64
	traffic := Metric{Name: "traffic_bytes_total", Help: "Bytes from and to clients.", Label: "direction"}
	lookups := Metric{Name: "lookups_total", Help: "Keys read.", Label: "result"}
	evicted := Metric{Name: "evicted_keys_total", Help: "Keys evicted. Only the gateway that leads counts them.", Label: "cause"}
	throttled := Metric{Name: "throttled_total", Help: "Times that a limit held a client back.", Label: "reason"}
	invalidated := Metric{Name: "invalidated_keys_total", Help: "Keys that events named, by whether they were there.", Label: "result"}
	return Table{
		{Commands, func(s *Set) n { return &s.Commands }, "commands", Metric{Name: "commands_total", Help: "Commands received."}, ""},
		{BytesIn, func(s *Set) n { return &s.BytesIn }, "bytes_in", traffic, "in"},
		{BytesOut, func(s *Set) n { return &s.BytesOut }, "bytes_out", traffic, "out"},
		{Hits, func(s *Set) n { return &s.Hits }, "hits", lookups, "hit"},
		{Misses, func(s *Set) n { return &s.Misses }, "misses", lookups, "miss"},
		{Refusals, func(s *Set) n { return &s.Refusals }, "refusals",
			Metric{Name: "refused_commands_total", Help: "Commands that the gateway refused."}, ""},
		{Failures, func(s *Set) n { return &s.Failures }, "failures",
			Metric{Name: "failed_commands_total", Help: "Commands that the backend did not answer, or refused for its own state."}, ""},
		{Invalidations, func(s *Set) n { return &s.Invalidations }, "invalidations",
			Metric{Name: "invalidations_total", Help: "Events that were applied to the namespace."}, ""},
		{InvalidationLag, func(s *Set) n { return &s.InvalidationLag }, "",
			Metric{Name: "invalidation_delay_seconds_total", Help: "The lags of the events that were applied to the namespace, added up.", Divisor: 1e6}, ""},
		{ShieldWaits, func(s *Set) n { return &s.ShieldWaits }, "shield_waits",
			Metric{Name: "shield_waits_total", Help: "Reads that waited for another client's load."}, ""},
		{DroppedFills, func(s *Set) n { return &s.DroppedFills }, "shield_dropped_fills",
			Metric{Name: "shield_dropped_fills_total", Help: "Fills that were not stored, since a delete may have outdated them."}, ""},
		{BackendTime, func(s *Set) n { return &s.BackendTime }, "backend_microseconds",
			Metric{Name: "backend_seconds_total", Help: "Time of the backend's thread that the namespace's commands took.", Divisor: 1e6}, ""},
		{Overruns, func(s *Set) n { return &s.Overruns }, "script_overruns",
			Metric{Name: "script_overruns_total", Help: "Scripts that blocked the backend."}, ""},
		{EvictedByQuota, func(s *Set) n { return &s.EvictedByQuota }, "evicted.quota", evicted, "quota"},
		{EvictedByShare, func(s *Set) n { return &s.EvictedByShare }, "evicted.fair_share", evicted, "fair_share"},
		{EvictedByRedis, func(s *Set) n { return &s.EvictedByRedis }, "evicted.redis", evicted, "redis"},
		{Slowed, func(s *Set) n { return &s.Slowed }, "throttled.ops", throttled, "ops"},
		{Delayed, func(s *Set) n { return &s.Delayed }, "throttled.memory", throttled, "memory"},
		{OutOfMemory, func(s *Set) n { return &s.OutOfMemory }, "throttled.oom", throttled, "oom"},
		{TurnedAway, func(s *Set) n { return &s.TurnedAway }, "throttled.connections", throttled, "connections"},
		{KeysDeleted, func(s *Set) n { return &s.KeysDeleted }, "invalidated_keys.deleted", invalidated, "deleted"},
		{KeysAbsent, func(s *Set) n { return &s.KeysAbsent }, "invalidated_keys.absent", invalidated, "absent"},
	}
}
