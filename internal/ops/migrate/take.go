package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// renamesPerStep keeps one call of the script to about a millisecond.
	renamesPerStep = 64
	// scriptRoom is what a server needs for the script, and one call of it.
	scriptRoom = 16 << 10
)

// renameScript takes pairs of an old name in the database ARGV[1] and a new one in database 0.
// MOVE keeps a name, so a key goes under one that is free in both, and gets its old one back
// if the move fails. A transaction would be refused by a server that is full.
const renameScript = `#!lua flags=allow-oom
local db, results = ARGV[1], {}
local function has(n, key)
  if db ~= '0' then redis.call('select', n) end
  return redis.call('exists', key) == 1
end
for i = 1, #KEYS, 2 do
  local old, new, result = KEYS[i], KEYS[i + 1], 1
  if has(0, new) then result = 0
  elseif not has(db, old) then result = -1
  elseif db == '0' then redis.call('rename', old, new)
  else
    local via = new
    while has(0, via) or has(db, via) do via = via .. '~' end
    redis.call('rename', old, via)
    local moved = redis.pcall('move', via, 0)
    if moved ~= 1 then
      redis.call('rename', via, old)
      return moved
    end
    if via ~= new then
      redis.call('select', 0)
      redis.call('rename', via, new)
    end
  end
  results[#results + 1] = result
end
return results`

// beginRenames has both endpoints work straight on the backend that the source is.
func (a *adopter) beginRenames(ctx context.Context) (err error) {
	if !a.home.is(a.sourceIDs) {
		return fmt.Errorf("--take renames keys within one server, and the source is not the backend %s, where %s lives: "+
			"leave out --take, to copy them", a.home.name, a.name)
	}
	// The source's address may be a replica's. And on a server that is full, each connection counts.
	a.source.Close()
	a.source = a.home.Client
	if err := a.checkUnmoved(); err != nil {
		return err
	}
	reads, writes := strings.Fields("time scan type memory|usage pexpiretime hpexpiretime"), strings.Fields("hrandfield pttl eval exists rename")
	if a.SourceDB != 0 {
		if a.source, err = a.dial(ctx, a.settings.Backends[a.home.name]); err != nil {
			return err
		}
		reads = append(reads, "select")
		writes = append(writes, "move")
	}
	a.guard.renames = true
	var forReads int64
	for _, p := range a.home.Servers().Primaries {
		g := a.guard.add("backend "+a.home.name, a.home.Client, p.Address)
		unused, err := g.unused()
		if err != nil {
			return err
		}
		forReads = max(forReads, histogram*unused(reads))
		a.guard.unspent = max(a.guard.unspent, histogram*unused(writes)+scriptRoom)
	}
	return a.guard.begin(forReads + a.guard.unspent)
}

// checkUnmoved fails if the app has a move under way, or has had one since the start. No gateway holds direct writes back for a switch.
func (a *adopter) checkUnmoved() error {
	records, err := placement.Read(placement.Through(a.home.Client))
	if err != nil {
		return fmt.Errorf("backend %s: %w", a.home.name, err)
	}
	for name, r := range records.Moves {
		switch {
		case name.AppName() != a.name.AppName():
		case !r.Settled():
			return fatalError{unsettled(name, r)}
		case r.Number > a.view.Moves[name].Number:
			return fatalError{fmt.Errorf("%s has been moved meanwhile", name)}
		}
	}
	return a.undisturbed()
}

// checkRename says why a key cannot get a stored name on a backend by being renamed.
func (a *adopter) checkRename(name, stored string, b *backend) error {
	var why string
	switch {
	case !b.is(a.sourceIDs):
		why = "its tenant lives on another server, the backend " + b.name
	case b.Servers().Cluster && hashslot.Of(name) != hashslot.Of(stored):
		why = "a Cluster renames only within a slot, and its new name is in another"
	case a.SourceDB == 0 && strings.HasPrefix(stored, a.Prefix) && !a.foreign(stored):
		why = "its new name has the prefix too, and would be taken again"
	default:
		return nil
	}
	return fmt.Errorf("--take cannot rename %.200q: %s. Leave out --take, to copy the keys", name, why)
}

// rename puts keys in place, each at once or not at all, and returns those that it has.
func (a *adopter) rename(items []*keyInfo) (placed []*keyInfo, err error) {
	if len(items) == 0 {
		return nil, nil
	}
	if err := a.checkUnmoved(); err != nil {
		return nil, err
	}
	perCall := renamesPerStep
	if a.to.cluster {
		perCall = 1
	}
	for step := range slices.Chunk(items, renamesPerStep) {
		b := a.to.batch()
		for call := range slices.Chunk(step, perCall) {
			words := []string{"EVAL", renameScript, strconv.Itoa(2 * len(call))}
			for _, it := range call {
				words = append(words, it.name, it.targetKey)
				b.demand.stored += lengthening(it.name, it.targetKey) + 1
				b.demand.keys += int64(min(a.SourceDB, 1))
			}
			b.add(call[0].name, func(frame []byte) {
				for i, result := range resp.Decode(frame).Elems {
					switch it := call[i]; {
					case result.Int() == 1:
						placed = append(placed, it)
					case result.Int() == 0:
						a.result.Conflicts.add(a.bare(it))
					case !it.gone():
						a.result.Changed.add(a.bare(it))
					}
				}
			}, append(words, strconv.Itoa(a.SourceDB))...)
		}
		if err := cmp.Or(b.run(), a.checkpoint()); err != nil {
			return placed, err
		}
		a.guard.unspent = 0
	}
	return placed, nil
}

// offerTake adds the other way out to a refusal for want of room, if it would help.
func (a *adopter) offerTake(err error, renamable bool) error {
	if refusal, ok := errors.AsType[*RoomError](err); ok && renamable && !a.Take && !refusal.limit {
		if a.Follow {
			return fmt.Errorf("%w; or stop the app and pass --take in place of --follow, which renames the keys and so needs no room for a copy", err)
		}
		return fmt.Errorf("%w; or pass --take, which renames the keys and so needs no room for a copy", err)
	}
	return err
}
