package eventloop

// leadBatch is how many commits are worth a write of their own. Each write costs both sides as much as about 20 commands.
const leadBatch = 128

// Lead has c written before the turn's other connections, and lets Hasten write it sooner still.
// Its handler is not told of those writes. It is for a server that all clients wait for, which can then work while the loop does.
func (c *Conn) Lead() { c.leads = true }

// countCommit notes one more piece of output.
func (c *Conn) countCommit() {
	if !c.leads {
		return
	}
	c.commits++
	if c.commits == leadBatch {
		c.loop.ripe = append(c.loop.ripe, c)
	}
}

// Hasten writes the leading connections that have a batch queued, without waiting for the end of the turn.
// Call it where their output may be cut. It calls no handler.
func (l *Loop) Hasten() {
	if len(l.ripe) > 0 {
		l.sendRipe()
	}
}

func (l *Loop) sendRipe() {
	l.turn++
	for _, c := range l.ripe {
		c.sendEarly()
	}
	clear(l.ripe)
	l.ripe = l.ripe[:0]
}

// sendEarly leaves c dirty, so that its flush finds any error again, and reports that.
func (c *Conn) sendEarly() {
	c.commits = 0
	if c.state == open && c.driverConn != nil {
		_, _ = c.send()
	}
}

func (l *Loop) sendLeaders() {
	l.Hasten()
	for _, c := range l.dirty {
		if c.commits > 0 {
			c.sendEarly()
		}
	}
}
