package keyindex

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func billing(layout keyspace.Layout) App {
	return App{keyspace.Name{Env: "prod", App: "billing"}.In(layout, keyspace.Spelling{}), true}
}

// namesOf reads a range in pages, by way of the offsets that cursors hold.
func namesOf(s *set, r Range) (names []string) {
	for from := r.First; from != r.End; from = r.At(r.Offset(from)) {
		var keys []Key
		keys, from = s.page(r, from, func([]byte) bool { return true })
		for _, key := range keys {
			names = append(names, string(key.Stored))
		}
		if from == r.End {
			break
		}
	}
	slices.Sort(names)
	return names
}

func TestASetHasWhatWasAddedAndNotRemoved(t *testing.T) {
	t.Parallel()
	s, model, random := newSet(billing(keyspace.Plain)), map[string]bool{}, rand.New(rand.NewPCG(1, 2))
	for i := range 60_000 {
		// Many names start others, and some need two bytes for a length.
		name := "prod:billing:t:" + strconv.Itoa(random.IntN(3)) + ":" + strings.Repeat("x", 200*random.IntN(2)) + strconv.FormatInt(random.Int64N(2000), 3)
		if random.IntN(60_000) > i {
			s.add([]byte(name))
			model[name] = true
		} else {
			s.remove([]byte(name))
			delete(model, name)
		}
		if i%10_000 != 9999 {
			continue
		}
		want := slices.Sorted(maps.Keys(model))
		if got := namesOf(s, All()); !slices.Equal(got, want) || s.count != len(want) {
			t.Fatalf("after %d changes it has %d names and counts %d, want %d", i, len(got), s.count, len(want))
		}
		want = slices.DeleteFunc(want, func(name string) bool { return !strings.HasPrefix(name, "prod:billing:t:1:") })
		if got := namesOf(s, Of([]byte("1"))); !slices.Equal(got, want) {
			t.Fatalf("after %d changes a tenant has %d names, want %d", i, len(got), len(want))
		}
	}
}

func TestShelvesComeAndGoWithTheirNames(t *testing.T) {
	t.Parallel()
	const names = 60_000
	s := newSet(billing(keyspace.Plain))
	nameOf := func(i int) string { return "prod:billing:t:" + strconv.Itoa(i%2) + ":" + strconv.Itoa(i) }
	for i := range names {
		s.add([]byte(nameOf(i)))
	}
	full := len(s.shelves)
	tenant, starts := Of([]byte("1")), map[int]bool{}
	for range 200 {
		from := max(s.anywhere(tenant), tenant.First)
		if from >= tenant.End {
			t.Fatalf("a random page begins at %x, past the tenant's %x", from, tenant)
		}
		starts[s.find(from).shelf] = true
	}
	if len(starts) < 2 {
		t.Errorf("random pages begin on %d of %d shelves", len(starts), full)
	}
	var want []string
	for i := range names {
		if i%2 == 0 || i == 1 {
			want = append(want, nameOf(i))
		} else {
			s.remove([]byte(nameOf(i)))
		}
	}
	if len(s.shelves) >= full {
		t.Errorf("it keeps %d of %d shelves for half the names", len(s.shelves), full)
	}
	for i := 3; i < names; i += 200 {
		s.add([]byte(nameOf(i)))
		want = append(want, nameOf(i))
	}
	slices.Sort(want)
	if got := namesOf(s, All()); !slices.Equal(got, want) {
		t.Fatalf("it has %d names, want %d", len(got), len(want))
	}
}

func TestAKeyKeepsItsPositionInAnyLayout(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"t:acme:k", "plans:k"} {
		plain, pinned := billing(keyspace.Plain), billing(keyspace.PinnedTenants)
		if plain.position([]byte(plain.Prefix(0).Join(key))) != pinned.position([]byte(pinned.Prefix(0).Join(key))) {
			t.Errorf("%s has two positions, so a move would spoil a cursor", key)
		}
	}
}

func TestNumberedNamesTakeUnder16Bytes(t *testing.T) {
	t.Parallel()
	s := newSet(billing(keyspace.Plain))
	for i := range 100_000 {
		s.add([]byte("prod:billing:t:c" + strconv.Itoa(i%1000) + ":invoice:" + strconv.Itoa(i)))
	}
	each := float64(s.bytes()) / float64(s.count)
	t.Logf("%.1f bytes for each name", each)
	if each > 16 {
		t.Fail()
	}
}
