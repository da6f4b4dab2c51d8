package gateway

const maxDeferred = 1024

// A deferredReply is one that is not ready, though later commands have run. Their replies wait behind it.
type deferredReply struct {
	filled bool
	reply  []byte
	after  []byte
}

// write gives the client bytes, behind any deferred replies.
func (o *output) write(data []byte) {
	if o.deferred.Len() == 0 {
		o.s.conn.Write(data)
		return
	}
	last := *o.deferred.Back()
	last.after = append(last.after, data...)
	o.queued += len(data)
}

// deferReply leaves room for the reply that is due next.
func (o *output) deferReply() *deferredReply {
	d := new(deferredReply)
	*o.deferred.Push() = d
	return d
}

func (o *output) fill(d *deferredReply, reply []byte) {
	s := o.s
	if s.state == closed {
		return
	}
	d.filled, d.reply = true, reply
	o.queued += len(reply)
	s.memory.enforce() // One value may fill many, and is copied for each.
	if s.state == closed {
		return
	}
	for o.deferred.Len() > 0 && (*o.deferred.Front()).filled {
		first := *o.deferred.Front()
		o.deferred.Pop()
		s.conn.Write(first.reply)
		s.conn.Write(first.after)
		o.queued -= len(first.reply) + len(first.after)
	}
	if o.pending.Len() == 0 {
		s.resume(waitReplies)
	}
	s.wake()
}
