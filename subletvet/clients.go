package subletvet

import "strings"

// clientOf names the Redis client to which a package belongs, or returns "".
func clientOf(path string) string {
	switch {
	case within(path, "github.com/redis/go-redis"), within(path, "github.com/go-redis/redis"),
		strings.HasPrefix(path, "gopkg.in/redis.v"), strings.HasPrefix(path, "gopkg.in/go-redis/redis.v"):
		return "go-redis"
	case within(path, "github.com/redis/rueidis"), within(path, "github.com/rueian/rueidis"):
		return "rueidis"
	case within(path, "github.com/valkey-io/valkey-go"):
		return "valkey-go"
	case within(path, "github.com/gomodule/redigo"), within(path, "github.com/garyburd/redigo"):
		return "redigo"
	}
	return ""
}

func within(path, root string) bool {
	return path == root || strings.HasPrefix(path, root+"/")
}
