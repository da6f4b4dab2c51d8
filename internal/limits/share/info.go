package share

import (
	"strconv"
	"strings"
)

// ttlWeight is how many times as large as the others the outside keys with a TTL are taken
// to be, at least. INFO only counts them, and too low a guess would hold apps short of room that is there.
const ttlWeight = 4

// An Info is what a server's INFO says of its memory.
type Info struct {
	Policy string
	// Used is what the server compares with MaxMemory.
	MaxMemory, Used int64
	// Overhead and Buffers are as in Server.
	Overhead, Buffers int64
	// Keys counts those of all databases, and Expiring those of them that have a TTL.
	Keys, Expiring int64
	Evicted        int64
	// LastingSize is the mean size of the outside keys that have no TTL, if some have been sampled.
	LastingSize int64
}

// ReadInfo takes the fields of the sections memory, stats and keyspace.
func ReadInfo(fields map[string]string) Info {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(fields[name], 10, 64)
		return n
	}
	info := Info{
		Policy: fields["maxmemory_policy"], MaxMemory: number("maxmemory"), Evicted: number("evicted_keys"),
		Used: number("used_memory") - number("mem_not_counted_for_evict"), Buffers: number("mem_clients_normal"),
	}
	info.Overhead = info.Buffers + number("used_memory_startup") + number("used_memory_scripts") +
		number("mem_replication_backlog") + number("mem_cluster_links")
	for name, value := range fields {
		if strings.HasPrefix(name, "db") {
			keys, expiring := KeyCounts(value)
			info.Keys += keys
			info.Expiring += expiring
		}
	}
	return info
}

// KeyCounts reads one database's field of INFO.
func KeyCounts(field string) (keys, expiring int64) {
	for pair := range strings.SplitSeq(field, ",") {
		switch name, count, _ := strings.Cut(pair, "="); name {
		case "keys":
			keys, _ = strconv.ParseInt(count, 10, 64)
		case "expires":
			expiring, _ = strconv.ParseInt(count, 10, 64)
		}
	}
	return keys, expiring
}

// Held is the apps' keys on a server.
type Held struct{ Bytes, Keys, Expiring int64 }

// Beside returns the server as it is beside its apps' keys.
func (info *Info) Beside(apps Held) Server {
	rest := max(info.Used-apps.Bytes, 0)
	s := Server{MaxMemory: info.MaxMemory, Overhead: rest, Buffers: min(info.Buffers, rest)}
	s.Evicts = strings.HasPrefix(info.Policy, "allkeys-") || strings.HasPrefix(info.Policy, "volatile-")
	keys := info.Keys - apps.Keys
	if keys <= 0 {
		return s
	}
	s.Overhead = min(info.Overhead, rest)
	s.Outside.Size = rest - s.Overhead
	switch {
	case !s.Evicts:
		s.Outside.Fixed = s.Outside.Size
	case strings.HasPrefix(info.Policy, "volatile-"):
		expiring := min(max(info.Expiring-apps.Expiring, 0), keys)
		s.Outside.Fixed = int64(float64(s.Outside.Size) * max(1-float64(ttlWeight*expiring)/float64(keys), 0))
		if info.LastingSize > 0 && expiring > 0 { // A few large keys with a TTL may be most of the memory.
			s.Outside.Fixed = min(s.Outside.Fixed, (keys-expiring)*info.LastingSize*3/2)
		}
	}
	return s
}
