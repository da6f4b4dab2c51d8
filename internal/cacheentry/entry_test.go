package cacheentry

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

// A sample is an entry, which it writes as the package comment lays it out.
type sample struct {
	kind, epoch     string
	freshEnd, delta float64
	version         uint32
	tags            []string
	value           string
}

func appendFloat(dst []byte, n float64) []byte {
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(n))
}

func (s sample) stored() string {
	var tags []byte
	for _, tag := range s.tags {
		tags = append(binary.BigEndian.AppendUint16(tags, uint16(len(tag))), tag...)
	}
	b := []byte("\x00sb1" + s.kind + strings.Repeat("\x00", 16) + "load-id!" + s.epoch + "era-era!")
	for _, n := range []float64{1, s.freshEnd, s.delta} {
		b = appendFloat(b, n)
	}
	b = binary.BigEndian.AppendUint32(b, s.version)
	b = binary.BigEndian.AppendUint32(b, uint32(len(tags)))
	return string(b) + string(tags) + Payload([]byte(s.value))
}

func TestAScriptsReplyGivesTheEntryAndTheServersClock(t *testing.T) {
	stored := sample{kind: Value, epoch: "epoch-01", freshEnd: 5000, delta: 12, tags: []string{"a"}, value: "v"}.stored()
	want := Hit{ID: "load-id!", Found: true, Tagged: true, Left: 3 * time.Second, Now: 2000, Delta: 12 * time.Millisecond, Encoded: "v", Size: len(stored), Intact: true}
	if got := ParseHit(string(appendFloat(nil, 3000)) + stored); got != want {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	if got := ParseHit("short"); got != (Hit{}) {
		t.Errorf("a short reply gives %+v", got)
	}
}

func TestAFastReadFindsOnlySureHits(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*sample)
		want   time.Duration
	}{
		"a value":          {func(*sample) {}, 4 * time.Second},
		"not found":        {func(s *sample) { s.kind = NotFound }, 4 * time.Second},
		"only a lease":     {func(s *sample) { s.kind = "l" }, 0},
		"another epoch":    {func(s *sample) { s.epoch = "epoch-02" }, 0},
		"another version":  {func(s *sample) { s.version++ }, 0},
		"tags":             {func(s *sample) { s.tags = []string{"a"} }, 0},
		"its last moments": {func(s *sample) { s.freshEnd = 1100 }, 0},
		"just before them": {func(s *sample) { s.freshEnd = 1101 }, 101 * time.Millisecond},
		"a damaged time":   {func(s *sample) { s.freshEnd = math.NaN() }, 0},
	} {
		s := sample{kind: Value, epoch: "epoch-01", freshEnd: 5000, version: 7}
		c.change(&s)
		if got := Left(FastRead{Version: 7, Now: 1000}, s.stored(), "epoch-01"); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAFastReadTravelsInAKeyName(t *testing.T) {
	want := FastRead{Version: math.MaxUint32, Now: 1_800_000_000_000}
	if got, ok := ParseFastRead([]byte("t:acme:_sublet:glance:" + want.Name())); !ok || got != want {
		t.Errorf("got %+v, %v", got, ok)
	}
	if _, ok := ParseFastRead([]byte("t:acme:invoice:1")); ok {
		t.Error("an ordinary key is taken for a fast read")
	}
}

// An entry is read back whole. Cut short or with a changed payload it is never intact, and no damage makes up a tag.
func FuzzEntry(f *testing.F) {
	f.Add("value", "customer:7,region:eu", uint16(80), byte(1))
	f.Add("", "", uint16(73), byte(0xff))
	f.Fuzz(func(t *testing.T, value, tagList string, position uint16, flip byte) {
		if len(tagList) > 1<<10 {
			t.Skip()
		}
		s := sample{kind: Value, epoch: "epoch-01", value: value, tags: strings.FieldsFunc(tagList, func(r rune) bool { return r == ',' })}
		stored := s.stored()
		if hit := ParseStored(stored, 0); !hit.Intact || hit.Encoded != value || hit.Tagged != (len(s.tags) > 0) {
			t.Fatalf("got %+v", hit)
		}
		at, payloadAt := int(position)%len(stored), len(stored)-len(value)-4
		tags, isEntry, whole := Inspect([]byte(stored[:at]))
		if isEntry != (at >= headerSize) || whole != (at >= payloadAt) || !slices.Equal(tags, s.tags[:len(tags)]) || (whole && len(tags) != len(s.tags)) {
			t.Fatalf("the first %d bytes give %q, %v, %v", at, tags, isEntry, whole)
		}
		if at >= headerSize && at < payloadAt+4 && ParseStored(stored[:at], 0).Intact {
			t.Fatalf("the first %d bytes are intact", at)
		}
		damaged := []byte(stored)
		damaged[at] ^= flip
		if hit := ParseStored(string(damaged), 0); hit.Intact && flip != 0 && at >= payloadAt {
			t.Fatalf("a change at %d goes unnoticed", at)
		}
		tags, _, _ = Inspect(damaged)
		if size := len(strings.Join(tags, "")) + 2*len(tags); size > 0 && size > int(binary.BigEndian.Uint32(damaged[headerSize-4:])) {
			t.Fatalf("the tags %q run into the payload", tags)
		}
	})
}
