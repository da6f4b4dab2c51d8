package migrate

import (
	"fmt"

	"github.com/sublet/sublet/internal/redis/client"
)

// A batch is a client.Batch that is sent only if the servers have room for it.
type batch struct {
	endpoint *endpoint
	queued   *client.Batch
	// demand is for whoever adds commands to raise.
	demand demand
}

func (s *endpoint) batch() *batch { return &batch{endpoint: s} }

func (b *batch) queue() *client.Batch {
	if b.queued == nil {
		b.queued = b.endpoint.spareBatch()
	}
	return b.queued
}

func (s *endpoint) spareBatch() *client.Batch {
	last := len(s.spare) - 1
	if last < 0 {
		return new(client.Batch)
	}
	spare := s.spare[last]
	s.spare = s.spare[:last]
	return spare
}

func (b *batch) add(key string, onReply func(frame []byte), words ...string) {
	b.queue().Add(key, onReply, words...)
}

func (b *batch) try(key string, onReply func(frame []byte) (harmless bool), words ...string) {
	b.queue().Try(key, onReply, words...)
}

func (b *batch) unlink(deleted *int, key string) { b.queue().Unlink(deleted, key) }

// stores raises the demand for a command that adds its words to a key.
func (b *batch) stores(it *keyInfo, words []string) {
	for _, word := range words {
		b.demand.stored += inFlight*int64(len(word)) + guessedElement/2
	}
	b.demand.resizeBytes = max(b.demand.resizeBytes, it.resizeBytes())
}

// run sends the batch, and empties it.
func (b *batch) run() error {
	if b.queued == nil || b.queued.Len() == 0 {
		return nil
	}
	queued, asked := b.queued, b.demand
	*b = batch{endpoint: b.endpoint}
	if err := b.endpoint.guard.admit(asked); err != nil {
		return err
	}
	err := queued.Run(b.endpoint.sender)
	if queued.Cap() <= 2*bytesPerStep {
		b.endpoint.spare = append(b.endpoint.spare, queued)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", b.endpoint.label, err)
	}
	return nil
}
