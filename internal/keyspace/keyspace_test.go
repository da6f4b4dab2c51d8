package keyspace

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/glob"
)

// These are stored formats: a change here loses users' keys.
func TestPrefixes(t *testing.T) {
	for _, c := range []struct {
		login string
		db    int
		want  Prefix
	}{
		{"prod.billing", 0, "prod:billing:"},
		{"prod.billing", 3, "prod:billing@3:"},
		{"prod.billing.acme.com", 0, "prod:billing:t:acme.com:"},
		{"prod.billing.acme", 15, "prod:billing@15:t:acme:"},
	} {
		if name, err := Parse(c.login); err != nil || name.Prefix(c.db) != c.want || name.String() != c.login {
			t.Errorf("%s in database %d: %q, %v", c.login, c.db, name.Prefix(c.db), err)
		}
	}
}

func TestBadNames(t *testing.T) {
	long := strings.Repeat("a", 65)
	for _, login := range []string{"", "prod", ".a", "a.", "a.b.", "sublet.a", "a:b.c", "a.b@1", "a.b.c:d", "a.b.*", "a.{b}", "é.a", "a.[", "a." + long, "a.b." + long + long} {
		if name, err := Parse(login); err == nil {
			t.Errorf("%q was read as %+v", login, name)
		}
	}
}

func TestNoNamespaceHoldsAnothersKeys(t *testing.T) {
	names := []Name{{"a", "b", "c"}, {"a", "b", "c.d"}, {"a", "b", "cc"}, {"a", "b", "t"}, {"a", "bb", ""}, {"a", "b1", ""}, {"aa", "b", ""}}
	for _, owner := range names {
		for db := range Databases {
			stored := owner.Prefix(db).Join("t:c:k")
			if !glob.Match(owner.Everything(), stored) {
				t.Errorf("%s misses %s", owner.Everything(), stored)
			}
			for _, name := range names {
				if at, key, ok := name.Locate([]byte(stored)); ok != (name == owner) || (ok && (at != db || string(key) != "t:c:k")) {
					t.Errorf("%s locates %s as %d, %q, %v", name, stored, at, key, ok)
				}
			}
		}
	}
}

func TestCutTenant(t *testing.T) {
	for key, want := range map[string]string{"t:a:k": "a", "t:a.b:": "a.b", "t:a": "", "t::k": "", "t:a*:k": "", "T:a:k": "", "t:" + strings.Repeat("a", 129) + ":k": ""} {
		if tenant, _, ok := CutTenant([]byte(key)); string(tenant) != want || ok != (want != "") {
			t.Errorf("%q: got %q, %v", key, tenant, ok)
		}
	}
}
