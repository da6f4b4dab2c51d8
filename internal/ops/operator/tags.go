package operator

import (
	"crypto/rand"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/cacheentry"
)

// OutdateTags appends what the library's InvalidateTags does, for the entries
// whose names start with stem: t:<tenant>: under an app, or else nothing.
func (b *Batch) OutdateTags(db int, stem string, tags []string) {
	for some := range slices.Chunk(tags, keysPerCommand) {
		command := []string{"EVALSHA", cacheentry.Scripts().Outdate.Digest, strconv.Itoa(2 + len(some)), stem + cacheentry.EpochKey, stem + cacheentry.ClockKey}
		for _, tag := range some {
			command = append(command, stem+cacheentry.TagStem+tag)
		}
		var token [8]byte
		_, _ = rand.Read(token[:])
		b.Add(db, nil, append(command, string(token[:]))...)
	}
}
