package accounting

import (
	"bytes"
	"context"
	"sync"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	feedChannel = "__redis__:invalidate"
	// maxChanged bounds the names that wait to be measured. Only writers that go
	// round the gateways can outrun the leader so far.
	maxChanged = 256 << 20
)

// An inbox reads an agent's subscribed connection: the others' messages and, for
// a leader, the feed of changed keys. The feed comes by redirection, because the
// backend limits a subscriber's output and not that of a connection that tracks.
type inbox struct {
	console *client.Conn
	client  int
	mail    chan struct{} // there are messages, or an error
	barrier chan struct{}
	done    chan struct{}

	mu       sync.Mutex
	messages [][]byte
	changed  []byte // framed names
	err      error
}

func listen(ctx context.Context, node *upstream.Node, own, shared string) (*inbox, error) {
	console, err := node.Open(ctx)
	if err != nil {
		return nil, err
	}
	// The shared channel is last, so that no message comes between the confirmations.
	for _, name := range []string{own, feedChannel, shared} {
		if _, err := console.Call("SUBSCRIBE", name); err != nil {
			console.Close()
			return nil, err
		}
	}
	in := &inbox{console: console, client: console.ID(), mail: make(chan struct{}, 1), barrier: make(chan struct{}, 1), done: make(chan struct{})}
	go in.read(own)
	return in, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (in *inbox) read(own string) {
	defer close(in.done)
	for {
		frame, err := in.console.Await()
		_, values := resp.Elements(frame)
		kind, values, _ := resp.CutBulk(values)
		name, payload, _ := resp.CutBulk(values)
		in.mu.Lock()
		switch {
		case err != nil || string(kind) != "message":
		case string(name) == own:
			signal(in.barrier)
		case string(name) != feedChannel:
			text, _, _ := resp.CutBulk(payload)
			in.messages = append(in.messages, bytes.Clone(text))
			signal(in.mail)
		case resp.IsNull(payload) || len(in.changed) > maxChanged: // The null means that the backend was flushed.
			err = errStartOver
		default:
			_, names := resp.Elements(payload)
			in.changed = append(in.changed, names...)
		}
		in.err = err
		in.mu.Unlock()
		if err != nil {
			signal(in.mail)
			return
		}
	}
}

func (in *inbox) takeMessages() ([][]byte, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	messages := in.messages
	in.messages = nil
	return messages, in.err
}

func (in *inbox) hasChanges() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.changed) > 0
}

// takeChanged returns the names of the changed keys, in exchange for space to reuse.
func (in *inbox) takeChanged(spare []byte) []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	changed := in.changed
	in.changed = spare[:0]
	if cap(spare) > 4<<20 {
		in.changed = nil
	}
	return changed
}

func (in *inbox) close() {
	in.console.Close()
	<-in.done
}
