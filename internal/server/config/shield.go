package config

import (
	"regexp"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/namespace/shield"
)

func (v value) shield() (rules []shield.Rule, err error) {
	err = v.items(func(item value) error {
		rule := shield.Rule{MaxWait: shield.DefaultMaxWait}
		err := item.fields(fields{"match": into(&rule.Match, value.shieldPattern), "max_wait": into(&rule.MaxWait, value.duration)}, "match")
		if err == nil && (rule.MaxWait > shield.LongestMaxWait || settings.CheckPattern(rule.Match) != nil) {
			err = item.errorf("takes a `match` of at most 1024 bytes, and a `max_wait` of at most 1m")
		}
		rules = append(rules, rule)
		return err
	})
	return rules, err
}

func (v value) shieldPattern() (string, error) {
	pattern, err := v.text()
	if err == nil && looksSeveral(regexp.MustCompile(`\\.`).ReplaceAllString(pattern, "")) {
		err = v.errorf("must be one pattern; give each its own rule, as in `shield: [{match: \"invoice:*\"}, {match: \"plan:*\"}]`, " +
			"or put a backslash before a comma, semicolon or space that is part of it")
	}
	return pattern, err
}
