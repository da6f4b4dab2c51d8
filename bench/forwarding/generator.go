package forwarding

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/internal/redis/resp"
)

// The loads in this file are those that redis-benchmark cannot make. Their commands are encoded beforehand.

// generate runs clients side by side. Each call of one makes a pipeline's requests, and waits for the replies.
func generate(w row, clients []func()) sender {
	return sender{send: func(requests int) float64 {
		var left atomic.Int64
		left.Store(int64(requests / w.pipeline))
		var running sync.WaitGroup
		start := time.Now()
		for _, exchange := range clients {
			running.Go(func() {
				for left.Add(-1) >= 0 {
					exchange()
				}
			})
		}
		running.Wait()
		return float64(requests) / time.Since(start).Seconds()
	}}
}

// replay returns a client that goes round a list of pipelines, each of which has so many replies.
func replay(c *rig.Conn, pipelines [][]byte, replies int) func() {
	next := 0
	accept := c.Accept
	return func() {
		c.Rig.Must(c.Pipeline(pipelines[next%len(pipelines)], replies, accept))
		next++
	}
}

// encode returns one client's pipelines, which hold its share of so many requests.
func encode(w row, requests int, appendRequest func([]byte) []byte) [][]byte {
	pipelines := make([][]byte, requests/w.clients/w.pipeline)
	for i := range pipelines {
		for range w.pipeline {
			pipelines[i] = appendRequest(pipelines[i])
		}
	}
	return pipelines
}

// uniform is the load of one command on any backend. Directly on a Cluster, each client keeps to one node and its keys.
func uniform(command string) load {
	return func(r *rig.Rig, w row, via route) sender {
		entries := via.entries()
		names := make([][]string, len(entries))
		for i, at := range entries {
			names[i] = w.fillOwn(r.Dial(at))
		}
		clients := make([]func(), w.clients)
		for i := range clients {
			own := names[i%len(entries)]
			pipelines := encode(w, 50_000, func(dst []byte) []byte {
				return resp.AppendCommand(dst, w.spell(command, own[rand.IntN(len(own))])...)
			})
			clients[i] = replay(r.Dial(entries[i%len(entries)]), pipelines, w.pipeline)
		}
		return generate(w, clients)
	}
}

// zipf sends every route the same requests. They are so many that a rare key is still rare when they repeat.
func zipf(reads float64) load {
	return func(r *rig.Rig, w row, via route) sender { return sendZipf(r, w, via, reads) }
}

func sendZipf(r *rig.Rig, w row, via route, reads float64) sender {
	w.fill(r.Dial(via.Endpoint))
	source := rand.New(rand.NewPCG(1, 2))
	ranks := rand.NewZipf(source, 1.2, 1, uint64(w.keys-1))
	value := w.value()
	clients := make([]func(), w.clients)
	for i := range clients {
		pipelines := encode(w, w.keys, func(dst []byte) []byte {
			key := w.keyName(int(ranks.Uint64()))
			if source.Float64() < reads {
				return resp.AppendCommand(dst, "GET", key)
			}
			return resp.AppendCommand(dst, "SET", key, value)
		})
		clients[i] = replay(r.Dial(via.Endpoint), pipelines, w.pipeline)
	}
	return generate(w, clients)
}

// transactions counts one for each request, and sends it in one write, as client libraries do.
func transactions(r *rig.Rig, w row, via route) sender {
	w.fill(r.Dial(via.Endpoint))
	clients := make([]func(), w.clients)
	for i := range clients {
		pipelines := encode(w, w.keys, func(dst []byte) []byte {
			key := w.keyName(rand.IntN(w.keys))
			dst = resp.AppendCommand(dst, "MULTI")
			dst = resp.AppendCommand(dst, "SET", key, w.value())
			dst = resp.AppendCommand(dst, "GET", key)
			return resp.AppendCommand(dst, "EXEC")
		})
		clients[i] = replay(r.Dial(via.Endpoint), pipelines, 4*w.pipeline)
	}
	return generate(w, clients)
}

// fanOut counts a request for each message that arrives. One publisher sends a pipeline, and waits until all have it.
func fanOut(r *rig.Rig, w row, via route) sender {
	subscribers := make([]*rig.Conn, w.clients)
	for i := range subscribers {
		subscribers[i] = r.Dial(via.Endpoint)
		subscribers[i].Do("SUBSCRIBE", "news")
	}
	pipeline := bytes.Repeat(resp.AppendCommand(nil, "PUBLISH", "news", w.value()), w.pipeline)
	publish := replay(r.Dial(via.Endpoint), [][]byte{pipeline}, w.pipeline)
	message := resp.AppendCommand(nil, "message", "news", w.value())
	receive := func(c *rig.Conn) {
		for range w.pipeline {
			frame, err := c.Await()
			r.Must(err)
			if !bytes.Equal(frame, message) {
				r.Fatalf("a subscriber got %q", frame)
			}
		}
	}
	return sender{send: func(requests int) float64 {
		start := time.Now()
		for range requests / w.clients / w.pipeline {
			publish()
			for _, c := range subscribers {
				receive(c)
			}
		}
		return float64(requests) / time.Since(start).Seconds()
	}}
}

// roundTrips gives the rate at the median round trip, which it times itself. The buckets of redis-benchmark's
// histogram are 8 µs wide, which is more than the difference to be measured.
func roundTrips(r *rig.Rig, w row, via route) sender {
	w.fill(r.Dial(via.Endpoint))
	exchange := replay(r.DialBlocking(via.Endpoint), encode(w, w.keys, func(dst []byte) []byte {
		return resp.AppendCommand(dst, "GET", w.keyName(rand.IntN(w.keys)))
	}), 1)
	return sender{send: func(requests int) float64 {
		seconds := make([]float64, requests)
		for i := range seconds {
			sent := time.Now()
			exchange()
			seconds[i] = time.Since(sent).Seconds()
		}
		return 1 / stat.Median(seconds)
	}}
}
