package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// A step is an eighth of the room that is left, since its bytes are in several buffers at once.
	stepPart     = 8
	smallestStep = 4 << 10
	// ownBuffer is how much of a reply fits in the buffer that every connection has.
	ownBuffer = 16 << 10
	// A server keeps a histogram of latencies for each command, from its first use on.
	histogram = 25 << 10
	// workingRoom is what a copy's connections and first commands may take on a server, and a move's twice that.
	workingRoom = 512 << 10
	// A reading of the servers' memory holds for a step's bytes, and no longer than readEvery.
	readEvery = 20 * time.Millisecond
)

// A RoomError says that going on would cost somebody keys or writes, or has. Trying again does not help.
type RoomError struct {
	text string
	// limit means that a configured limit is in the way, and not a server.
	limit bool
}

func (e *RoomError) Error() string { return e.text }

func noRoom(format string, args ...any) error { return &RoomError{text: fmt.Sprintf(format, args...)} }

func pastLimit(format string, args ...any) error {
	return &RoomError{text: fmt.Sprintf(format, args...), limit: true}
}

// A demand is the memory that an exchange asks for.
type demand struct {
	replies int64 // for as long as they wait to be read
	stored  int64
	// resizeBytes is what a large key may take at once, when its own table doubles.
	resizeBytes int64
	keys        int64 // new to the database
}

func (d demand) plus(other demand) demand {
	return demand{d.replies + other.replies, d.stored + other.stored, max(d.resizeBytes, other.resizeBytes), d.keys + other.keys}
}

// A serverMemory is one server's memory.
type serverMemory struct {
	share.Info

	label   string
	client  *client.Client
	address string
	fields  client.Info

	// A target gets keys. Its peak is the most that it was expected to hold.
	target bool
	peak   int64
}

func newServerMemory(label string, c *client.Client, address string) *serverMemory {
	return &serverMemory{label: label, client: c, address: address}
}

func (g *serverMemory) read() error {
	fields, err := g.client.InfoAt(g.address)
	if err != nil {
		return fmt.Errorf("%s: %w", g.label, err)
	}
	g.fields = fields
	g.Info = share.ReadInfo(g.fields)
	return nil
}

func (g *serverMemory) free() int64 { return max(g.MaxMemory-g.Used, 0) }

// evicts reports whether the server would evict once it is full.
func (g *serverMemory) evicts() bool {
	policy := settings.EvictionLike(g.Policy)
	return g.MaxMemory > 0 && (policy == settings.AllKeys || (policy == settings.Volatile && g.Expiring > 0))
}

// checkWorkingRoom fails if a server would evict for a job's own connections and commands.
func (g *serverMemory) checkWorkingRoom(need int64) error {
	if g.evicts() && need > g.free() {
		return noRoom("%s has no room to work in: connections and replies need about %s on %s, which has %s free, and would evict keys for them. "+
			"Raise its maxmemory by that much, or set its maxmemory-policy to noeviction meanwhile", g.label, units.Bytes(need), g.address, units.Bytes(g.free()))
	}
	return nil
}

// unused returns a function that counts those of some commands for which the server has yet to make a histogram.
func (g *serverMemory) unused() (func(commands []string) int64, error) {
	const stem = "latency_percentiles_usec_"
	reply, err := g.client.CallAt(g.address, "INFO", "latencystats")
	return func(commands []string) (n int64) {
		for _, command := range commands {
			if strings.Contains(reply.Text, stem) && !strings.Contains(reply.Text, stem+command+":") {
				n++
			}
		}
		return n
	}, err
}

// reserve is what a copy leaves free for other clients' buffers. A check asks for twice as much.
func (g *serverMemory) reserve() int64 { return min(max(g.MaxMemory/100, 96<<10), 32<<20) }

// tables returns what database 0's tables take if they double for some more keys, and TTLs.
func (g *serverMemory) tables(keys, expiring int64) int64 {
	return doubling(g.fields.Part("db0", "keys"), keys) + doubling(g.fields.Part("db0", "expires"), expiring)
}

// doubling returns the size of the last table that some more entries need. Redis makes one
// at a power of two entries, of 16 bytes for each, and Valkey at 7/8 of that, of as many bytes.
func doubling(entries, more int64) (bytes int64) {
	for full := int64(8); more > 0 && full/8*7 < entries+more; full *= 2 {
		if entries <= full/8*7 || (entries <= full && full < entries+more) {
			bytes = 16 * full
		}
	}
	return bytes
}

// A memoryGuard stops a job before it makes a server evict or refuse, and once one has evicted.
// A nil one watches nothing.
type memoryGuard struct {
	servers []*serverMemory
	// onlyReads means that it just keeps the steps small. The job is then a client like any other,
	// which a full server serves, and to which an evicted key is a deleted one.
	onlyReads bool
	// renames means that nothing is copied, so that only a server which evicts needs room.
	renames bool
	// unspent is what the script that renames takes when it first runs, with its commands.
	unspent int64
	// recheck is called when a target has passed its peak, and serve might evict there.
	// It takes a while, and meanwhile is called between its exchanges.
	recheck, meanwhile func() error
	rechecking         bool

	evicted map[string]int64 // by run_id, so that it outlasts the gauges
	readAt  time.Time
	spent   demand // since then
}

func newMemoryGuard() *memoryGuard { return &memoryGuard{evicted: map[string]int64{}} }

// add returns the memory of a server, which is watched from now on.
func (w *memoryGuard) add(label string, c *client.Client, address string) *serverMemory {
	for _, g := range w.servers {
		if g.client == c && g.address == address {
			return g
		}
	}
	g := newServerMemory(label, c, address)
	w.servers = append(w.servers, g)
	w.readAt = time.Time{}
	return g
}

// expect takes the targets of a load that has passed its check.
func (w *memoryGuard) expect(l *load) {
	for address, p := range l.parts {
		if len(p.coming) > 0 && l.Servers().Find(address) >= 0 {
			g := w.add(p.label, l.Client, address)
			g.target, g.peak = true, p.peak
		}
	}
}

// read fails if a server has evicted since the guard first saw it.
func (w *memoryGuard) read() error {
	for _, g := range w.servers {
		if err := g.read(); err != nil {
			return err
		}
		run := g.fields["run_id"] + g.address
		if before, seen := w.evicted[run]; seen && g.Evicted > before && !w.onlyReads {
			return noRoom("%s has evicted %s on %s meanwhile: raise its maxmemory of %s, or stop what else fills it",
				g.label, units.Count(int(g.Evicted-before), "key"), g.address, units.Bytes(g.MaxMemory))
		}
		w.evicted[run] = g.Evicted
	}
	w.readAt, w.spent = time.Now(), demand{}
	return nil
}

// begin takes the first reading, and fails if a server lacks the room to work in.
func (w *memoryGuard) begin(need int64) error {
	err := w.read()
	for _, g := range w.servers {
		err = cmp.Or(err, g.checkWorkingRoom(need))
	}
	return err
}

// stores reports whether what is written to a server needs room there.
func (w *memoryGuard) stores(g *serverMemory) bool {
	return g.target && g.MaxMemory > 0 && (!w.renames || g.evicts())
}

func (w *memoryGuard) room(g *serverMemory) int64 {
	if g.target && !w.renames {
		return g.free() - g.reserve()
	}
	return g.free()
}

// step returns how many bytes of keys one exchange may carry.
func (w *memoryGuard) step() int64 {
	step := int64(bytesPerStep)
	if w == nil {
		return step
	}
	for _, g := range w.servers {
		if g.evicts() || w.stores(g) {
			step = min(step, w.room(g)/stepPart)
		}
	}
	return max(step, smallestStep)
}

// keysPerStep returns how many keys one exchange may name.
func (w *memoryGuard) keysPerStep() int { return int(min(w.step()/128, keysPerStep)) }

// admit fails if a server lacks the room for an exchange.
func (w *memoryGuard) admit(d demand) error {
	if w == nil || d == (demand{}) {
		return nil
	}
	if w.onlyReads {
		if time.Since(w.readAt) < readEvery {
			return nil
		}
		return w.read()
	}
	if w.rechecking && w.meanwhile != nil {
		if err := w.meanwhile(); err != nil {
			return err
		}
	}
	total := w.spent.plus(d)
	if total.replies+total.stored < w.step() && time.Since(w.readAt) < readEvery && w.fits(total) == nil {
		w.spent = total
		return nil
	}
	if err := w.read(); err != nil {
		return err
	}
	if err := w.fits(d); err != nil {
		return err
	}
	if slices.ContainsFunc(w.servers, w.overfull) && w.recheck != nil && !w.rechecking {
		if err := w.checkAgain(); err != nil {
			return err
		}
		return w.admit(d)
	}
	w.spent = d
	return nil
}

func (w *memoryGuard) overfull(g *serverMemory) bool {
	return w.stores(g) && g.Used > max(g.peak, share.ServerMarks(g.MaxMemory).Soft)
}

func (w *memoryGuard) checkAgain() error {
	w.rechecking = true
	defer func() { w.rechecking = false }()
	err := w.recheck()
	for _, g := range w.servers {
		g.peak = max(g.peak, g.Used+g.reserve())
	}
	return err
}

func (w *memoryGuard) fits(d demand) error {
	for _, g := range w.servers {
		replies := 2 * max(d.replies-ownBuffer, 0)
		if !w.renames { // Another type of key may come, with commands of its own.
			replies += 2 * histogram
		}
		if err := g.checkWorkingRoom(replies); err != nil {
			return err
		}
		need := d.stored + d.resizeBytes + g.tables(d.keys, d.keys)
		if w.stores(g) && d.stored > 0 && need > w.room(g) {
			return noRoom("%s has run out of room: the next step needs about %s on %s, which has %s to spare. Raise its maxmemory of %s",
				g.label, units.Bytes(need), g.address, units.Bytes(max(w.room(g), 0)), units.Bytes(g.MaxMemory))
		}
	}
	return nil
}
