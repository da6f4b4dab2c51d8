package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A report is the text of INFO.
type report struct {
	text    strings.Builder
	wanted  []string
	backend map[string]string
	skip    bool
}

func (r *report) wants(names ...string) bool {
	return slices.ContainsFunc(r.wanted, func(wanted string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
	})
}

func (r *report) section(title string) {
	r.skip = len(r.wanted) > 0 && !r.wants(title, "default", "all", "everything")
	if !r.skip {
		if r.text.Len() > 0 {
			r.text.WriteString("\r\n")
		}
		r.text.WriteString("# " + title + "\r\n")
	}
}

// extraSection begins a section that is not among the default ones, if it is wanted.
func (r *report) extraSection(title string) bool {
	wanted := r.wants(title, "all", "everything")
	if wanted {
		r.section(title)
	}
	return wanted
}

func (r *report) field(name string, value any) {
	if !r.skip {
		fmt.Fprintf(&r.text, "%s:%v\r\n", name, value)
	}
}

// copy repeats those of the backend's fields that it has. They must say nothing
// of what any namespace holds or does.
func (r *report) copy(names ...string) {
	for _, name := range names {
		if value, ok := r.backend[name]; ok {
			r.field(name, value)
		}
	}
}

// human spells a size as INFO does.
func human(bytes int64) string {
	if bytes < 1<<10 {
		return strconv.FormatInt(bytes, 10) + "B"
	}
	unit := (bits.Len64(uint64(bytes)) - 1) / 10
	return fmt.Sprintf("%.2f%c", float64(bytes)/float64(int64(1)<<(10*unit)), "BKMGTPE"[unit])
}

func (r *report) size(name string, bytes int64) {
	r.field(name, bytes)
	r.field(name+"_human", human(bytes))
}

// ownCounters returns counters that show nothing of another namespace. Past counter.MaxTenants, tenants share theirs.
func (ns *namespace) ownCounters() *counter.Set {
	if ns.counters.Name.Tenant == counter.Other {
		return new(counter.Set)
	}
	return ns.counters
}

// infoText returns the wanted sections of INFO, given the lines of the section Keyspace.
func infoText(s *session, wanted []string, keys string) string {
	counters := s.ns.ownCounters()
	r := report{wanted: wanted, backend: s.serverInfo().Fields}
	totals := counter.NewTable().Whole(counters)

	r.section("Server")
	r.server(s)
	r.section("Clients")
	r.field("connected_clients", counters.Clients.Load())
	r.field("blocked_clients", counters.Blocked.Load())
	r.section("Memory")
	r.memory(s.ns.usage(), counters)
	r.section("Persistence")
	r.field("loading", cmp.Or(r.backend["loading"], "0"))
	r.copy("rdb_bgsave_in_progress", "rdb_last_save_time", "rdb_last_bgsave_status",
		"aof_enabled", "aof_rewrite_in_progress", "aof_rewrite_scheduled", "aof_last_bgrewrite_status", "aof_last_write_status")
	r.section("Stats")
	r.stats(counters, &totals)
	r.section("Replication")
	r.field("role", "master")
	r.field("connected_slaves", 0)
	r.field("master_repl_offset", 0)
	r.section("CPU")
	r.field("used_cpu_sys", "0.000000")
	r.field("used_cpu_user", fmt.Sprintf("%.6f", float64(totals[counter.BackendTime])/1e6))
	r.section("Modules")
	if r.extraSection("Commandstats") {
		r.commandStats(s, counters)
	}
	r.section("Errorstats")
	r.errorStats(counters)
	r.section("Cluster")
	r.field("cluster_enabled", 0)
	r.section("Keyspace")
	if !r.skip {
		r.text.WriteString(keys)
	}
	return r.text.String()
}

func (s *session) infoReply(wanted []string, keys string) []byte {
	return s.proto.AppendVerbatim(nil, infoText(s, wanted, keys))
}

func (r *report) server(s *session) {
	g := s.thread.gateway
	uptime := int64(time.Since(g.started) / time.Second)
	r.copy("redis_version", "server_name", "valkey_version")
	r.field("sublet_version", g.options.Version)
	if s.ns.locations.Home.Spread() {
		r.field("sublet_placement", "spread")
	}
	r.tenancy(s.ns)
	r.field("redis_mode", "standalone")
	if r.backend["server_mode"] != "" {
		r.field("server_mode", "standalone")
	}
	r.field("os", runtime.GOOS)
	r.copy("arch_bits")
	// Like the counters, it is this gateway's for this namespace, and a restart changes it.
	id := sha256.Sum256(fmt.Append(nil, g.started.UnixNano(), s.ns.name))
	r.field("run_id", hex.EncodeToString(id[:20]))
	r.field("tcp_port", s.client.localAddr[strings.LastIndexByte(s.client.localAddr, ':')+1:])
	r.field("server_time_usec", time.Now().UnixMicro())
	r.field("uptime_in_seconds", uptime)
	r.field("uptime_in_days", uptime/(24*60*60))
}

// memory leaves the backend's own overhead and fragmentation out, since they belong to no namespace.
func (r *report) memory(usage admission.Usage, counters *counter.Set) {
	r.size("used_memory", usage.Bytes)
	r.size("used_memory_rss", usage.Bytes)
	r.size("used_memory_peak", counters.PeakMemory(usage.Bytes))
	r.field("used_memory_dataset", usage.Bytes)
	r.size("maxmemory", usage.Limit)
	r.field("maxmemory_policy", usage.Eviction)
	r.field("mem_fragmentation_ratio", "1.00")
	r.field("sublet_keys", usage.Keys)
}

func (r *report) stats(counters *counter.Set, totals *counter.Totals) {
	r.field("total_connections_received", counters.Connections.Load())
	r.field("total_commands_processed", totals[counter.Commands])
	r.field("instantaneous_ops_per_sec", counters.Pace.Load())
	r.field("total_net_input_bytes", totals[counter.BytesIn])
	r.field("total_net_output_bytes", totals[counter.BytesOut])
	r.field("rejected_connections", totals[counter.TurnedAway])
	if expired := counters.Expired.Load(); expired > 0 { // Without a ledger nobody counts them, so 0 could be false.
		r.field("expired_keys", expired)
	}
	r.field("evicted_keys", totals[counter.EvictedByQuota]+totals[counter.EvictedByShare]+totals[counter.EvictedByRedis])
	r.field("keyspace_hits", totals[counter.Hits])
	r.field("keyspace_misses", totals[counter.Misses])
	r.field("total_error_replies", counters.Errors.Load())
	r.field("refused_commands", totals[counter.Refusals])
	r.field("shield_waits", totals[counter.ShieldWaits])
	r.field("shield_dropped_fills", totals[counter.DroppedFills])
	r.field("sublet_backend_microseconds", totals[counter.BackendTime])
	r.field("script_overruns", totals[counter.Overruns])
}

// tenancy tells a library how to name a tenant's keys under this login.
func (r *report) tenancy(ns *namespace) {
	if ns.name.Tenant != "" {
		r.field("sublet_tenant", ns.name.Tenant)
		return
	}
	if !ns.policy.Tenanted() {
		r.field("sublet_tenants", "none")
	}
	spelling := ns.policy.Spelling()
	r.field("sublet_tenant_key", spelling.Template())
	if reserved := spelling.Reserved(); len(reserved) > 0 {
		r.field("sublet_reserved_prefixes", strings.Join(reserved, " "))
	}
}
