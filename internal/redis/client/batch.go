package client

import (
	"errors"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// KeysPerCommand keeps a command on many keys short.
const KeysPerCommand = 256

// A Command is one framed command, and a key that says where on a Cluster it goes.
type Command struct {
	Key   string
	Bytes []byte
}

// A Sender is a Conn or a Client.
type Sender interface {
	// Send runs commands, and gives each one's index and reply to visit, for the
	// length of the call. visit may not use the sender.
	Send(commands []Command, visit func(i int, frame []byte)) error
}

// A Batch is commands for one exchange, each with what to do with its reply.
// The zero value is empty.
type Batch struct {
	buf      []byte
	commands []Command
	handlers []handler
	db       int
}

type handler struct {
	command string
	onReply func(frame []byte)
	try     func(frame []byte) (harmless bool)
}

// Add appends a command on a key, which only a Client needs. An error reply fails the
// batch, and any other goes to onReply, which may be nil.
func (b *Batch) Add(key string, onReply func(frame []byte), words ...string) {
	b.add(key, handler{command: words[0], onReply: onReply}, words)
}

// Try is Add for an onReply that also sees an error reply, and reports whether it is harmless.
func (b *Batch) Try(key string, onReply func(frame []byte) (harmless bool), words ...string) {
	b.add(key, handler{command: words[0], try: onReply}, words)
}

func (b *Batch) add(key string, h handler, words []string) {
	start := len(b.buf)
	b.buf = resp.AppendCommand(b.buf, words...)
	b.commands = append(b.commands, Command{key, b.buf[start:]})
	b.handlers = append(b.handlers, h)
}

// Select puts the commands that follow in a database. It is only for a Conn, which
// the batch must find in database 0, and leaves there.
func (b *Batch) Select(db int) {
	if db != b.db {
		b.db = db
		b.Add("", nil, "SELECT", strconv.Itoa(db))
	}
}

// Unlink appends the deletion of keys, which on a Cluster must share a slot. Unless deleted
// is nil, the number of those that existed is added to it.
func (b *Batch) Unlink(deleted *int, keys ...string) {
	var count func([]byte)
	if deleted != nil {
		count = func(frame []byte) { *deleted += int(resp.Integer(frame)) }
	}
	for some := range slices.Chunk(keys, KeysPerCommand) {
		b.Add(some[0], count, append([]string{"UNLINK"}, some...)...)
	}
}

// Len returns the number of commands.
func (b *Batch) Len() int { return len(b.commands) }

// Cap returns how many bytes of commands the batch has room for. It keeps that room when it runs.
func (b *Batch) Cap() int { return cap(b.buf) }

// Run sends the batch, and empties it. The first error reply comes back as a ReplyError.
func (b *Batch) Run(to Sender) error {
	if b.Len() == 0 {
		return nil
	}
	b.Select(0)
	var refusal error
	err := to.Send(b.commands, func(i int, frame []byte) {
		h := &b.handlers[i]
		harmless := h.try != nil && h.try(frame)
		switch {
		case !resp.IsError(frame) && h.onReply != nil:
			h.onReply(frame)
		case resp.IsError(frame) && !harmless && refusal == nil:
			refusal = &ReplyError{h.command, resp.Decode(frame).Text}
		}
	})
	*b = Batch{buf: b.buf[:0], commands: b.commands[:0], handlers: b.handlers[:0]}
	return errors.Join(err, refusal)
}
