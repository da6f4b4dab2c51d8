package placement

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// A reader is a post's connection.
type reader struct {
	*Poller

	console *client.Conn
	node    *upstream.Node
	named   string
	// unbroken means that a mover has seen the connection ever since the last read.
	unbroken bool
	// awake means that the gateway has not been frozen since the last read.
	awake   bool
	lastTry time.Time
}

// Run watches a backend until ctx ends.
func (p *Poller) Run(ctx context.Context) {
	w, r, tried := p.watcher, &reader{Poller: p}, sync.OnceFunc(func() { close(p.tried) })
	defer func() {
		tried()
		r.disconnect()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.posts, p)
	}()
	select {
	case <-p.backend.Probed():
	case <-ctx.Done():
	}
	for waiting := []chan error(nil); ctx.Err() == nil; {
		for len(p.asks) > 0 {
			waiting = append(waiting, <-p.asks)
		}
		pause, verdict := r.round(ctx)
		for _, answer := range waiting {
			answer <- verdict
		}
		waiting = waiting[:0]
		tried()
		select {
		case answer := <-p.asks:
			waiting = append(waiting, answer)
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (r *reader) disconnect() {
	if r.console != nil {
		r.console.Close()
	}
	r.console, r.unbroken, r.named = nil, false, ""
}

// round reads the records once. Its verdict is whether new connections may be used.
func (r *reader) round(ctx context.Context) (pause time.Duration, verdict error) {
	shape, had := r.backend.Shape(), r.console != nil
	r.awake = r.awake && time.Since(r.lastTry) < silentAfter
	err := r.read(ctx, shape)
	if err != nil && had && r.console == nil { // The server may only have been restarted.
		err = r.read(ctx, shape)
	}
	r.lastTry = time.Now()
	w := r.watcher
	w.mu.Lock()
	known := r.copy
	r.failure = nil
	if known == nil {
		r.failure = err
	}
	w.mu.Unlock()
	switch {
	case err == nil:
		r.awake = true
		return r.answer(), nil
	case r.unbroken: // The server is only busy, or the slot is migrating.
		return retryEvery, nil
	// One shard that is down must not stop the others. No move can begin without it.
	case shape.Cluster && r.awake && known.settled():
		return retryEvery, nil
	}
	return retryEvery, err
}

func (c *Copy) settled() bool {
	for _, r := range c.Moves {
		if !r.Settled() {
			return false
		}
	}
	return true
}

func (r *reader) read(ctx context.Context, shape *upstream.Shape) (err error) {
	if node := shape.Nodes[shape.Owner(hashslot.Of(Key))]; node != r.node || r.console == nil {
		r.disconnect()
		if r.console, err = node.Open(ctx); err != nil {
			return err
		}
		r.node = node
	}
	version, err := r.console.Do("HGET", Key, versionField)
	switch {
	case err != nil:
		r.disconnect()
		return err
	case version.IsError():
		r.backend.Hurry()
		return fmt.Errorf("%s cannot be read: %s", Key, version.Text)
	case r.copy != nil && r.copy.version == version.Text && r.unbroken:
		return nil
	}
	fresh, err := Read(r.console.Call)
	if err != nil {
		r.disconnect()
		return err
	}
	w := r.watcher
	w.mu.Lock()
	missed := !r.unbroken && r.missed(fresh)
	r.copy = fresh
	if missed {
		r.generation++
	}
	changed := w.merge()
	w.mu.Unlock()
	r.unbroken = true
	if changed || missed {
		w.host.Follow()
	}
	return nil
}

// missed reports whether a mover may have gone on without this gateway. It needs the lock.
func (r *reader) missed(fresh *Copy) bool {
	if r.copy == nil {
		return len(fresh.Moves) > 0
	}
	return !maps.Equal(fresh.Moves, r.copy.Moves)
}

// answer does what the records ask of a gateway, and returns when to read them next.
func (r *reader) answer() time.Duration {
	answers, closely, repairs := r.watcher.answers(r.Poller)
	for name, record := range repairs {
		done, err := swap(r.console.Call, moveStem+name.String(), r.copy.texts[name], record.text())
		if err != nil && !isRefusal(err) {
			r.disconnect()
			return retryEvery
		}
		closely = closely || done
		if done && record.State == Copying && r.copy.Moves[name].Number > 0 {
			r.watcher.logger.Warn("a move's pause was given up, since its mover has gone silent", "login", name.String())
		}
	}
	for name, number := range r.watcher.claims(r.Poller) {
		old := ""
		if stored, ok := r.copy.Placed[name]; ok {
			old = strconv.Itoa(stored)
		}
		_, err := swap(r.console.Call, placedStem+name.String(), old, strconv.Itoa(number)) // A full server refuses HSET.
		if err != nil && !isRefusal(err) {
			r.disconnect()
			return retryEvery
		}
	}
	if answers != r.named {
		if _, err := r.console.Do("CLIENT", "SETNAME", r.watcher.name+answers); err != nil {
			r.disconnect()
			return retryEvery
		}
		r.named = answers
	}
	if closely {
		return readCloselyEvery
	}
	return readEvery
}

func isRefusal(err error) bool { return errors.As(err, new(*client.ReplyError)) }
