// Package operator lets the control plane work inside a namespace. It goes through
// a gateway in this process, so it need not know where or how keys are stored, and
// its deletes cancel the shield's loads as any client's do.
package operator

import (
	"context"
	"errors"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keysPerCommand keeps each delete short.
const keysPerCommand = 256

// An Opener returns an operator's connection to a namespace, which closes when
// ctx ends. No rule or limit of the app holds for it, and it is not counted.
type Opener func(ctx context.Context, name keyspace.Name) (*client.Conn, error)

// A Key is a key as its namespace sees it.
type Key struct {
	DB   int    `json:"db"`
	Name string `json:"key"`
}

// Walk gives visit the keys that match a pattern, in all databases, a step at a
// time. A step may have none, and a key may come twice. visit may use c.
func Walk(c *client.Conn, pattern string, visit func([]Key) error) error {
	for cursor := "0"; ; {
		reply, err := c.Call("SUBLET", "SCAN", cursor, pattern)
		if err != nil {
			return err
		}
		var keys []Key
		for found := reply.Elems[1].Elems; len(found) > 0; found = found[2:] {
			if glob.Match(pattern, found[1].Text) {
				keys = append(keys, Key{found[0].Int(), found[1].Text})
			}
		}
		if err := visit(keys); err != nil {
			return err
		}
		cursor = reply.Elems[0].Text
		if cursor == "0" {
			return nil
		}
	}
}

// Tenants gives visit those of an app's tenants that have loads under way, scripts
// or functions, whether or not they have keys. One may come twice.
func Tenants(c *client.Conn, visit func(tenant string)) error {
	for cursor := "0"; ; {
		reply, err := c.Call("SUBLET", "TENANTS", cursor)
		if err != nil {
			return err
		}
		for _, tenant := range reply.Elems[1].Texts() {
			visit(tenant)
		}
		cursor = reply.Elems[0].Text
		if cursor == "0" {
			return nil
		}
	}
}

// A Batch is commands for one exchange. It leaves its connection in database 0.
type Batch struct {
	request []byte
	replies []func(frame []byte)
	db      int
}

// Add appends a command. If then is nil, an error reply fails the batch.
func (b *Batch) Add(db int, then func(frame []byte), command ...string) {
	b.use(db)
	b.request, b.replies = resp.AppendCommand(b.request, command...), append(b.replies, then)
}

func (b *Batch) use(db int) {
	if db != b.db {
		b.db, b.request, b.replies = db, resp.AppendCommand(b.request, "SELECT", strconv.Itoa(db)), append(b.replies, nil)
	}
}

// Unlink appends the deletion of keys.
func (b *Batch) Unlink(keys []Key) {
	var byDB [keyspace.Databases][]string
	for _, key := range keys {
		byDB[key.DB] = append(byDB[key.DB], key.Name)
	}
	for db, names := range byDB {
		for len(names) > 0 {
			n := min(len(names), keysPerCommand)
			b.Add(db, nil, append([]string{"UNLINK"}, names[:n]...)...)
			names = names[n:]
		}
	}
}

// CancelLoads appends what dooms the shield's loads of all a tenant's keys, or for
// "" of the namespace's own.
func (b *Batch) CancelLoads(tenant string) { b.Add(b.db, nil, "SUBLET", "CANCEL", tenant) }

// Run sends the batch, and empties it.
func (b *Batch) Run(c *client.Conn) error {
	if len(b.replies) == 0 {
		return nil
	}
	b.use(0)
	var refusal error
	replies := b.replies
	err := c.Pipeline(b.request, len(replies), func(frame []byte) {
		if replies[0] != nil {
			replies[0](frame)
		} else if refusal == nil {
			refusal = Refusal(frame)
		}
		replies = replies[1:]
	})
	*b = Batch{}
	return errors.Join(err, refusal)
}

// Refusal returns an error reply as an error, and nil for any other.
func Refusal(frame []byte) error {
	if resp.IsError(frame) {
		return errors.New(resp.Decode(frame).Text)
	}
	return nil
}
