package gateway

import (
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
)

const (
	// censusPatience is how long INFO waits for a count of keys.
	censusPatience = time.Second
	// After a count, the next waits for censusRest times as long as it took.
	censusRest = 20
	// censusLife is how long a count is shown once another is due.
	censusLife = 10 * time.Minute
	// maxCensuses is how many counts a gateway makes at once.
	maxCensuses   = 4
	censusTimeout = 10 * time.Minute
)

// censuses count keys in the background, for the forms of INFO that must stay quick however large the namespace is.
type censuses struct {
	mu      sync.Mutex
	byName  map[keyspace.Name]*census
	running int
	pruned  time.Time
	rested  time.Time // when the last count of any namespace has had its rest
}

// A renewal says whether an INFO may start a census.
type renewal uint8

const (
	renewNever renewal = iota
	// renewAtLeisure is for INFOs that nobody may read, which thousands of tenants can send at once.
	renewAtLeisure
	renewIfDue
)

type census struct {
	lines string // of the section Keyspace
	took  time.Duration
	due   time.Time
	ended chan struct{} // nil unless a count is under way
	late  time.Time     // after which nobody waits for that
}

func (c *census) expired(now time.Time) bool { return c.ended == nil && now.Sub(c.due) > censusLife }

// lastCensus returns the lines of a namespace's last count, if any. It may start the next.
// If that is worth waiting for, it also returns a channel which is closed at its end.
func (g *Gateway) lastCensus(name keyspace.Name, when renewal) (lines string, next <-chan struct{}) {
	all, now := &g.censuses, time.Now()
	all.mu.Lock()
	defer all.mu.Unlock()
	if now.Sub(all.pruned) > censusLife {
		maps.DeleteFunc(all.byName, func(_ keyspace.Name, c *census) bool { return c.expired(now) })
		all.pruned = now
	}
	renew := when == renewIfDue || (when == renewAtLeisure && all.running == 0 && now.After(all.rested))
	c := all.byName[name]
	if c == nil || c.expired(now) {
		c = new(census)
	}
	if renew && c.ended == nil && now.After(c.due) && all.running < maxCensuses {
		if all.byName == nil {
			all.byName = map[keyspace.Name]*census{}
		}
		all.running++
		all.byName[name] = c
		c.ended, c.late = make(chan struct{}), now.Add(censusPatience)
		go g.takeCensus(name, c)
	}
	if renew && c.took < censusPatience && now.Before(c.late) {
		return c.lines, c.ended
	}
	return c.lines, nil
}

func (g *Gateway) takeCensus(name keyspace.Name, c *census) {
	began := time.Now()
	lines := g.countKeys(name)
	all := &g.censuses
	all.mu.Lock()
	defer all.mu.Unlock()
	all.running--
	c.lines, c.took = lines, time.Since(began)
	c.due = time.Now().Add(censusRest * c.took)
	all.rested = c.due
	close(c.ended)
	c.ended = nil
}

// countKeys returns no lines if it fails.
func (g *Gateway) countKeys(name keyspace.Name) string {
	socket, err := g.DialOperator(g.life, name)
	if err != nil {
		return ""
	}
	conn := client.NewConn(g.life, socket, censusTimeout)
	defer conn.Close()
	reply, err := conn.Do("INFO", "keyspace")
	if err != nil || reply.IsError() {
		return ""
	}
	_, lines, _ := strings.Cut(reply.Text, "\r\n")
	return lines
}

// replyWithCensus answers INFO with the key counts of a census.
func (s *session) replyWithCensus(wanted []string, renew renewal) {
	g, name := s.thread.gateway, s.ns.name
	lines, next := g.lastCensus(name, renew)
	if next == nil {
		s.out.reply(s.infoReply(wanted, lines))
		return
	}
	s.suspend(waitCommand)
	go func() {
		select {
		case <-next:
		case <-time.After(censusPatience):
		}
		lines, _ := g.lastCensus(name, renewNever)
		s.thread.loop.Post(func() {
			if s.state != closed {
				s.resume(waitCommand)
				s.out.reply(s.infoReply(wanted, lines))
			}
		})
	}()
}
