package subletvet

import (
	"fmt"
	"slices"
	"strings"
)

// An allowList is the value of -allow, which may be given more than once.
type allowList []string

func (l *allowList) String() string { return strings.Join(*l, ",") }

func (l *allowList) Set(value string) error {
	for pattern := range strings.SplitSeq(value, ",") {
		pattern = strings.TrimSpace(pattern)
		root := strings.TrimSuffix(pattern, "/...")
		if strings.HasPrefix(pattern, ".") || strings.HasPrefix(pattern, "/") || strings.Contains(root, "...") || strings.Contains(root, "*") {
			return fmt.Errorf("%q must be a full import path, such as example.com/app/queue or example.com/app/queue/... for those below too", pattern)
		}
		if pattern != "" {
			*l = append(*l, pattern)
		}
	}
	return nil
}

// covers counts an external test package as the package that it tests.
func (l *allowList) covers(path string) bool {
	tested := strings.TrimSuffix(path, "_test")
	return slices.ContainsFunc(*l, func(pattern string) bool {
		root, below := strings.CutSuffix(pattern, "/...")
		return tested == root || path == root || (below && within(path, root))
	})
}
