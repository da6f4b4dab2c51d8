package migrate

import (
	"cmp"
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

func (b *batch) empty() bool { return b.queued == nil || b.queued.Len() == 0 }

// run sends the batch, and empties it.
func (b *batch) run() error {
	if b.empty() {
		return nil
	}
	queued, asked := b.take()
	if err := b.endpoint.guard.admit(asked); err != nil {
		return err
	}
	return b.endpoint.send(queued, b.endpoint.sender)
}

func (b *batch) take() (*client.Batch, demand) {
	queued, asked := b.queued, b.demand
	*b = batch{endpoint: b.endpoint}
	return queued, asked
}

// runBoth runs reads of the source and of the target, so that both servers work at once.
func runBoth(from, to *batch) error {
	target, direct := to.endpoint.sender.(*client.Client)
	if !direct || from.empty() || to.empty() || from.endpoint.sender == to.endpoint.sender {
		if err := from.run(); err != nil {
			return err
		}
		return to.run()
	}
	reads, asked := from.take()
	others, alsoAsked := to.take()
	// The guard uses the same connections, so it comes first. It holds every server to each demand.
	asked.replies = max(asked.replies, alsoAsked.replies)
	if err := to.endpoint.guard.admit(asked); err != nil {
		return err
	}
	var fromErr error
	err := to.endpoint.send(others, target.While(func() { fromErr = from.endpoint.send(reads, from.endpoint.sender) }))
	return cmp.Or(fromErr, err)
}

func (s *endpoint) send(queued *client.Batch, sender client.Sender) error {
	err := queued.Run(sender)
	if queued.Cap() <= 2*bytesPerStep {
		s.spare = append(s.spare, queued)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.label, err)
	}
	return nil
}
