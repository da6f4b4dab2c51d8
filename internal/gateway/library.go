package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// findLibraryScript returns the cache library's script that a command runs, if it
// runs one. Those are short and known, so they run where other scripts are denied
// or held back, and no namespace needs to store them.
func findLibraryScript(spec *command.Spec, args [][]byte) *cacheentry.Script {
	if len(args) < 2 {
		return nil
	}
	bySHA := len(spec.Name) >= len("evalsha") && spec.Name[4] == 's'
	for _, known := range cacheentry.Scripts().All() {
		if (bySHA && string(args[1]) == known.Digest) || (!bySHA && string(args[1]) == known.Body) {
			return known
		}
	}
	return nil
}

// wrapLibraryScript returns one of the library's scripts as the backend must see it.
func (c *call) wrapLibraryScript(known *cacheentry.Script) lua.Use {
	wrapped, globals := c.s.thread.library[known], c.serverInfo().Globals
	if wrapped == nil || wrapped.Globals != globals {
		wrapped, _ = lua.New(known.Body, globals)
		c.s.thread.library[known] = wrapped
	}
	return lua.Use{Script: wrapped}
}

// refuseLibrary answers one of the library's scripts for a spread namespace. So that has
// no entries, and an operator nothing to outdate.
func (c *call) refuseLibrary() translation {
	if c.s.isOperator {
		return translation{reply: []byte(replyOK)}
	}
	return failure("ERR the cache library needs a tenant's keys in one slot, and this app has `placement: spread`")
}

// fastRead reports whether the command is the library's read of an entry without a script.
func (c *call) fastRead() (cacheentry.FastRead, bool) {
	if r := &c.request; c.spec.Is(command.LookupEach) && len(r.Args) == 4 {
		return cacheentry.ParseFastRead(r.Args[3])
	}
	return cacheentry.FastRead{}, false
}

// countFastRead counts only a hit. After anything else the library runs its script, which is counted.
func countFastRead(read cacheentry.FastRead, counters *counter.Set) onReply {
	return func(frame []byte) []byte {
		if _, left := fastReadResult(read, frame); left > 0 {
			counters.Hits.Add(1)
		}
		return frame
	}
}

// fastReadResult returns the entry in the reply to a fast read, and how long it stays a hit: 0 if it is not sure to be one.
func fastReadResult(read cacheentry.FastRead, frame []byte) (stored []byte, left time.Duration) {
	_, values := resp.Elements(frame)
	stored, values, ok := resp.CutBulk(values)
	if !ok {
		return nil, 0
	}
	epoch, _, _ := resp.CutBulk(values)
	return stored, cacheentry.Left(read, stored, epoch)
}
