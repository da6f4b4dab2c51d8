package peers

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Channels are where a process listens: on one that all share, and on one of its own.
type Channels struct {
	Shared, Own string
	// ChangeFeed makes the subscribed connection a change feed too: see Transport.Feed.
	ChangeFeed bool
}

// A Transport carries messages between peers through one server. One connection
// publishes, and another is subscribed. What arrives there waits to be taken.
type Transport struct {
	channels   Channels
	subscriber *client.Conn
	feed       *client.ChangeFeed

	publishing sync.Mutex
	publisher  *client.Conn

	arrived, echoed, done chan struct{}

	mu    sync.Mutex
	inbox [][]byte
	err   error
}

// Subscribe takes over subscriber, and closes it if it fails. The caller keeps publisher, and
// may send other commands there while nothing is being published.
func Subscribe(publisher, subscriber *client.Conn, channels Channels) (*Transport, error) {
	t := &Transport{
		channels: channels, publisher: publisher, subscriber: subscriber,
		arrived: make(chan struct{}, 1), echoed: make(chan struct{}, 1), done: make(chan struct{}),
	}
	var err error
	if channels.ChangeFeed {
		t.feed, err = client.NewChangeFeed(subscriber, t.deliver, channels.Own, channels.Shared)
	} else {
		err = subscriber.Subscribe(channels.Own, channels.Shared)
	}
	if err != nil {
		subscriber.Close()
		return nil, err
	}
	go func() {
		defer close(t.done)
		err := t.receive()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.err = err
		signal(t.arrived)
	}()
	return t, nil
}

func (t *Transport) receive() error {
	if t.feed != nil { // It reads the connection itself.
		<-t.feed.Done()
		return t.feed.Err()
	}
	for {
		m, err := t.subscriber.Receive()
		if err != nil {
			return err
		}
		t.deliver(m)
	}
}

func (t *Transport) deliver(m client.Message) {
	if len(m.Text()) == 0 && string(m.Channel) == t.channels.Own {
		signal(t.echoed)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inbox = append(t.inbox, bytes.Clone(m.Text()))
	signal(t.arrived)
}

// Publish returns how many subscribers got the text. On the shared channel, this one is among them.
func (t *Transport) Publish(channel, text string) (subscribers int, err error) {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	reply, err := t.publisher.Call("PUBLISH", channel, text)
	return reply.Int(), err
}

// Arrived gets a value when Take has something new.
func (t *Transport) Arrived() <-chan struct{} { return t.arrived }

// Take returns the messages that have arrived, and why no more will, if so.
func (t *Transport) Take() ([][]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	messages := t.inbox
	t.inbox = nil
	return messages, t.err
}

// AppendEcho appends a command for AwaitEcho. At the end of a pipeline, it costs no round trip of its own.
func (t *Transport) AppendEcho(request []byte) []byte {
	return resp.AppendCommand(request, "PUBLISH", t.channels.Own, "")
}

// AwaitEcho returns once all has arrived that the server sent before it ran that command.
func (t *Transport) AwaitEcho(timeout time.Duration) error {
	if t.feed != nil {
		t.feed.Hurry()
	}
	select {
	case <-t.echoed:
		return nil
	case <-t.done:
		return t.err
	case <-time.After(timeout):
		return errors.New("the feed of changed keys has stopped")
	}
}

// Feed returns the change feed, if Channels asked for one.
func (t *Transport) Feed() *client.ChangeFeed { return t.feed }

// Close ends the subscription.
func (t *Transport) Close() {
	t.subscriber.Close()
	<-t.done
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
