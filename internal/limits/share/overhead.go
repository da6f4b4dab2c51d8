package share

import "github.com/sublet/sublet/internal/redis/client"

// KeyOverhead is what MEMORY USAGE leaves out: a key's share of the server's hash tables.
const KeyOverhead = 24

// TTLOverhead returns what a TTL takes beyond MEMORY USAGE, on the server with this INFO.
func TTLOverhead(info client.Info) int64 {
	if info["valkey_version"] != "" || !client.Older(info, "8.2") { // These keep it in the key, and only index it.
		return 16
	}
	return 40
}
