package config_test

import (
	"fmt"
	"strings"
	"testing"
)

const (
	appWith    = "apps:\n  prod.auth:\n    password: s3cret\n    "
	limitsWith = appWith + "limits:\n      "
	ruleWith   = appWith + "invalidation:\n      rules:\n      - event: e\n        "
	passwordIs = "apps:\n  prod.auth:\n    password: "
)

func TestSlipsAreRefusedWithTheRightForm(t *testing.T) {
	const keep, passwords = `keep: ["queue:*", "lock:*"]`, `password: ["new", "old"]`
	for text, form := range map[string]string{
		limitsWith + "keep: queue:*, lock:*":                            keep,
		limitsWith + "keep: queue:*,lock:*":                             keep,
		limitsWith + "keep: queue:*;lock:*":                             keep,
		limitsWith + "keep: queue:* lock:*":                             keep,
		limitsWith + "keep: queue:*\u00a0lock:*":                        keep,
		limitsWith + `keep: "queue:*, lock:*"`:                          keep,
		limitsWith + `keep: "queue:*", "lock:*"`:                        keep,
		limitsWith + "keep: [queue:* lock:*]":                           keep,
		limitsWith + "keep:\n      - queue:*, lock:*":                   keep,
		limitsWith + "keep:\n        queue:*\n        lock:*":           keep,
		limitsWith + "keep: ${WORD}":                                    keep,
		appWith + "limits: {keep: queue:*, lock:*}":                     keep,
		appWith + `limits: {keep: "queue:*", "lock:*", ops: 1}`:         keep,
		appWith + `limits: {keep: "queue:*, lock:*"}`:                   keep,
		appWith + "tenants: {secret: s, limits: {keep: a b}}":           keep,
		appWith + "contexts: session, token":                            "contexts: [session, token]",
		appWith + "deny: KEYS, FLUSHALL":                                "deny: [KEYS, FLUSHALL]",
		appWith + "deny: KEYS FLUSHALL":                                 "deny: [KEYS, FLUSHALL]",
		appWith + "tenants:\n      shared: plans:, rates:":              `shared: ["plans:", "rates:"]`,
		appWith + "tenants:\n      shared: 'plans:, rates:'":            `shared: ["plans:", "rates:"]`,
		appWith + "shield: {match: 'a:*, b:*'}":                         "its own rule",
		appWith + "invalidation: {rules: [{event: a b}]}":               "event: [",
		appWith + "invalidation:\n      sources:\n      - stream: a, b": "its own entry",
		ruleWith + "keys: a:{id}, b:{id}":                               `keys: ["`,
		ruleWith + "tags: a:{id} b:{id}":                                `tags: ["`,
		passwordIs + "s3cret, s3cret2":                                  passwords,
		passwordIs + "${PORT},${WORD}":                                  passwords,
		passwordIs + "${PORT} ${WORD}":                                  passwords,
		"apps: {prod.auth: {password: s3cret, s3cret2}}":                passwords,

		ruleWith + `tenant: "{{id}}"`:              `"{id}"`,
		ruleWith + `tenant: "{a}-{{id}}"`:          `"{id}"`,
		ruleWith + `tenant: "{a}, {b}"`:            "its own rule",
		ruleWith + `keys: ["invoice:{{id}}"]`:      "write {id}",
		ruleWith + `keys: "invoice:{{ .id }}:*"`:   "write {id}",
		ruleWith + `tags: ["c:{{ customer.id }}"]`: "write {customer.id}",

		passwordIs + "$WORD":                                      `"${WORD}"`,
		passwordIs + "[s3cret, '$WORD']":                          `"${WORD}"`,
		passwordIs + "s3cret-$WORD-${PORT}":                       `"${WORD}"`,
		passwordIs + "$(WORD)":                                    `"${WORD}"`,
		passwordIs + "'%WORD%'":                                   `"${WORD}"`,
		appWith + "tenants: {secret: $CRLF}":                      `"${CRLF}"`,
		oneApp + "admin: {listen: ':1', token: $EMPTY}":           `"${EMPTY}"`,
		oneApp + "backends: {main: 'redis://s3cret:$WORD@h'}":     `"${WORD}"`,
		appWith + "invalidation: {sources: [postgres: $WORD]}":    `"${WORD}"`,
		appWith + "invalidation: {sources: [nats: {url: $WORD}]}": `"${WORD}"`,
	} {
		_, err := parse(text)
		if got := fmt.Sprint(err); !strings.Contains(got, form) || strings.Contains(got, "s3cret") {
			t.Errorf("%s\n got %s\nwant %s and no secret", text, got, form)
		}
	}
}

func TestValuesThatLookLikeSlipsCanBeStated(t *testing.T) {
	for written, want := range map[string]string{
		`"a, b"`: "a, b", "a long phrase": "a long phrase", "$UNSET": "$UNSET", "a$WORDS": "a$WORDS", "$${WORD}": "${WORD}",
	} {
		equal(t, mustParse(t, passwordIs+written).Apps[0].Passwords, []string{want})
	}
	for written, want := range map[string][]string{
		"queue:*": {"queue:*"}, `["a, b", c]`: {"a, b", "c"}, "\n      - 'a b'": {"a b"},
	} {
		equal(t, mustParse(t, limitsWith+"keep: "+written).Apps[0].Limits.Keep, want)
	}
	equal(t, mustParse(t, appWith+"deny: client kill").Apps[0].Deny, []string{"client kill"})
	equal(t, mustParse(t, appWith+`shield: {match: 'a\,b'}`).Apps[0].Shield[0].Match, `a\,b`)

	for written, want := range map[string]string{
		`"a:{ id }"`: "a:7", `["a, {id}"]`: "a, 7", `"{{lock}}:{id}"`: "{lock}:7", `"{{{id}}}"`: "{7}", `"{'{plans}'}:all"`: "{plans}:all",
	} {
		rules := mustParse(t, ruleWith+"keys: "+written).Apps[0].Invalidation.Rules
		targets, _, err := rules.Resolve(nil, "e", []byte(`{"id": 7}`))
		equal(t, err, nil)
		equal(t, targets[0].Keys, []string{want})
	}
}
