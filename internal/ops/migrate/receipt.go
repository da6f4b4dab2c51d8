package migrate

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// receiptsVersion is in the names of the records.
	receiptsVersion = "1"
	// receiptSize is about what one takes on the backend, with its part of the hash's table.
	receiptSize = 112
)

// The bits of a stored receipt's first byte.
const (
	receiptYielded = 1 << iota
	receiptByContents
)

// A receipt says what a follower last put under one name. A key that no longer fits its receipt has been written
// or deleted by the app. The zero one, which is not stored, fits a key that is missing.
type receipt struct {
	imprint imprint
	// yielded means that the key is the app's for good, whether it exists or not.
	yielded bool
	// byContents means that the feed may name the key although the app has left it alone: a hash's
	// fields expire, and some servers do not count a script's writes as those of its caller.
	byContents bool
	// reportedBy is the last run to count the key as a conflict, so that it does so once.
	reportedBy uint32
}

func (r receipt) zero() bool { return !r.yielded && !r.byContents && len(r.imprint) == 0 }

func (r receipt) encode() string {
	var flags byte
	if r.yielded {
		flags |= receiptYielded
	}
	if r.byContents {
		flags |= receiptByContents
	}
	text := binary.AppendUvarint([]byte{flags}, uint64(r.reportedBy))
	for _, part := range r.imprint {
		text = binary.BigEndian.AppendUint64(binary.AppendVarint(text, part.deadline), part.sum)
	}
	return string(text)
}

// decodeReceipt takes a damaged one to say that the key is the app's.
func decodeReceipt(text []byte) receipt {
	if len(text) == 0 {
		return receipt{}
	}
	run, n := binary.Uvarint(text[1:])
	if n <= 0 {
		return receipt{yielded: true}
	}
	r := receipt{yielded: text[0]&receiptYielded != 0, byContents: text[0]&receiptByContents != 0, reportedBy: uint32(run)}
	for text = text[1+n:]; len(text) > 0; text = text[n+8:] {
		var deadline int64
		deadline, n = binary.Varint(text)
		if n <= 0 || len(text) < n+8 {
			return receipt{yielded: true}
		}
		r.imprint = append(r.imprint, imprintPart{deadline, binary.BigEndian.Uint64(text[n:])})
	}
	return r
}

// followRecords names what a follower keeps on the backend, for one database of a namespace. They lie outside
// the namespace, so that the app's own flush leaves them, and in the slots of the keys that they are about.
type followRecords struct {
	stem    string
	cluster bool
}

func followStem(name keyspace.Name) string {
	return keyspace.Record("adopt", receiptsVersion, name.String(), "")
}

func recordsOf(name keyspace.Name, db int, cluster bool) followRecords {
	return followRecords{followStem(name) + strconv.Itoa(db) + ":", cluster}
}

// header is a hash that says which source the receipts are about, and which process may write them.
func (r followRecords) header() string { return r.stem + "source" }

func (r followRecords) slot(stored string) int {
	if r.cluster {
		return hashslot.Of(stored)
	}
	return 0
}

// receipt returns the hash and the field that hold a key's receipt.
func (r followRecords) receipt(stored string) (key, field string) {
	sum := sha256.Sum256([]byte(stored))
	return r.stem + "receipts:" + hashslot.Tag(r.slot(stored)), string(sum[:14])
}

func (r followRecords) drafts() string { return r.stem + "draft:" }

// draft returns the name under which one process builds a key.
func (r followRecords) draft(stored, token string) string {
	_, field := r.receipt(stored)
	return r.drafts() + hashslot.Tag(r.slot(stored)) + token + hex.EncodeToString([]byte(field))
}

// read returns the receipts of some keys, by their stored names.
func (r followRecords) read(s *endpoint, names []string) (map[string]receipt, error) {
	receipts, b := make(map[string]receipt, len(names)), s.batch()
	for _, name := range names {
		key, field := r.receipt(name)
		b.add(key, func(frame []byte) { receipts[name] = decodeReceipt([]byte(resp.Decode(frame).Text)) }, "HGET", key, field)
		b.demand.replies += 2 * shortReply
	}
	return receipts, b.run()
}

// write appends the command that stores a key's receipt.
func (r followRecords) write(b *batch, stored string, value receipt) {
	key, field := r.receipt(stored)
	if value.zero() {
		b.add(key, nil, "HDEL", key, field)
		return
	}
	text := value.encode()
	b.add(key, nil, "HSET", key, field, text)
	b.demand.stored += receiptSize + int64(len(text))
}

// deleteStarting deletes a backend's keys that start with a text, and counts them.
func (b *backend) deleteStarting(ctx context.Context, start string) (deleted int, err error) {
	removals := (&endpoint{label: "backend " + b.name, sender: b.Client}).batch()
	err = b.Scan(glob.Escape(start)+"*", fullStep, func(names []string) error {
		for _, name := range names {
			removals.unlink(&deleted, name)
		}
		return errors.Join(removals.run(), context.Cause(ctx))
	})
	return deleted, err
}

// Forget deletes the receipts of all the namespace's databases, and reports whether there were any.
func (n *Namespace) Forget(ctx context.Context) (found bool, err error) {
	if _, err := n.backend(n.Home()); err != nil {
		return false, err
	}
	for _, b := range n.backends { // It may have been moved since.
		if b.fault != nil {
			continue
		}
		running, err := b.connectionsNamed(followerStem(n.name))
		if err != nil {
			return found, err
		}
		if len(running) > 0 {
			return found, fmt.Errorf("`sublet adopt %s --follow` is still running: stop it first", n.name)
		}
		deleted, err := b.deleteStarting(ctx, followStem(n.name))
		if err != nil {
			return found, err
		}
		found = found || deleted > 0
	}
	return found, nil
}
