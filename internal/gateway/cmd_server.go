package gateway

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const errNoCluster = "ERR This instance has cluster support disabled"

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

// human spells a size as INFO does.
func human(bytes int64) string {
	if bytes < 1<<10 {
		return strconv.FormatInt(bytes, 10) + "B"
	}
	unit := (bits.Len64(uint64(bytes)) - 1) / 10
	return fmt.Sprintf("%.2f%c", float64(bytes)/float64(int64(1)<<(10*unit)), "BKMGTPE"[unit])
}

// infoText returns the wanted sections of INFO, with key counts unless those are nil.
func infoText(s *session, wanted []string, counts *keyCounts) string {
	g, counters := s.thread.gateway, s.ns.counters
	if counters.Name.Tenant == counter.Other { // Shared with other tenants.
		counters = new(counter.Set)
	}
	r := report{wanted: wanted, backend: s.serverInfo().Fields}
	uptime := int64(time.Since(g.started) / time.Second)

	r.section("Server")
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
	r.copy("arch_bits")
	r.field("tcp_port", s.client.localAddr[strings.LastIndexByte(s.client.localAddr, ':')+1:])
	r.field("uptime_in_seconds", uptime)
	r.field("uptime_in_days", uptime/(24*60*60))
	r.section("Clients")
	r.field("connected_clients", counters.Clients.Load())
	r.section("Memory")
	usage := s.ns.usage()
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
	r.field("shield_dropped_fills", counters.DroppedFills.Load())
	r.field("sublet_backend_microseconds", counters.BackendTime.Load())
	r.field("script_overruns", counters.Overruns.Load())
	r.section("Replication")
	r.field("role", "master")
	r.field("connected_slaves", 0)
	r.section("Modules")
	r.section("Cluster")
	r.field("cluster_enabled", 0)
	r.section("Keyspace")
	if counts != nil {
		counts.report(&r)
	}
	return r.text.String()
}

func cmdConfigGet(s *session, out []byte, args [][]byte) []byte {
	info := s.serverInfo()
	settings := map[string]string{
		"databases":          strconv.Itoa(keyspace.Databases),
		"cluster-enabled":    "no",
		"proto-max-bulk-len": strconv.Itoa(512 << 20),
	}
	maps.Copy(settings, info.Settings)
	maps.Copy(settings, slowLogSettings(info))
	settings["timeout"] = "0" // The backend's does not reach clients.
	usage := s.ns.usage()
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

func cmdRole(_ *session, out []byte, _ [][]byte) []byte {
	return append(out, "*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"...)
}

// cmdNoCluster gives a standalone server's answer, which is how client libraries
// learn that they have reached one.
func cmdNoCluster(_ *session, out []byte, _ [][]byte) []byte {
	return resp.AppendError(out, errNoCluster)
}

func cmdReadMode(s *session, out []byte, args [][]byte) []byte {
	if s.serverInfo().Valkey() {
		return cmdOK(s, out, args)
	}
	return cmdNoCluster(s, out, args)
}

// cmdConfigSet accepts notify-keyspace-events, which frameworks set as they start,
// if the backend already emits what is asked for. It changes nothing.
func cmdConfigSet(c *call) outcome {
	s, args := c.s, c.args
	const setting = "notify-keyspace-events"
	switch {
	case len(args) != 4 || !resp.IsKeyword(args[2], setting):
		return c.refuse("NOPERM CONFIG SET is refused, except for " + setting + ": it administers the server, which is shared")
	case len(args[3]) > 64 || len(bytes.Trim(args[3], notify.EventClasses)) > 0:
		return c.fail("ERR CONFIG SET failed (possibly related to argument '" + setting + "') - Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
	case !s.backend.use(false):
		return s.suspend(waitReplies)
	}
	wanted := string(args[3])
	s.backend.sendInternal(c.Route, resp.AppendCommand(nil, "CONFIG", "GET", setting), 1, func(frame []byte) []byte {
		reply := resp.Decode(frame)
		has := reply.Field(setting).Text
		switch missing := notify.MissingEvents(has, wanted); {
		case missing == "":
			return []byte(replyOK)
		case reply.IsError():
			return resp.AppendError(nil, "ERR the gateway cannot see which events the backend emits; its operator must set "+
				setting+" to include '"+wanted+"' there, and this client must then leave it alone. The backend said: "+reply.Text)
		default:
			return resp.AppendError(nil, "ERR the backend does not emit these events; its operator must set "+setting+" to '"+
				has+missing+"' there, or private.notify_keyspace_events for sublet's own Redis")
		}
	})
	return done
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
