package client

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// A StreamID is the id of a stream's entry. No entry has the zero one.
type StreamID struct{ ms, seq uint64 }

// ParseStreamID takes a part that is not a number for 0.
func ParseStreamID(text string) (id StreamID) {
	ms, seq, _ := strings.Cut(text, "-")
	id.ms, _ = strconv.ParseUint(ms, 10, 64)
	id.seq, _ = strconv.ParseUint(seq, 10, 64)
	return id
}

func (id StreamID) String() string {
	return strconv.FormatUint(id.ms, 10) + "-" + strconv.FormatUint(id.seq, 10)
}

// Compare orders ids as a stream does.
func (id StreamID) Compare(other StreamID) int {
	return cmp.Or(cmp.Compare(id.ms, other.ms), cmp.Compare(id.seq, other.seq))
}

// Next stands in for exclusive ranges, which servers before 6.2 lack. After the last id comes the zero one.
func (id StreamID) Next() StreamID {
	if id.seq == math.MaxUint64 {
		return StreamID{id.ms + 1, 0}
	}
	return StreamID{id.ms, id.seq + 1}
}

// Time returns when a server would have made the id.
func (id StreamID) Time() time.Time { return time.UnixMilli(int64(min(id.ms, 1<<50))) }
