package gateway

import (
	"bytes"
	"math/rand/v2"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A command has failed if the backend did not answer it, or refused it for its own state. That
// is counted where the client is told, so once however many steps and retries the command took.

// blamesBackend reports whether an error from the backend is no mistake of the client's.
func (p *pending) blamesBackend(frame []byte) bool {
	frame = frame[1:]
	if cause, aborted := bytes.CutPrefix(frame, []byte("EXECABORT Transaction discarded because of: ")); aborted {
		frame = cause
	}
	code, text, _ := bytes.Cut(frame, []byte(" "))
	switch string(code) {
	case "READONLY", "MISCONF", "LOADING", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "BUSY", "TRYAGAIN", "MOVED", "ASK", "REDIRECT":
		return true
	case "UNBLOCKED": // The other kinds are for CLIENT UNBLOCK, and for a stream that was deleted.
		return bytes.HasPrefix(text, []byte("force unblock"))
	case "OOM":
		return !p.shrinksOnly && bytes.HasPrefix(text, []byte("command not allowed"))
	}
	return false
}

// noteError is given an error that is the reply to a pending command.
func (o *output) noteError(p *pending, frame []byte) {
	o.s.countError(p.timing.spec, frame)
	hungUp := p.blocks && o.s.in.ended
	switch {
	case hungUp:
	case upstream.Fault(frame) == upstream.Crowded: // The backend is well, and the cure is another.
		p.counters.Current().TurnedAway.Add(1)
	case upstream.IsFault(frame) || p.blamesBackend(frame):
		o.countFailure(p.counters, frame)
	}
}

func (o *output) countFailure(of *counter.Set, frame []byte) {
	of = of.Current()
	of.Failures.Add(1)
	sampler := o.s.thread.gateway.counters.Sampler()
	if sampler == nil || o.s.isOperator {
		return
	}
	sample := counter.Sample{Of: of, Kind: counter.Failed, Weight: sampler.Weigh(of, rand.Uint32())}
	if sample.Weight > 0 {
		counter.SetText(&sample, bytes.TrimSpace(frame[1:]))
		sampler.Put(&sample)
	}
}

// failForBackend is refuse for a command that cannot be sent in the backend's present state.
func (c *call) failForBackend(text string) outcome {
	c.s.out.countFailure(c.counters, resp.AppendError(nil, text))
	return c.reject(text)
}
