package rule_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/redis/glob"
)

func parse(t *testing.T, texts ...string) (all []rule.Template) {
	t.Helper()
	for _, text := range texts {
		template, err := rule.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, template)
	}
	return all
}

func set(t *testing.T, keys ...string) *rule.Set {
	return &rule.Set{Tenanted: true, Shared: []string{"plans:"}, Rules: []rule.Rule{
		{Events: []string{"invoice.*"}, Tenant: &parse(t, "{tenant}")[0], Keys: parse(t, keys...)},
	}}
}

func TestResolve(t *testing.T) {
	for _, c := range []struct{ keys, data, want, flaw string }{
		{"invoice:{id}", `"id": 42`, "[invoice:42] []", ""},
		{"invoice:{id}", `"id": 18446744073709551617`, "[invoice:18446744073709551617] []", ""},
		{"invoice:{id}", `"id": "\u00fc*{tenant}"`, "[invoice:ü*{tenant}] []", ""},
		{"{a.b}:{c}", `"a": {"b": true}, "c": -1.50`, "[true:-1.50] []", ""},
		{"{{lock}}:**:{id}", `"id": 1`, "[{lock}:*:1] []", ""},
		{"{a}:{b}", `"a": [1, 2], "b": ["x", "y"]`, "[1:x 1:y 2:x 2:y] []", ""},
		{"a:{id} b:{other?}", `"id": 1, "other": null`, "[a:1] []", ""},
		{"a:{id}", `"id": []`, "[] []", ""},
		{"list[:{id}:*", `"id": "*?[\\"`, `[] [list\[:\*\?\[\\:*]`, ""},
		{"a:{id} b:{other}", `"id": 1`, "[a:1] []", "the field other is missing or null"},
		{"a:{id}", `"id": [1, null, 2]`, "[a:1 a:2] []", "missing or null"},
		{"a:{id}", `"id": {"x": 1}`, "[] []", "not a string, a number or a list"},
		{"a:{id}*", `"id": ""`, "[] []", "would widen a pattern"},
	} {
		targets, matched, flaw := set(t, strings.Fields(c.keys)...).Resolve(nil, "invoice.updated", []byte(` {"tenant": "acme", `+c.data+"}\r\n"))
		got := fmt.Sprint(targets[0].Keys, targets[0].Patterns)
		if !matched || targets[0].Tenant != "acme" || got != c.want || (flaw == nil) != (c.flaw == "") || !strings.Contains(fmt.Sprint(flaw), c.flaw) {
			t.Errorf("%s with %s: got %s, %v; want %s, %s", c.keys, c.data, got, flaw, c.want, c.flaw)
		}
	}
}

func TestEventsThatNameNothing(t *testing.T) {
	many := "[" + strings.Repeat("1,", 20_000) + "1]"
	for _, c := range []struct{ kind, data, flaw string }{
		{"", `{}`, "needs a type"},
		{"invoice.a", ``, "not a JSON object"},
		{"invoice.a", `{"tenant": "acme", "id": 1`, "not a JSON object"},
		{"invoice.a", `[1]`, "not a JSON object"},
		{"invoice.a", strings.Repeat("[", 100_000), "not a JSON object"},
		{"invoice.a", `{"pad": "` + strings.Repeat("x", event.MaxData) + `"}`, "larger than"},
		{"invoice.a", `{"id": 1}`, "tenant is missing"},
		{"invoice.a", `{"tenant": "acme:x", "id": 1}`, "its tenant is not"},
		{"invoice.a", `{"tenant": "*", "id": 1}`, "its tenant is not"},
		{"invoice.a", `{"tenant": "", "id": 1}`, "its tenant is not"},
		{"invoice.a", `{"tenant": ["a", "b"], "id": 1}`, "its tenant is not"},
		{"invoice.a", `{"tenant": "a", "id": ` + many + `, "b": ` + many + `, "c": []}`, "more than 8 MiB"},
		{event.Direct, `{"keys": ["t:acme:invoice:1"]}`, "has no tenant"},
		{event.Direct, `{"tenant": "a b", "keys": ["k"]}`, "its tenant is not"},
		{event.Direct, `{"tenant": "a", "key": ["k"]}`, "unknown field"},
		{event.Direct, `{"tenant": "a", "keys": [1]}`, "is a string"},
		{event.Direct, `{"tenant": "a", "db": 256, "keys": ["k"]}`, "0 to 255"},
		{event.Direct, `{"version": 2, "things": 1}`, "version 2"},
	} {
		targets, _, flaw := set(t, "{id}:{b}:{c}").Resolve(nil, c.kind, []byte(c.data))
		if !strings.Contains(fmt.Sprint(flaw), c.flaw) || (len(targets) > 0 && len(targets[0].Keys) > 0) {
			t.Errorf("%s %.60s: got %v, %v; want %s", c.kind, c.data, targets, flaw, c.flaw)
		}
	}
	if _, matched, flaw := set(t, "k").Resolve(nil, "order.placed", []byte("not for us")); matched || flaw != nil {
		t.Errorf("an event without a rule: %v, %v", matched, flaw)
	}
}

func TestValuesStayText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		letters := make([]byte, 1+random.IntN(4))
		for i := range letters {
			letters[i] = `*?[]\^-a{}`[random.IntN(10)]
		}
		return string(letters)
	}
	rules := set(t, "list:{id}:*")
	for range 5000 {
		id, other := word(), word()
		data, _ := json.Marshal(map[string]string{"tenant": "acme", "id": id})
		targets, _, _ := rules.Resolve(nil, "invoice.a", data)
		if pattern := targets[0].Patterns[0]; !glob.Match(pattern, "list:"+id+":1") || glob.Match(pattern, "list:"+other+":1") != (id == other) {
			t.Fatalf("the id %q gives %q, tried on %q", id, pattern, other)
		}
	}
}

func TestDirectEventsCarryAnyBytes(t *testing.T) {
	data, err := event.Encode(event.Direct, event.Names{Tenant: "acme", DB: 3, Keys: []event.Name{"a", "\xff", "\x00"}, Tags: []event.Name{"*"}})
	targets, _, flaw := set(t).Resolve(nil, event.Direct, data)
	if got := fmt.Sprintf("%s %d %q %q", targets[0].Tenant, targets[0].DB, targets[0].Keys, targets[0].Tags); err != nil || flaw != nil || got != `acme 3 ["a" "\xff" "\x00"] ["*"]` {
		t.Fatal(got, err, flaw)
	}
}

func TestBadTemplates(t *testing.T) {
	for _, text := range []string{"a:{id", "a}", "{}", "{a b}", "{a.#}", "{a|@this}", "{a..b}", "{a*}"} {
		if _, err := rule.Parse(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestAnEscapedIDIsFoundInALetter(t *testing.T) {
	const data = `{"org": "zo\u00eb\u002B\ud83d\ude00", "note": "cut sh`
	if s := new(rule.Set); !s.Concerns("zoë+😀", data) || s.Concerns("zoë", data) {
		t.Error("the letter is not just its own tenant's")
	}
}
