package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxBatch   = 1024
	batchBytes = 1 << 20
	// idleWait is how long the server keeps a request for which it has nothing.
	idleWait = time.Second
	// yieldWait follows a request that was turned away because others wait already.
	yieldWait = 5 * time.Millisecond
)

// A request is the body of JetStream's CONSUMER.MSG.NEXT. With both NoWait and
// Expires, the server waits for a first message, and then sends only what it has.
// The client's Fetch cannot ask for that: it waits for a full batch, or else has no
// bound in bytes.
type request struct {
	Batch    int           `json:"batch"`
	MaxBytes int           `json:"max_bytes,omitempty"`
	NoWait   bool          `json:"no_wait"`
	Expires  time.Duration `json:"expires"`
}

// A puller asks a consumer for one batch at a time.
type puller struct {
	*connection

	replies        chan *nats.Msg
	subject, inbox string
	usual          request
	sent           int
	oversized      bool // the next message alone is larger than a batch may be
}

func newPuller(l *connection, info *jetstream.ConsumerInfo) (*puller, error) {
	p := &puller{
		connection: l, inbox: l.conn.NewInbox() + ".", replies: make(chan *nats.Msg, 2*maxBatch),
		subject: jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name,
		usual: request{
			Batch:    within(maxBatch, info.Config.MaxRequestBatch),
			MaxBytes: within(batchBytes, info.Config.MaxRequestMaxBytes),
			Expires:  within(idleWait, info.Config.MaxRequestExpires),
			NoWait:   true,
		},
	}
	// NextMsg would take an empty message with the header Status: 503 for an error, each time it came.
	_, err := l.conn.ChanSubscribe(p.inbox+"*", p.replies)
	return p, err
}

// within applies a consumer's limit, if it has one.
func within[T int | time.Duration](want, limit T) T { return min(want, cmp.Or(max(limit, 0), want)) }

// pull returns a batch, which may be empty. With an error, it returns what had arrived.
func (p *puller) pull(ctx context.Context) (batch []*nats.Msg, err error) {
	r := p.usual
	if p.oversized {
		r.Batch = 1
		r.MaxBytes = 0
		p.oversized = false
	}
	// The end of a full batch may be announced after it, so each request has its own inbox.
	p.sent++
	inbox := p.inbox + strconv.Itoa(p.sent)
	body, _ := json.Marshal(r)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := p.conn.PublishRequest(p.subject, inbox, body); err != nil {
		return nil, err
	}
	silence := time.After(r.Expires + timeout)
	for size := 0; len(batch) < r.Batch && size < p.usual.MaxBytes; {
		select {
		case m := <-p.replies:
			if m.Reply != "" { // Only a stream's message can be acknowledged, whatever its headers say.
				batch = append(batch, m)
				size += m.Size()
			} else if m.Subject == inbox {
				return batch, p.conclude(m, len(batch))
			}
		case <-silence:
			if len(batch) == 0 {
				return nil, errors.New("the server does not answer")
			}
			return batch, nil // A slow network still makes progress.
		case <-p.closed:
			return nil, nats.ErrConnectionClosed
		case <-ctx.Done():
			return batch, ctx.Err()
		}
	}
	return batch, nil
}

// conclude reads the status that ends a request.
func (p *puller) conclude(status *nats.Msg, received int) error {
	code, text := status.Header.Get("Status"), status.Header.Get("Description")
	switch {
	case strings.Contains(text, "Exceeds MaxBytes"):
		p.oversized = received == 0
	case text == "Requests Pending":
		time.Sleep(yieldWait)
	case code != "404" && code != "408" && text != "Batch Completed":
		return fmt.Errorf("the server answered %s %s", code, text)
	}
	return nil
}
