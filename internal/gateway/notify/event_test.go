package notify_test

import (
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func name(app, tenant string) keyspace.Name {
	return keyspace.Name{Env: "prod", App: app, Tenant: tenant}
}

func TestSources(t *testing.T) {
	appKeys := notify.Source{Name: "__keyspace@0__:prod:shop[:@]*", Pattern: true}
	allEvents := notify.Source{Name: "__keyevent@0__:*", Pattern: true}
	expired := notify.Source{Name: "__keyevent@0__:expired"}
	for _, tc := range []struct {
		layout  keyspace.Layout
		channel string
		pattern bool
		want    []notify.Source
	}{
		{channel: "news"},
		{channel: "*"},
		{channel: "__keyspace@256__:k"},
		{channel: "__keyspace@-1__:k"},
		{channel: "__keyspace@01__:k"},
		{channel: "__keyspace@0"},
		{channel: "__keyspace@0__:k", want: []notify.Source{{Name: "__keyspace@0__:prod:shop:t:acme:k"}}},
		{channel: "__keyspace@15__:k", want: []notify.Source{{Name: "__keyspace@0__:prod:shop@15:t:acme:k"}}},
		{layout: keyspace.PinnedTenants, channel: "__keyspace@0__:k", want: []notify.Source{{Name: "__keyspace@0__:prod:shop:t:{acme}:k"}}},
		{channel: "__keyevent@3__:expired", want: []notify.Source{expired}},
		{channel: "news.*", pattern: true},
		{channel: "__key", pattern: true},
		{channel: "*", pattern: true, want: []notify.Source{appKeys, allEvents}},
		{channel: "__key*__:expired", pattern: true, want: []notify.Source{appKeys, expired}},
		{channel: "__keyspace@0__:user:*", pattern: true, want: []notify.Source{appKeys}},
		{channel: "__keyevent@*__:expired", pattern: true, want: []notify.Source{expired}},
		{channel: "__keyevent@0__:exp*", pattern: true, want: []notify.Source{allEvents}},
		{channel: "__keyevent@0__:[sg]et", pattern: true, want: []notify.Source{allEvents}},
		{channel: `__keyevent@0__:\set`, pattern: true, want: []notify.Source{allEvents}},
	} {
		if got := notify.Sources(name("shop", "acme").In(tc.layout, keyspace.Spelling{}), tc.channel, tc.pattern); !slices.Equal(got, tc.want) {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}

func TestKeyOfChannel(t *testing.T) {
	for channel, want := range map[string]string{
		"__keyspace@0__:k":        "k",
		"__keyspace@15__:a__:b":   "a__:b",
		"__keyspace@*__:t:acme:*": "t:acme:*",
		"__keyspace@256__:k":      "__keyspace@256__:k",
		"__keyevent@0__:set":      "__keyevent@0__:set",
		"news":                    "news",
	} {
		if got := notify.KeyOfChannel(channel); got != want {
			t.Errorf("%q: got %q, want %q", channel, got, want)
		}
	}
}

func TestMissingEvents(t *testing.T) {
	for _, tc := range []struct{ has, wanted, want string }{
		{"", "", ""},
		{"", "KE", ""}, // No class of event.
		{"", "gx", ""}, // No family of channel.
		{"", "Ex", "Ex"},
		{"xE", "Ex", ""},
		{"xE", "KEgxg", "Kg"},
		{"AKE", "Eg$lshzxetd", ""},
		{"AE", "KEmn", "Kmn"},
		{"xE", "EA", "A"},
	} {
		if got := notify.MissingEvents(tc.has, tc.wanted); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
