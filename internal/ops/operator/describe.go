package operator

import (
	"encoding/base64"
	"hash/maphash"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// WalkOnce is Walk, but gives no key twice. For that it keeps a digest of each.
func WalkOnce(s Store, pattern string, visit func([]Key) error) error {
	seen := map[[2]uint64]struct{}{}
	seed1, seed2 := maphash.MakeSeed(), maphash.MakeSeed()
	return s.Walk(pattern, func(keys []Key) error {
		fresh := keys[:0]
		for _, key := range keys {
			digest := [2]uint64{maphash.Comparable(seed1, key), maphash.Comparable(seed2, key)}
			if _, again := seen[digest]; !again {
				seen[digest] = struct{}{}
				fresh = append(fresh, key)
			}
		}
		return visit(fresh)
	})
}

// A Description is what can be said of a key without reading it.
type Description struct {
	Key

	// Base64 is the exact name, where that is not text that JSON can carry.
	Base64 string `json:"base64,omitempty"`
	Type   string `json:"type"`
	TTL    int64  `json:"ttl_ms"`          // -1 if it has none
	Bytes  int64  `json:"bytes,omitempty"` // 0 where the backend blocks MEMORY
}

// Describe looks at some keys, and leaves out those that have gone. It does not
// count as a use of them, so it changes nothing about what is evicted next.
func Describe(c *client.Conn, keys []Key) ([]Description, error) {
	var batch Batch
	all := make([]Description, len(keys))
	for i, key := range keys {
		d := &all[i]
		d.Key = key
		if !utf8.ValidString(key.Name) {
			d.Base64 = base64.StdEncoding.EncodeToString([]byte(key.Name))
		}
		batch.AddIn(key.DB, func(frame []byte) { d.Type = resp.Decode(frame).Text }, "TYPE", key.Name)
		batch.Try("", integerOrZero(&d.TTL), "PTTL", key.Name)
		batch.Try("", integerOrZero(&d.Bytes), "MEMORY", "USAGE", key.Name)
	}
	if err := batch.Run(c); err != nil {
		return nil, err
	}
	present := all[:0]
	for _, d := range all {
		if d.Type != "none" && d.TTL != -2 {
			present = append(present, d)
		}
	}
	return present, nil
}

// integerOrZero is for a command that the backend may block.
func integerOrZero(n *int64) func(frame []byte) bool {
	return func(frame []byte) bool {
		*n = resp.Integer(frame)
		return true
	}
}
