package kafka

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// maxInflated bounds what a member has decompressed ahead of the round that it applies, give or take a batch for each broker.
const maxInflated = 16 << 20

var errEnoughInflated = errors.New("enough messages are waiting in memory")

// An inflater bounds memory where a fetch's size cannot: a small one may hold a thousand times as much.
// The client keeps the batches before one that is refused, and fetches that one again.
type inflater struct {
	kgo.Decompressor

	held atomic.Int64
}

func (i *inflater) Decompress(batch []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if i.held.Load() > maxInflated {
		return nil, errEnoughInflated
	}
	inflated, err := i.Decompressor.Decompress(batch, codec)
	i.held.Add(int64(len(inflated)))
	return inflated, err
}
