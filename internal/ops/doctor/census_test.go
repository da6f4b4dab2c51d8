package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/glob"
)

func TestShapes(t *testing.T) {
	for key, want := range map[string]string{
		"prod:billing:invoice:42":            "inside prod:billing:invoice:*",
		"prod:billing:k":                     "inside prod:billing:*",
		"eu-staging2:a@15:t:x.y:invoice:1:2": "inside eu-staging2:a@15:t:*:invoice:*",
		"prod:{billing}:k":                   "inside prod:{billing}:*",
		"prod:{billing}@3:k":                 "inside prod:{billing}@3:*",
		"prod:billing:t:{acme}:k":            "inside prod:billing:t:*:*",
		"prod:billing@3:t:{acme}:k":          "inside prod:billing@3:t:*:*",
		"sublet:scripts:1:{prod.a}:loaded":   "records sublet:*",
		"prod:billing@256:k":                 "outside prod:*",
		"prod:42:name":                       "outside prod:*",
		"local_cache:user:1":                 "outside local_cache:user:*",
		"user:42:cart":                       "outside user:*",
		"tenant:42:order:1":                  "outside tenant:*:order:*",
		":1:views.page":                      "outside :1:*",
		"users::42":                          "outside users::*",
		"celery-task-meta-4f1c-aa":           "outside celery-task-meta-*",
		"sess_ab34cd":                        "outside sess_*",
		"key123":                             "outside key*",
		"celery":                             "outside celery",
		"\x1b[2J":                            "outside *",
		"":                                   "outside *",
	} {
		if sh := newScheme(nil, true).shape(nil, []byte(key)); fmt.Sprintf("%s %s", sh.class, sh.pattern) != want {
			t.Errorf("%q is %s %s, want %s", key, sh.class, sh.pattern, want)
		}
	}
	if newScheme(nil, false).shape(nil, []byte("prod:{billing}:k")).class != Outside {
		t.Error("a hash tag is inside the scheme on a server that is no Cluster")
	}
}

// Patterns are printed as they are, and go into fixes.
func FuzzShape(f *testing.F) {
	for _, key := range []string{"prod:a:t:*:x:1", "t::", "a_b-c.d", "prod:{}:k", "prod:a@:", "tenant:'x:\n:", ":::::", "prod:a:t:"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		c := newCensus(newScheme(nil, true))
		s := sample{name: []byte(key)}
		c.locate(0, &s)
		s.prefix.parts()
		for pattern := s.prefix.Pattern; pattern != "*"; pattern = parent(pattern) {
			if !glob.Match(pattern, key) || strings.ContainsFunc(pattern, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`'"\&[]?$`, r) }) {
				t.Fatalf("%q has the pattern %q", key, pattern)
			}
		}
	})
}

func TestTheCensusIsBoundedAndKeepsWhatMatters(t *testing.T) {
	c := newCensus(newScheme(nil, false))
	var step []sample
	add := func(bytes int64, name string) {
		step = append(step, sample{name: []byte(name), bytes: bytes})
		c.locate(0, &step[len(step)-1])
		if len(step) == 500 {
			c.add(step)
			step = nil
		}
	}
	const each = 40_000
	for i := range each {
		word := strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(i))
		add(10, "user:"+word+":cart:1")
		add(10, "prod:billing:t:"+word+":invoice:1")
		if i == each/2 {
			add(1<<20, "prod:billing:t:ACME:export:1")
		}
		if len(c.prefixes) > maxPrefixes+500 || len(c.tenants) > maxTenants+500 {
			t.Fatalf("%d prefixes and %d tenants", len(c.prefixes), len(c.tenants))
		}
	}
	c.add(step)
	c.tidy()
	var got []string
	for _, p := range c.sorted() {
		got = append(got, fmt.Sprint(p.Pattern, " ", p.Keys))
	}
	if want := "prod:billing:t:*:export:* 1, prod:billing:t:*:invoice:* 40000, user:* 40000"; strings.Join(got, ", ") != want || c.tenants["prod.billing.ACME"] == nil {
		t.Errorf("got %.300s", strings.Join(got, ", "))
	}
}
