package migrate

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/backupfile"
	"github.com/sublet/sublet/internal/redis/client"
)

// The first words of a backup's records. docs/backup.md says what follows each.
const (
	recordHeader   = "backup"
	recordKey      = "key"
	recordBegin    = "begin"
	recordItems    = "items"
	recordTimed    = "timed"
	recordStream   = "stream"
	recordGroup    = "group"
	recordConsumer = "consumer"
	recordPending  = "pending"
	recordEntry    = "entry"
	recordEnd      = "end"
	recordDrop     = "drop"
	recordScript   = "script"
	recordLibrary  = "library"
)

const (
	// kindDump stands for any type in a backup, where the contents are a DUMP.
	kindDump = "dump"
	// keyFields is how many words a key or begin record has before its contents.
	keyFields     = 7
	longestString = 512 << 20
	// A collection of more than packedWords is a table, in which each takes at least tableWord beyond its text.
	packedWords, tableWord = 1024, 16
)

// An Origin says what a backup is of.
type Origin struct {
	Login keyspace.Name
	// spelling is that of an app whose tenants are in the backup.
	spelling *keyspace.Spelling
}

// BackupOf returns a check that a backup's first record names a login.
func BackupOf(login keyspace.Name) func(first []string) error {
	return func(first []string) error {
		d := &decoder{origin: new(Origin)}
		d.header(first)
		switch {
		case d.bad:
			return backupfile.ErrDamaged
		case d.origin.Login != login:
			return fmt.Errorf("is a backup of %s, not of %s", d.origin.Login, login)
		}
		return nil
	}
}

// A savedKey is a key in a backup, as far as that has been read. Its name is as its
// tenant sees it, and its targetKey is for whoever reads it to set.
type savedKey struct {
	keyInfo

	db     int
	tenant string
	// length is a string's, or the number of a stream's entries.
	length int
	stream *stream

	// bytes and words are what its contents have had so far.
	bytes, words int
	lastEntry    client.StreamID
}

// weight returns the memory that the key needs, without its name. The backup's own figure may be too low.
func (k *savedKey) weight() int64 {
	least := k.bytes + guessedElement/4
	switch {
	case k.kind == kindStream: // Entries share their fields' names.
		least = least/4 + k.words
	case k.kind == kindList || k.words <= packedWords:
		least += k.words
	default:
		least += tableWord * k.words
	}
	return max(k.size, int64(least))
}

// A visitor takes what a backup holds. Each key gets begin, its pages or entries, and then end.
type visitor interface {
	// begin is told whether all of the key is in one page.
	begin(k *savedKey, whole bool) error
	page(k *savedKey, p *page) error
	entry(k *savedKey, id client.StreamID, fields []string) error
	// end may find that the key is marked as replaced, and so does not count.
	end(k *savedKey) error
	code(kind, tenant, text string) error
}

// A decoder gives a visitor only what makes sense, whatever the records say.
type decoder struct {
	visitor

	origin *Origin
	begun  bool
	key    *savedKey
	group  *group
	// bad is set by whatever finds fault with the record in hand.
	bad bool
}

// decode sets origin before it gives the visitor anything.
func decode(file *backupfile.Reader, origin *Origin, v visitor) error {
	d, count := &decoder{visitor: v, origin: origin}, 0
	err := file.Each(func(words []string) error {
		count++
		if err := d.record(words); err != nil || !d.bad {
			return err
		}
		return fmt.Errorf("%w: record %d makes no sense", backupfile.ErrDamaged, count)
	})
	if err == nil && (d.key != nil || !d.begun) {
		return fmt.Errorf("%w: records are missing at its end", backupfile.ErrDamaged)
	}
	return err
}

// holds notes a fault unless ok, and reports whether the record is sound so far.
func (d *decoder) holds(ok bool) bool {
	d.bad = d.bad || !ok
	return !d.bad
}

func (d *decoder) number(word string, least, most int64) int64 {
	n, err := strconv.ParseInt(word, 10, 64)
	d.holds(err == nil && n >= least && n <= most)
	return n
}

func (d *decoder) time(word string) int64 { return d.number(word, 0, math.MaxInt64) }

func (d *decoder) id(word string) client.StreamID {
	id := client.ParseStreamID(word)
	d.holds(id.String() == word)
	return id
}

func (d *decoder) tenant(word string) string {
	d.holds(word == "" || (d.origin.spelling != nil && keyspace.ValidTenant(word)))
	return word
}

func (d *decoder) record(words []string) error {
	switch kind, rest := words[0], words[1:]; {
	case !d.begun:
		d.header(words)
	case d.key != nil:
		return d.part(d.key, kind, rest)
	case kind == recordKey && len(words) > keyFields:
		return d.wholeKey(d.readKey(rest), words[keyFields:])
	case kind == recordBegin && len(words) == keyFields+1:
		d.key, d.group = d.readKey(rest), nil
		d.key.length = int(d.number(words[keyFields], 0, longestString))
		if d.holds(d.key.kind != kindDump) {
			return d.begin(d.key, false)
		}
	case (kind == recordScript || kind == recordLibrary) && len(rest) == 2:
		if tenant := d.tenant(rest[0]); !d.bad {
			return d.code(kind, tenant, rest[1])
		}
	default:
		d.bad = true
	}
	return nil
}

func (d *decoder) header(words []string) {
	d.begun = true
	if !d.holds(words[0] == recordHeader && len(words) == 4) {
		return
	}
	login, err := keyspace.Parse(words[1])
	*d.origin = Origin{Login: login}
	if err == nil && words[2] != "" {
		d.origin.spelling = new(keyspace.Spelling)
		err = d.origin.spelling.UnmarshalText([]byte(words[2]))
	}
	d.holds(err == nil)
}

func (d *decoder) readKey(words []string) *savedKey {
	k := &savedKey{db: int(d.number(words[0], 0, math.MaxInt32)), tenant: d.tenant(words[1])}
	k.keyInfo = keyInfo{name: words[2], kind: words[3], deadline: d.time(words[4]), size: d.number(words[5], 0, 1<<40)}
	d.holds(k.kind == kindDump || !k.opaque())
	return k
}

func (d *decoder) wholeKey(k *savedKey, words []string) error {
	p := d.readPage(k, words)
	if d.bad {
		return nil
	}
	if err := d.begin(k, true); err != nil {
		return err
	}
	if err := d.page(k, p); err != nil {
		return err
	}
	return d.end(k)
}

func (k *savedKey) count(words []string) {
	k.words += len(words)
	for _, word := range words {
		k.bytes += len(word)
	}
}

func (d *decoder) readPage(k *savedKey, words []string) *page {
	k.count(words)
	switch k.kind {
	case kindString, kindDump:
		d.holds(len(words) == 1)
	case kindHash, kindSorted:
		d.holds(len(words)%2 == 0)
	}
	for i := 1; k.kind == kindSorted && i < len(words); i += 2 {
		score, err := strconv.ParseFloat(words[i], 64)
		d.holds(err == nil && !math.IsNaN(score))
	}
	d.holds(len(words) > 0 && k.kind != kindStream)
	return &page{keyInfo: &k.keyInfo, words: words, offset: k.bytes, length: k.length}
}

// part takes a record between a key's begin and its end.
func (d *decoder) part(k *savedKey, kind string, words []string) error {
	switch {
	case kind == recordItems:
		if p := d.readPage(k, words); d.holds(k.kind != kindString || k.bytes <= k.length) {
			return d.page(k, p)
		}
	case kind == recordTimed && k.kind == kindHash && len(words)%3 == 0:
		var pairs []string
		var deadlines []int64
		for field := range slices.Chunk(words, 3) {
			pairs = append(pairs, field[:2]...)
			deadlines = append(deadlines, d.time(field[2]))
		}
		if p := d.readPage(k, pairs); !d.bad {
			p.deadlines = deadlines
			return d.page(k, p)
		}
	case kind == recordEnd || kind == recordDrop:
		d.key, k.replaced = nil, kind == recordDrop
		if d.holds(k.replaced || k.complete()) {
			return d.end(k)
		}
	case k.kind == kindStream:
		return d.streamPart(k, kind, words)
	default:
		d.bad = true
	}
	return nil
}

func (k *savedKey) complete() bool {
	switch k.kind {
	case kindString:
		return k.words > 0 && k.bytes == k.length
	case kindStream:
		return k.stream != nil && (k.stream.added < 0 || k.stream.added >= k.stream.length)
	}
	return true
}

func (d *decoder) streamPart(k *savedKey, kind string, words []string) error {
	st := k.stream
	switch {
	case kind == recordStream && st == nil && len(words) == 3:
		k.stream = &stream{last: d.id(words[0]), added: int(d.number(words[1], -1, math.MaxInt)), deleted: d.id(words[2]), groups: map[string]*group{}}
		d.holds(k.stream.deleted.Compare(k.stream.last) <= 0)
	case st == nil:
		d.bad = true
	case kind == recordEntry && len(words) >= 3 && len(words)%2 == 1:
		id := d.id(words[0])
		if d.holds(id.Compare(k.lastEntry) > 0 && id.Compare(st.last) <= 0) {
			k.lastEntry = id
			st.length++
			k.count(words[1:])
			return d.entry(k, id, words[1:])
		}
	case st.length > 0: // The groups come first, since what is pending decides how the entries are added.
		d.bad = true
	case kind == recordGroup && len(words) == 3:
		d.group = &group{delivered: d.id(words[1]), read: int(d.number(words[2], -1, math.MaxInt)), pending: map[client.StreamID]delivery{}}
		st.groups[words[0]] = d.group
		k.bytes += len(words[0]) + 4*guessedElement
	case kind == recordConsumer && d.group != nil && len(words) == 1:
		d.group.consumers = append(d.group.consumers, words[0])
		k.bytes += len(words[0]) + 4*guessedElement
	case kind == recordPending && d.group != nil && len(words) == 4:
		id := d.id(words[0])
		d.number(words[2], 0, math.MaxInt64)
		d.holds(id != client.StreamID{} && id.Compare(st.last) <= 0)
		d.group.pending[id] = delivery{consumer: words[1], count: words[2], at: d.time(words[3])}
		k.bytes += guessedElement
	default:
		d.bad = true
	}
	return nil
}
