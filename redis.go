package sublet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet/internal/cacheentry"
)

const (
	// restFor is the pause before what has just failed is tried again.
	restFor = 250 * time.Millisecond
	// batchSize bounds the keys in one exchange.
	batchSize = 512
)

var errResting = errors.New("sublet: Redis has stopped answering")

// A call is one run of a script.
type call struct{ keys, args []string }

func newToken() string {
	var token [8]byte
	_, _ = rand.Read(token[:])
	return string(token[:])
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// entryKeys returns the keys that the scripts take for one entry.
func entryKeys(s scope, key string) []string {
	return []string{key, s.key(cacheentry.EpochKey, ""), s.key(cacheentry.ClockKey, "")}
}

func (c *Client) command(script *cacheentry.Script, asText bool, run call) rueidis.Completed {
	if c.cluster { // Every script names its tenant's epoch.
		epoch := run.keys[slices.IndexFunc(run.keys, func(key string) bool { return strings.HasSuffix(key, cacheentry.EpochKey) })]
		run.keys = append(slices.Clip(run.keys), strings.TrimSuffix(epoch, cacheentry.EpochKey)+anchorKey)
	}
	b, n := c.redis.B(), int64(len(run.keys))
	switch {
	case script.ReadOnly && asText:
		return b.EvalRo().Script(script.Body).Numkeys(n).Key(run.keys...).Arg(run.args...).Build()
	case script.ReadOnly:
		return b.EvalshaRo().Sha1(script.Digest).Numkeys(n).Key(run.keys...).Arg(run.args...).Build()
	case asText:
		return b.Eval().Script(script.Body).Numkeys(n).Key(run.keys...).Arg(run.args...).Build()
	}
	return b.Evalsha().Sha1(script.Digest).Numkeys(n).Key(run.keys...).Arg(run.args...).Build()
}

// run runs a script for each call, in one exchange. With track, Redis will say
// when the keys that they read have changed.
func (c *Client) run(ctx context.Context, script *cacheentry.Script, track bool, calls ...call) []rueidis.RedisResult {
	bounded, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	results := c.send(bounded, script, false, track, calls)
	var again []call
	var places []int
	for i, result := range results {
		if isNoScript(result) {
			again, places = append(again, calls[i]), append(places, i)
		}
	}
	if len(again) > 0 {
		for n, result := range c.send(bounded, script, true, track, again) {
			results[places[n]] = result
		}
	}
	if bounded.Err() != nil {
		c.probe(ctx.Err() == nil)
	}
	return results
}

// probe finds out in the background whether Redis answers, and keeps reads from
// it until it does. Callers that give up before Config.Timeout would never find out.
func (c *Client) probe(timedOut bool) {
	if !c.probing.CompareAndSwap(false, true) {
		return
	}
	c.resting.Store(timedOut)
	c.spawn(func() {
		for err := c.ping(c.redis); err != nil && unavailable(err) && c.life.Err() == nil; err = c.ping(c.redis) {
			c.resting.Store(true)
			c.pause(restFor)
		}
		c.resting.Store(false)
		c.probing.Store(false)
	})
}

func (c *Client) ping(node rueidis.Client) error {
	ctx, cancel := context.WithTimeout(c.life, c.config.Timeout)
	defer cancel()
	return node.Do(ctx, node.B().Ping().Build()).Error()
}

func isNoScript(result rueidis.RedisResult) bool {
	refusal, ok := rueidis.IsRedisErr(result.Error())
	return ok && refusal.IsNoScript()
}

func (c *Client) send(ctx context.Context, script *cacheentry.Script, asText, track bool, calls []call) []rueidis.RedisResult {
	track = track && !c.cluster
	if len(calls) == 1 && !track {
		return []rueidis.RedisResult{c.redis.Do(ctx, c.command(script, asText, calls[0]))}
	}
	var commands rueidis.Commands
	for _, run := range calls {
		if track {
			commands = append(commands, c.redis.B().ClientCaching().Yes().Build())
		}
		commands = append(commands, c.command(script, asText, run))
	}
	results := c.redis.DoMulti(ctx, commands...)
	if !track {
		return results
	}
	for i := range calls {
		results[i] = results[2*i]
		if results[i].Error() == nil { // Untracked, the result must not be kept.
			results[i] = results[2*i+1]
		}
	}
	return results[:len(calls)]
}

// unavailable reports whether an error means that Redis is down or full. Any
// other, such as a refusal by the tenant rule, is a mistake that must be seen.
func unavailable(err error) bool {
	refusal, ok := rueidis.IsRedisErr(err)
	return !ok || isOutage(refusal.Error())
}

// isOutage reads an error reply. One with the code ERR can be told only by its words:
// the gateway's for a backend that is out of reach, and Redis's own for too many clients.
func isOutage(reply string) bool {
	text := strings.TrimPrefix(reply, "ERR ")
	switch code, _, _ := strings.Cut(text, " "); code {
	case "OOM", "TRYAGAIN", "CLUSTERDOWN", "BUSY", "LOADING", "READONLY", "MISCONF", "MASTERDOWN", "NOREPLICAS":
		return true
	}
	starts := []string{"the backend", "the connection to the backend", "the namespace is stopped", "max number of clients"}
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
}

// delete removes keys, and has the local tier forget them. That comes second: a
// read in between would otherwise bring the old value back.
func (c *Client) delete(ctx context.Context, keys []string) error {
	defer c.local.forget(keys...)
	for batch := range slices.Chunk(keys, batchSize) {
		bounded, cancel := context.WithTimeout(ctx, c.config.Timeout)
		err := c.redis.Do(bounded, c.redis.B().Del().Key(batch...).Build()).Error()
		cancel()
		if err != nil {
			return c.notInvalidated(err)
		}
	}
	return nil
}

func (c *Client) notInvalidated(err error) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return fmt.Errorf("sublet: invalidate: %w", err)
}

func (c *Client) outdateTags(ctx context.Context, s scope, tags []string) error {
	records := []string{s.key(cacheentry.EpochKey, ""), s.key(cacheentry.ClockKey, "")}
	defer c.local.forget(records[1])
	for batch := range slices.Chunk(tags, batchSize) {
		keys := slices.Clone(records)
		for _, tag := range batch {
			keys = append(keys, s.key(cacheentry.TagStem, tag))
		}
		if err := c.run(ctx, cacheentry.Scripts().Outdate, false, call{keys, []string{newToken()}})[0].Error(); err != nil {
			return c.notInvalidated(err)
		}
	}
	return nil
}
