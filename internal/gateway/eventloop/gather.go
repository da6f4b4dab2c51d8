package eventloop

import (
	"slices"
	"time"
)

// gatherStep times gathering: output is kept back for one to two of these.
const gatherStep = 2 * time.Millisecond

// gathered holds the connections whose output may be waiting for more.
type gathered struct {
	conns []*Conn
	timer *time.Timer
}

// Gather keeps a little output back while it is on, for a few milliseconds at most:
// more is about to follow, and one system call for both costs half as much.
func (c *Conn) Gather(on bool) {
	if c.gathering && !on {
		c.markDirty()
	}
	c.gathering = on
}

// delaysFlush reports whether a connection's output should wait, and then sees to it that the wait ends.
func (l *Loop) delaysFlush(c *Conn) bool {
	if !c.gathering || c.state != open || c.Buffered() >= directSize {
		c.steps = 0
		return false
	}
	c.steps = max(c.steps, 1)
	if !c.listed {
		c.listed = true
		l.gathered.conns = append(l.gathered.conns, c)
		if len(l.gathered.conns) == 1 {
			l.awaitStep()
		}
	}
	return true
}

func (l *Loop) awaitStep() {
	if l.gathered.timer == nil {
		step := l.step
		l.gathered.timer = time.AfterFunc(gatherStep, func() { l.Post(step) })
	} else {
		l.gathered.timer.Reset(gatherStep)
	}
}

func (l *Loop) step() {
	l.gathered.conns = slices.DeleteFunc(l.gathered.conns, func(c *Conn) bool {
		c.listed = c.steps == 1
		if c.listed {
			c.steps++
		} else if c.steps > 1 {
			c.Gather(false)
		}
		return !c.listed
	})
	if len(l.gathered.conns) > 0 {
		l.awaitStep()
	}
}
