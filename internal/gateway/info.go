package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A report is the text of INFO.
type report struct {
	text    strings.Builder
	wanted  []string
	backend map[string]string
	skip    bool
}

func (r *report) section(title string) {
	r.skip = len(r.wanted) > 0 && !slices.ContainsFunc(r.wanted, func(name string) bool {
		return strings.EqualFold(name, title) || slices.Contains([]string{"default", "all", "everything"}, strings.ToLower(name))
	})
	if !r.skip {
		if r.text.Len() > 0 {
			r.text.WriteString("\r\n")
		}
		r.text.WriteString("# " + title + "\r\n")
	}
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

// usage returns the login's memory, with the backend's limit and policy where it has none.
func (s *session) usage() admission.Usage {
	ns, backend := s.ns, s.facts().Fields
	usage := ns.home.book(ns.home.slot).Account(ns.name).Usage()
	if ns.direct == nil {
		usage.Bytes, usage.Keys = 0, 0
		for _, to := range ns.reach(true) {
			part := to.at.bookOf(to.pool).Account(ns.name).Usage()
			usage.Bytes, usage.Keys = usage.Bytes+part.Bytes, usage.Keys+part.Keys
		}
	}
	if usage.Limit == 0 {
		usage.Limit, _ = strconv.ParseInt(backend["maxmemory"], 10, 64)
	}
	usage.Eviction = cmp.Or(usage.Eviction, settings.Eviction(backend["maxmemory_policy"]), settings.NoEviction)
	return usage
}

// human spells a size as INFO does.
func human(bytes int64) string {
	if bytes < 1<<10 {
		return strconv.FormatInt(bytes, 10) + "B"
	}
	unit := (bits.Len64(uint64(bytes)) - 1) / 10
	return fmt.Sprintf("%.2f%c", float64(bytes)/float64(int64(1)<<(10*unit)), "BKMGTPE"[unit])
}

// info answers from what the gateway already knows, so it costs the backend nothing.
func (s *session) info(out []byte, args [][]byte) []byte {
	g, counters := s.w.g, s.ns.counters
	if counters.Name.Tenant == counter.Other { // Shared with other tenants.
		counters = new(counter.Set)
	}
	r := report{wanted: texts(args[1:]), backend: s.facts().Fields}
	uptime := int64(time.Since(g.started) / time.Second)

	r.section("Server")
	r.copy("redis_version", "server_name", "valkey_version")
	r.field("sublet_version", g.options.Version)
	if s.ns.home.spread() {
		r.field("sublet_placement", "spread")
	}
	r.field("redis_mode", "standalone")
	if r.backend["server_mode"] != "" {
		r.field("server_mode", "standalone")
	}
	r.copy("arch_bits")
	r.field("tcp_port", s.localAddr[strings.LastIndexByte(s.localAddr, ':')+1:])
	r.field("uptime_in_seconds", uptime)
	r.field("uptime_in_days", uptime/(24*60*60))
	r.section("Clients")
	r.field("connected_clients", counters.Clients.Load())
	r.section("Memory")
	usage := s.usage()
	r.field("used_memory", usage.Bytes)
	r.field("used_memory_human", human(usage.Bytes))
	r.field("maxmemory", usage.Limit)
	r.field("maxmemory_human", human(usage.Limit))
	r.field("maxmemory_policy", usage.Eviction)
	r.field("sublet_keys", usage.Keys)
	r.section("Persistence")
	r.field("loading", cmp.Or(r.backend["loading"], "0"))
	r.copy("aof_enabled")
	r.section("Stats")
	r.field("total_connections_received", counters.Connections.Load())
	r.field("total_commands_processed", counters.Commands.Load())
	r.field("total_net_input_bytes", counters.BytesIn.Load())
	r.field("total_net_output_bytes", counters.BytesOut.Load())
	r.field("evicted_keys", counters.EvictedByQuota.Load()+counters.EvictedByShare.Load()+counters.EvictedByRedis.Load())
	r.field("keyspace_hits", counters.Hits.Load())
	r.field("keyspace_misses", counters.Misses.Load())
	r.field("refused_commands", counters.Refusals.Load())
	r.field("shield_waits", counters.ShieldWaits.Load())
	r.field("script_overruns", counters.Overruns.Load())
	r.section("Replication")
	r.field("role", "master")
	r.field("connected_slaves", 0)
	r.section("Modules")
	r.section("Cluster")
	r.field("cluster_enabled", 0)
	r.section("Keyspace") // Counting keys takes a pass over the backend: DBSIZE does that.
	return s.proto.AppendVerbatim(out, r.text.String())
}

func (s *session) configGet(out []byte, args [][]byte) []byte {
	facts := s.facts()
	settings := map[string]string{
		"databases":          strconv.Itoa(keyspace.Databases),
		"cluster-enabled":    "no",
		"timeout":            "0",
		"proto-max-bulk-len": strconv.Itoa(512 << 20),
	}
	maps.Copy(settings, facts.Settings)
	usage := s.usage()
	settings["maxmemory"], settings["maxmemory-policy"] = strconv.FormatInt(usage.Limit, 10), string(usage.Eviction)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(settings)), func(name string) bool {
		return !slices.ContainsFunc(args[2:], func(pattern []byte) bool {
			return glob.Match(strings.ToLower(quote(pattern, 256)), name)
		})
	})
	out = s.proto.AppendMap(out, len(names))
	for _, name := range names {
		out = resp.AppendBulk(resp.AppendBulk(out, name), settings[name])
	}
	return out
}

func (s *session) role(out []byte, _ [][]byte) []byte {
	return append(out, "*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"...)
}

// noCluster gives a standalone server's answer, which is how client libraries
// learn that they have reached one.
func (s *session) noCluster(out []byte, _ [][]byte) []byte {
	return resp.AppendError(out, "ERR This instance has cluster support disabled")
}

func (s *session) readMode(out []byte, args [][]byte) []byte {
	if s.facts().Valkey() {
		return s.justOK(out, args)
	}
	return s.noCluster(out, args)
}
