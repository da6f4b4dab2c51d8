package operator

import (
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
)

// A Batch is a client.Batch for an operator's connection.
type Batch struct{ client.Batch }

// AddIn appends a command in a database.
func (b *Batch) AddIn(db int, onReply func(frame []byte), command ...string) {
	b.Select(db)
	b.Add("", onReply, command...)
}

// UnlinkKeys is Unlink for keys of any database.
func (b *Batch) UnlinkKeys(deleted *int, keys []Key) {
	var counts [keyspace.Databases]int
	for _, key := range keys {
		counts[key.DB]++
	}
	for db, count := range counts {
		if count == 0 {
			continue
		}
		names := make([]string, 0, count)
		for _, key := range keys {
			if key.DB == db {
				names = append(names, key.Name)
			}
		}
		b.Select(db)
		b.Unlink(deleted, names...)
	}
}

// CancelLoads appends what cancels the shield's loads of all a tenant's keys, or for
// "" of the namespace's own.
func (b *Batch) CancelLoads(tenant string) { b.TryCancelLoads(tenant, nil) }

// TryCancelLoads is CancelLoads with an onReply as for Try, unless that is nil.
func (b *Batch) TryCancelLoads(tenant string, onReply func(frame []byte) (harmless bool)) {
	b.Try("", onReply, "SUBLET", "CANCEL", tenant)
}

// OutdateTags appends what the library's InvalidateTags does, for the entries
// whose names start with stem: a tenant's under an app, or else nothing.
func (b *Batch) OutdateTags(db int, stem string, tags []string) {
	b.TryOutdateTags(db, stem, tags, nil)
}

// TryOutdateTags is OutdateTags with an onReply as for Try, unless that is nil.
func (b *Batch) TryOutdateTags(db int, stem string, tags []string, onReply func(frame []byte) (harmless bool)) {
	for some := range slices.Chunk(tags, client.KeysPerCommand) {
		command := []string{"EVALSHA", cacheentry.Scripts().Outdate.Digest, strconv.Itoa(2 + len(some)), stem + cacheentry.EpochKey, stem + cacheentry.ClockKey}
		for _, tag := range some {
			command = append(command, stem+cacheentry.TagStem+tag)
		}
		b.Select(db)
		b.Try("", onReply, append(command, cacheentry.NewToken())...)
	}
}
