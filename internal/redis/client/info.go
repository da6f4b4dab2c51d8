package client

import (
	"slices"
	"strconv"
	"strings"
)

// ParseInfo returns the fields in the text of INFO.
func ParseInfo(text string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// Older reports whether a server's INFO shows no version, Redis's or Valkey's, as new as than, which may be empty.
func Older(info map[string]string, than string) bool {
	numbers := func(version string) (all []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part)
			all = append(all, n)
		}
		return all
	}
	older := func(field string) bool { return slices.Compare(numbers(info[field]), numbers(than)) < 0 }
	return than != "" && older("redis_version") && older("valkey_version")
}
