package operator

import (
	"context"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Store holds keys of a namespace: those that it lives on, or a copy.
type Store interface {
	// Walk is like the function of that name.
	Walk(pattern string, visit func([]Key) error) error
	// Each runs a command on each key in one exchange. It passes over a key of the wrong type.
	Each(keys []Key, onReply func(key Key, frame []byte), command string, args ...string) error
}

// Live is the Store that clients use.
type Live struct{ Conn *client.Conn }

// Walk implements Store.
func (l Live) Walk(pattern string, visit func([]Key) error) error {
	return Walk(l.Conn, pattern, visit)
}

// Each implements Store.
func (l Live) Each(keys []Key, onReply func(Key, []byte), command string, args ...string) error {
	var batch Batch
	for _, key := range keys {
		batch.Select(key.DB)
		batch.Try("", ReplyFor(key, onReply), append([]string{command, key.Name}, args...)...)
	}
	return batch.Run(l.Conn)
}

// ReplyFor returns what a Store's Each does with the reply for one key, for client.Batch.Try.
func ReplyFor(key Key, onReply func(Key, []byte)) func(frame []byte) (harmless bool) {
	return func(frame []byte) bool {
		if !resp.IsError(frame) {
			onReply(key, frame)
		}
		return client.RefusedWith(frame, "WRONGTYPE")
	}
}

// A Copy is what moves have left of a namespace on one backend.
type Copy interface {
	Store
	Backend() string
	// DropCode deletes its scripts and functions.
	DropCode() error
}

// Copies gives visit each Copy that a namespace may have. It goes on after a failure, and
// fails if there may be one that it cannot give, as during a move.
type Copies func(ctx context.Context, name keyspace.Name, visit func(Copy) error) error

// A Tally is a number of keys in the Copy on a backend.
type Tally struct {
	Backend string `json:"backend"`
	Keys    int    `json:"keys"`
}

// Tallied returns a visitor that notes in tallies each Copy in which count finds keys.
func Tallied(tallies *[]Tally, count func(Copy) (int, error)) func(Copy) error {
	return func(c Copy) error {
		keys, err := count(c)
		if keys > 0 {
			*tallies = append(*tallies, Tally{c.Backend(), keys})
		}
		return err
	}
}
