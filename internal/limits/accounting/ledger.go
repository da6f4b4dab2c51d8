package accounting

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
)

// An id numbers an entry of the ledger. 0 is none.
type id uint32

type entryFlags uint8

const (
	live    entryFlags = 1 << iota
	dirty              // waits to be measured
	queued             // is in its account's eviction queue
	written            // since it was last measured
	known              // has been measured, and counts as a key
	fixed              // may not be evicted
)

// An entry is one key. It holds no pointer, so the collector never walks the ledger.
type entry struct {
	chain      id // the next in its bucket, or in the free list
	prev, next id // in its account's queue
	account    uint32
	hash       uint32
	size       uint32 // in units of sizeUnit
	stamp      uint32 // the second of its last known use, or its LFU count
	deadline   tick   // when it expires, or 0
	name       nameRef
	db         uint8
	flags      entryFlags
}

const (
	sizeUnit = 8
	pageSize = 1 << 12
)

// A ledger holds the size of every key of some apps, in the order of their last use.
type ledger struct {
	seed    maphash.Seed
	pages   []*[pageSize]entry
	buckets []id
	names   names
	top     id // the highest id in use or free
	free    id
	count   int
	expiries
}

func newLedger() *ledger {
	return &ledger{seed: maphash.MakeSeed(), buckets: make([]id, 1<<10), expiries: expiries{soonest: never}}
}

func (l *ledger) at(i id) *entry { return &l.pages[i/pageSize][i%pageSize] }

func (l *ledger) bucket(hash uint32) *id { return &l.buckets[hash&uint32(len(l.buckets)-1)] }

// find returns a key's entry, and adds one if there is none.
func (l *ledger) find(account uint32, db int, name []byte) id {
	hash := uint32(maphash.Bytes(l.seed, name)) + (account*16+uint32(db))*0x9e3779b1
	for i := *l.bucket(hash); i != 0; i = l.at(i).chain {
		if e := l.at(i); e.hash == hash && e.account == account && int(e.db) == db && bytes.Equal(l.names.get(e.name), name) {
			return i
		}
	}
	l.count++
	if l.count > len(l.buckets) {
		l.grow()
	}
	i := l.free
	if i != 0 {
		l.free = l.at(i).chain
	} else if l.top++; int(l.top/pageSize) == len(l.pages) {
		l.pages = append(l.pages, new([pageSize]entry))
	}
	if i == 0 {
		i = l.top
	}
	first := l.bucket(hash)
	*l.at(i) = entry{chain: *first, account: account, hash: hash, name: l.names.add(name), db: uint8(db), flags: live}
	*first = i
	return i
}

func (l *ledger) grow() {
	l.buckets = make([]id, 2*len(l.buckets))
	l.each(func(i id, e *entry) {
		first := l.bucket(e.hash)
		e.chain, *first = *first, i
	})
}

func (l *ledger) each(visit func(id, *entry)) {
	for i := id(1); i <= l.top; i++ {
		if e := l.at(i); e.flags&live != 0 {
			visit(i, e)
		}
	}
}

// remove drops an entry that is in no queue.
func (l *ledger) remove(i id) {
	e := l.at(i)
	link := l.bucket(e.hash)
	for *link != i {
		link = &l.at(*link).chain
	}
	*link = e.chain
	l.names.remove(e.name)
	l.setDeadline(i, 0)
	*e, l.free = entry{chain: l.free}, i
	l.count--
}

// A queue holds one account's keys that may be evicted, the coldest first.
type queue struct{ head, tail id }

func (l *ledger) unqueue(q *queue, i id) {
	e := l.at(i)
	if e.flags&queued == 0 {
		return
	}
	if e.prev == 0 {
		q.head = e.next
	} else {
		l.at(e.prev).next = e.next
	}
	if e.next == 0 {
		q.tail = e.prev
	} else {
		l.at(e.next).prev = e.prev
	}
	e.prev, e.next, e.flags = 0, 0, e.flags&^queued
}

// requeue puts an entry at the warm end.
func (l *ledger) requeue(q *queue, i id) {
	l.unqueue(q, i)
	e := l.at(i)
	e.prev, e.flags = q.tail, e.flags|queued
	if q.tail == 0 {
		q.head = i
	} else {
		l.at(q.tail).next = i
	}
	q.tail = i
}

// unpick puts an entry that is in no queue back at the cold end.
func (l *ledger) unpick(q *queue, i id) {
	e := l.at(i)
	e.next, e.flags = q.head, e.flags|queued
	if q.head == 0 {
		q.tail = i
	} else {
		l.at(q.head).prev = i
	}
	q.head = i
}

// byStamp yields those of the measured entries that which picks, the coldest first.
func (l *ledger) byStamp(which func(*entry) bool) iter.Seq[id] {
	var order []uint64
	l.each(func(i id, e *entry) {
		if e.flags&known != 0 && which(e) {
			order = append(order, uint64(e.stamp)<<32|uint64(i))
		}
	})
	slices.Sort(order)
	return func(yield func(id) bool) {
		for _, item := range order {
			if !yield(id(item)) {
				return
			}
		}
	}
}
