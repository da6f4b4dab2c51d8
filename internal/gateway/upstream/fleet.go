package upstream

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// evictAfter is how long a server that is no longer a primary has to answer what it owes.
	evictAfter = time.Second
	// rememberFor is how long what a refusal showed of a slot is trusted.
	rememberFor  = time.Second
	spareBuffers = 256
	maxSpare     = 64 << 10
)

// A PoolSet is one loop's pools for one backend: one for each primary. Only that loop may use it.
type PoolSet struct {
	backend *Backend
	loop    *eventloop.Loop
	shape   *Shape
	pools   []*Pool
	former  []*Pool
	lead    *Node
	now     time.Duration

	// generation rises when what was aimed at the fleet before may no longer be sent.
	generation int
	// version rises when a slot may be sent to another pool than before.
	version  int
	troubled map[int]trouble // by slot
	spare    [][]byte
}

// A trouble is what a refusal showed of a slot.
type trouble struct {
	owner *Pool // if that is not the shape's
	until time.Duration
}

// NewPoolSet returns a fleet that has no pools until Update.
func NewPoolSet(backend *Backend, l *eventloop.Loop) *PoolSet {
	return &PoolSet{backend: backend, loop: l, troubled: map[int]trouble{}}
}

// Update moves the fleet to a shape, and reports whether that is another.
func (f *PoolSet) Update(shape *Shape, generation int) bool {
	f.generation = generation
	if shape == f.shape {
		return false
	}
	old := f.pools
	f.shape, f.pools, f.lead = shape, nil, shape.lead()
	for _, n := range shape.Nodes {
		if at := slices.IndexFunc(old, func(p *Pool) bool { return p.node == n }); at >= 0 {
			f.pools = append(f.pools, old[at])
		} else {
			f.pools = append(f.pools, newPool(f, n))
		}
	}
	for i, p := range f.pools {
		p.index = i
	}
	for _, p := range old {
		if !slices.Contains(f.pools, p) {
			p.retired, p.evictAt, f.former = true, p.now+evictAfter, append(f.former, p)
		}
	}
	for slot, t := range f.troubled {
		f.troubled[slot] = trouble{until: t.until}
	}
	f.version++
	return true
}

// Shape returns the shape that the fleet follows.
func (f *PoolSet) Shape() *Shape { return f.shape }

// All returns a pool for each of the shape's nodes. The slice is never modified.
func (f *PoolSet) All() []*Pool { return f.pools }

// Info returns what a server of the backend last said of itself.
func (f *PoolSet) Info() *ServerInfo { return f.lead.Info() }

// PoolOf returns the pool of the server that has a slot.
func (f *PoolSet) PoolOf(slot int) *Pool {
	if len(f.troubled) > 0 {
		if owner := f.troubled[slot].owner; owner != nil {
			return owner
		}
	}
	return f.pools[f.shape.Owner(slot)]
}

// IndexOf returns the Index of PoolOf(slot).
func (f *PoolSet) IndexOf(slot int) int {
	if len(f.troubled) > 0 {
		return f.PoolOf(slot).Index()
	}
	return f.shape.Owner(slot)
}

// Redirect returns the pool to which a reply from another redirects, or nil if the
// fleet has none such.
func (f *PoolSet) Redirect(from *Pool, spelled string) *Pool {
	if spelled == "" {
		return nil
	}
	if at := f.shape.Find(cluster.Address(spelled, from.node.endpoint().Host())); at >= 0 {
		return f.pools[at]
	}
	return nil
}

// note takes in a refusal. owner is set for a slot that has moved.
func (f *PoolSet) note(slot int, owner *Pool) {
	t := f.troubled[slot]
	if owner != nil && owner != f.PoolOf(slot) {
		t.owner = owner
		f.version++
	}
	t.until = f.now + rememberFor
	f.troubled[slot] = t
}

func (f *PoolSet) steady(slot int) bool { return len(f.troubled) == 0 || f.troubled[slot].until == 0 }

// Tick tells the fleet that time has passed.
func (f *PoolSet) Tick(elapsed time.Duration) {
	f.now, f.lead = f.now+elapsed, f.shape.lead()
	for slot, t := range f.troubled {
		if f.now > t.until {
			delete(f.troubled, slot)
			if t.owner != nil {
				f.version++
			}
		}
	}
	for _, p := range slices.Concat(f.pools, f.former) {
		p.Tick(elapsed)
	}
	f.former = slices.DeleteFunc(f.former, func(p *Pool) bool { return len(p.links) == 0 })
}

// AfterSharedLinks calls done once the servers have run all that is on the shared links now.
func (f *PoolSet) AfterSharedLinks(done func()) {
	b := &barrier{left: 1, done: done}
	for _, p := range f.pools {
		for _, l := range p.shared {
			if l != nil {
				b.left++
				l.SendOne(b, resp.AppendCommand(nil, "PING"))
			}
		}
	}
	b.Unanswered("")
}

type barrier struct {
	left int
	done func()
}

func (b *barrier) Reply(_ []byte, last bool) {
	if last {
		b.Unanswered("")
	}
}

func (b *barrier) Unanswered(Fault) {
	b.left--
	if b.left == 0 {
		b.done()
	}
}

// Retire has the fleet close each link once it owes nothing.
func (f *PoolSet) Retire() {
	for _, p := range f.pools {
		p.retired = true
	}
}

// Empty reports whether the fleet has no links.
func (f *PoolSet) Empty() bool {
	return len(f.former) == 0 && !slices.ContainsFunc(f.pools, func(p *Pool) bool { return len(p.links) > 0 })
}

// Close closes every link without telling anyone.
func (f *PoolSet) Close() {
	for _, p := range slices.Concat(f.pools, f.former) {
		for l := range p.links {
			l.Close()
		}
	}
}

func (f *PoolSet) takeBuffer() (buf []byte) {
	if last := len(f.spare) - 1; last >= 0 {
		buf, f.spare = f.spare[last], f.spare[:last]
	}
	return buf
}

func (f *PoolSet) giveBuffer(buf []byte) {
	if buf != nil && cap(buf) <= maxSpare && len(f.spare) < spareBuffers {
		f.spare = append(f.spare, buf[:0])
	}
}
