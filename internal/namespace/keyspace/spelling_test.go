package keyspace

import (
	"strings"
	"testing"
)

func TestCutUndoesJoinInAnySpelling(t *testing.T) {
	for _, s := range []Spelling{Tenants(), TaggedTenants(), {"org/", "//"}} {
		key := s.Join("a.b", "k:1")
		tenant, rest, ok := s.Cut([]byte(key))
		if !ok || string(tenant) != "a.b" || string(rest) != "k:1" || string(s.Append(nil, tenant, rest)) != key {
			t.Errorf("%q: got %q, %q, %v", key, tenant, rest, ok)
		}
		whole := s.Join("a", "")
		for _, key := range []string{"", whole[1:], whole[:len(whole)-1], s.Join("", "k"), s.Join("a*", "k"), s.Join(strings.Repeat("a", 129), "k")} {
			if tenant, rest, ok := s.Cut([]byte(key)); ok || tenant != nil || string(rest) != key {
				t.Errorf("%q: got %q, %q, %v", key, tenant, rest, ok)
			}
		}
	}
}

func TestTaggedNamesAreCutWithoutAllocating(t *testing.T) {
	stem, rest, buf := []byte("prod:billing"), []byte("t:{acme}:k"), make([]byte, 0, 64)
	prefix, bare := Name{Env: "prod", App: "billing"}.In(PinnedTenants).Prefix(0), []byte("t:acme:k")
	allocations := testing.AllocsPerRun(10, func() {
		PinnedTenants.Cut(stem, rest, true)
		buf = prefix.Append(buf[:0], bare)
	})
	if allocations != 0 || string(buf) != "prod:billing:t:{acme}:k" {
		t.Errorf("%v allocations for %q", allocations, buf)
	}
}
