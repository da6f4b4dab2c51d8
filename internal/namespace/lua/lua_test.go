package lua

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestOneLineKeepsTokensApart(t *testing.T) {
	const source = "local a = 1 .. 'x  y' -- why\nreturn a - -1 --[[ long\n]] or a"
	if got := oneLine(source); got != "local a=1 ..'x  y'return a- -1 or a" {
		t.Errorf("got %s", got)
	}
}

func TestOnlyTailCallsToRedisAreEnclosed(t *testing.T) {
	// The angle brackets mark the parentheses that are added.
	for _, marked := range []string{
		"return <redis.call('get', f(1))>",
		"if a then return <server.call('ping')> else return <redis.call('time')>; end",
		"local call = redis.call return <call('ping')>",
		"local call = redis.call call = unpack return call(t)",
		"return redis.call('get', k) + 1",
		"return redis.pcall('ping')",
		"return 'return redis.call()' -- return redis.call()",
	} {
		body := strings.NewReplacer("<", "", ">", "").Replace(marked)
		if got := analyze(body).body; got != strings.NewReplacer("<", "(", ">", ")").Replace(marked) {
			t.Errorf("\n got %s\nwant %s", got, marked)
		}
	}
}

func TestUnsafeAndUnknownGlobalsAreHidden(t *testing.T) {
	for _, c := range []struct {
		body             string
		replaced, hidden []string
	}{
		{"return cjson.encode(math.floor(1))", []string{"redis"}, nil},
		{"local j, m = cjson, math return server", []string{"redis", "server", "cjson", "math"}, nil},
		{"return _G, getfenv, novel, string", []string{"redis"}, []string{"_G", "getfenv", "novel"}},
	} {
		if p := newPrelude(c.body, "string novel unused"); !slices.Equal(p.replaced, c.replaced) || !slices.Equal(p.hidden, c.hidden) {
			t.Errorf("%s: %q are replaced and %q hidden", c.body, p.replaced, p.hidden)
		}
	}
}

func TestAScriptDeclaresItsReadsOnlyBeyondDoubt(t *testing.T) {
	for body, want := range map[string]bool{
		"return redis.call('get', KEYS[1])":                         true,
		"for i = 1, #KEYS do redis.pcall('HGET', KEYS[i], 'f') end": true,
		"return redis.call('get', ARGV[1])":                         false,
		"return redis.call('get', KEYS[1] .. 'x')":                  false,
		"return redis.call('mget', KEYS[1], 'other')":               false,
		"KEYS[1] = 'x' return redis.call('get', KEYS[1])":           false,
		"local r = redis return r.call('get', 'k')":                 false,
	} {
		if DeclaresReads(body) != want {
			t.Errorf("%s: want %v", body, want)
		}
	}
}

func TestAShebangIsSpelledInOneWay(t *testing.T) {
	for body, want := range map[string]string{
		"#!lua\nreturn 1": "#!lua flags=\n",
		"#!lua  flags=no-writes,allow-oom flags=no-writes\nreturn 1": "#!lua flags=allow-oom,no-writes\n",
		"#!lua flags=unknown\nreturn 1":                              "#!lua flags=unknown\n",
		"#!js\nreturn 1":                                             "ERR Unexpected engine in script shebang: #!js",
		"#!lua":                                                      "ERR Invalid script shebang",
	} {
		script, err := New(body, "")
		if (err != nil && err.Error() != want) || (err == nil && !strings.HasPrefix(string(script.Evaluated.Text), want+"local redis")) {
			t.Errorf("%q: want %q, and the error is %v", body, want, err)
		}
	}
}

func TestStoredNamesLeadBackToOneOwner(t *testing.T) {
	var names []keyspace.Name
	for login := range strings.FieldsSeq("prod.a prod.A prod.a_ prod.a__b prod.a.b prod.a.b.c prod.a_2eb prod.ab") {
		name, _ := keyspace.Parse(login)
		names = append(names, name)
	}
	for _, name := range names {
		stored := TagOf(name).Join("_lib__x")
		if owner, ok := OwnerOfLibrary(stored); !ok || owner != name {
			t.Errorf("%s is taken for a library of %s", stored, owner)
		}
		for _, other := range names {
			if other != name && strings.HasPrefix(strings.ToLower(stored), strings.ToLower(string(TagOf(other)))) {
				t.Errorf("%s starts with the tag of %s", stored, other)
			}
		}
		for _, layout := range []keyspace.Layout{keyspace.Plain, keyspace.Pinned, keyspace.PinnedTenants} {
			key := RecordOf(name.In(layout, keyspace.Spelling{}))[Loaded]
			if owner, ok := OwnerOfRecord(key); !ok || owner != name {
				t.Errorf("%s is taken for a record of %s", key, owner)
			}
		}
	}
}

func TestAStoredLibraryKeepsItsSource(t *testing.T) {
	const code = "#!lua name=lib\n--[[ ]] redis.register_function('f', function() return novel end)"
	tag := TagOf(keyspace.Name{Env: "e", App: "a"})
	stored, name, err := WrapLibrary(code, tag, "")
	if err != nil || name != "lib" || !strings.HasPrefix(stored, "#!lua name=sublet1_e_2ea__lib\n") || LibrarySource(stored) != code {
		t.Fatalf("got %q, %v, in %.100s", name, err, stored)
	}
	if again, err := RewrapLibrary(stored, tag, "novel"); err != nil || !strings.Contains(again, " local novel;") || LibrarySource(again) != code {
		t.Errorf("a new global is not hidden: %v", err)
	}
}

func TestTheCacheKeepsNamespacesApartAndFollowsTheirRecords(t *testing.T) {
	var cache Cache
	a, b := keyspace.Name{Env: "e", App: "a"}, keyspace.Name{Env: "e", App: "b"}
	use, err := cache.Put(a, []byte("return 1"), Loaded, "", false)
	if err != nil || !use.New || !use.Unsaved || cache.Has(b, use.Digest) {
		t.Fatalf("got %+v, %v", use, err)
	}
	for _, step := range []struct {
		what          string
		stamp         Stamp
		held, unsaved bool
	}{
		{"is new", Stamp{Born: "1"}, true, true},
		{"is the same", Stamp{Born: "1"}, true, false},
		{"was lost", Stamp{}, true, true},
		{"was flushed", Stamp{Flushed: "2"}, false, false},
	} {
		cache.Sync(a, step.stamp)
		if got, held := cache.Get(a, use.Digest, ""); held != step.held || got.Unsaved != step.unsaved {
			t.Errorf("when the record %s, the script is held %v and unsaved %v", step.what, held, got.Unsaved)
		}
	}
}

func TestAServerCachesAScriptOnlyOnceItIsReused(t *testing.T) {
	var places Places
	places.Observe(map[string]string{"run_id": "1"})
	app, form := keyspace.Name{Env: "e", App: "a"}, formOf("return 1")
	for run := 1; run <= firstPrice; run++ {
		if places.Earn(app, form, false) != (run == firstPrice) {
			t.Fatalf("wrong at run %d", run)
		}
	}
	places.Observe(map[string]string{"run_id": "2"})
	if places.Has(form) {
		t.Error("a restarted server is thought to have the script")
	}
}
