package keyindex

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// patience is how long a question waits for the pass, before its asker must show that it is still there.
	patience = 250 * time.Millisecond
	// scanStep is how many of the server's keys one step of the pass looks at.
	scanStep = 1000
	// An app without tenants needs no index if it has manyKeys, and more than one in commonShare
	// of the server's: a pass then costs less than to ask about each name.
	manyKeys    = 20_000
	commonShare = 4
	// minGarbage is how many names an index gains, at least, between two searches for those that are gone.
	minGarbage = 4 * PageNames
)

// Why an index ends.
var (
	errLapsed   = errors.New("nobody uses it")
	errRefused  = errors.New("the server has no change feed")
	errTooLarge = errors.New("the app's names take too much of the gateway's memory")
	errCommon   = errors.New("the app has much of the server's keys")
	errUnsteady = errors.New("the node's slots are changing")
	errReshaped = errors.New("the node has other slots now")
)

// An index is the names of one app on one server. Its goroutine does all the work, and
// so cannot drop a name whose key has been made again: that change is taken in later.
type index struct {
	subject

	registry *Registry
	slots    string
	built    atomic.Bool
	wake     chan struct{}

	mu    sync.Mutex
	queue []*question

	conn    *client.Conn
	feed    *client.ChangeFeed
	changes []byte
	waiting []*question
	used    time.Time

	names *set
	held  int64 // what the registry counts for them
	pass  client.Scan
	steps int
	found []byte // the last step's names, each in its frame, which are yet to be added
	// kept is how many names there were when all were last known to exist, and
	// pruned how far the search for those that are gone has got.
	kept   int
	pruned Position
}

func (x *index) enqueue(q *question) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.queue = append(x.queue, q)
	select {
	case x.wake <- struct{}{}:
	default:
	}
}

func (x *index) takeQuestions() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if slices.ContainsFunc(x.queue, func(q *question) bool { return !q.IfBuilt }) {
		x.used = time.Now()
	}
	x.waiting = append(x.waiting, x.queue...)
	x.queue = nil
}

func (x *index) run() {
	err := x.follow()
	pause := x.pauseAfter(err)
	x.registry.retire(x, pause)
	x.registry.bytes.Add(-x.held)
	if errors.Is(err, errTooLarge) || errors.Is(err, client.ErrOverflow) {
		x.registry.options.Logger.Warn("an app's keys are listed by passes over all of the backend's",
			x.server.LogAttrs("app", x.app.String(), "for", pause, "why", err)...)
	}
	x.takeQuestions()
	for _, q := range x.waiting {
		q.answer(findings{err: ErrUnavailable})
	}
}

// pauseAfter returns how long it would be a waste to begin again.
func (x *index) pauseAfter(err error) time.Duration {
	switch {
	case errors.Is(err, errTooLarge):
		return 10 * time.Minute
	case errors.Is(err, errRefused), errors.Is(err, errCommon), errors.Is(err, client.ErrOverflow):
		return time.Minute
	case errors.Is(err, errUnsteady), x.feed == nil:
		return time.Second
	}
	return 0
}

// follow serves questions until the index cannot, and returns why.
func (x *index) follow() (err error) {
	x.conn, err = x.server.Open(x.registry.life)
	if err != nil {
		return err
	}
	defer x.conn.Close()
	if err := x.checkSlots(); err != nil {
		return err
	}
	x.feed, err = x.openFeed()
	if err != nil {
		return err
	}
	defer x.feed.Close()
	x.pass.Match = x.app.Everything()
	x.used = time.Now()
	for err == nil {
		err = x.work()
	}
	return err
}

// checkSlots fails unless a Cluster's node has had the same slots all along. Keys may come and go with a slot unannounced.
func (x *index) checkSlots() error {
	if !x.server.Clustered() {
		return nil
	}
	nodes, err := x.conn.Do("CLUSTER", "NODES")
	if err == nil && !cluster.Steady(nodes.Text, x.slots) {
		return errUnsteady
	}
	return err
}

// work does the next thing that is to do, or waits for one.
func (x *index) work() error {
	x.takeQuestions()
	if err := x.takeChanges(); err != nil {
		return err
	}
	switch {
	case len(x.waiting) > 0 && !x.pass.Done():
		return x.build()
	case len(x.waiting) > 0:
		if err := x.answerWaiting(); err != nil {
			return err
		}
		return x.prune()
	case time.Since(x.used) >= x.registry.options.Lapse:
		return errLapsed
	case x.hasGarbage():
		return x.prune()
	}
	select {
	case <-x.wake:
	case <-x.feed.Changed():
	case <-x.feed.Done():
	case <-time.After(x.registry.options.Lapse - time.Since(x.used)):
	}
	return nil
}

func (x *index) takeChanges() error {
	x.changes = x.feed.Take(x.changes)
	for stored := range client.Keys(x.changes) {
		x.names.add(stored)
	}
	held := int64(x.names.bytes())
	x.registry.bytes.Add(held - x.held)
	x.held = held
	if !x.registry.mayHold(held) {
		return errTooLarge
	}
	return x.feed.Err()
}

// build takes one step of the pass.
func (x *index) build() error {
	prefixes := x.app.prefixes()
	keep := func(stored []byte) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(stored, []byte(prefix)) }) {
			x.found = resp.AppendBulk(x.found, stored)
			x.kept++
		}
	}
	var refusal error
	err := x.conn.PipelineWhile(x.pass.AppendStep(nil, scanStep), x.addFound, 1, func(frame []byte) { refusal = x.pass.ReadStep(frame, keep) })
	err = cmp.Or(err, refusal)
	x.steps++
	switch {
	case err != nil:
		return err
	case !x.app.Tenanted && x.kept >= manyKeys && x.kept*commonShare > x.steps*scanStep:
		return errCommon
	case x.pass.Done():
		x.addFound()
		x.found = nil
		x.built.Store(true)
		return nil
	}
	for len(x.waiting) > 0 && time.Since(x.waiting[0].asked) >= patience {
		x.waiting[0].answer(findings{err: ErrBuilding})
		x.waiting = x.waiting[1:]
	}
	return nil
}

func (x *index) addFound() {
	for stored := range client.Keys(x.found) {
		x.names.add(stored)
	}
	x.found = x.found[:0]
}

func (x *index) hasGarbage() bool {
	return x.pruned > 0 || x.names.count > x.kept+x.kept/2+minGarbage
}

// prune drops one page's names whose keys are gone, if there may be many such.
func (x *index) prune() error {
	if !x.hasGarbage() {
		return nil
	}
	q := new(question)
	q.keys, x.pruned = x.names.page(All(), x.pruned, func([]byte) bool { return true })
	err := x.confirm([]*question{q})
	if x.pruned == All().End {
		x.pruned, x.kept = 0, x.names.count
	}
	return err
}
