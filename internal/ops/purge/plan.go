package purge

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/ops/operator"
)

const (
	maxGroups  = 1000
	maxContext = 64
)

// A Plan is what a purge would delete now.
type Plan struct {
	Keys    int     `json:"keys"`
	Bytes   int64   `json:"bytes"`
	Tenants int     `json:"tenants"` // how many of an app's lose keys
	Groups  []Group `json:"groups"`  // the most keys first
	// OldCopies are the keys that go besides, where a move has left them.
	OldCopies []operator.Tally `json:"old_copies,omitempty"`
	// Obstacle says why a copy may be out of reach. It does not hold back the rest.
	Obstacle string `json:"obstacle,omitempty"`
}

// A Group is the keys of one context in one database, over all tenants.
type Group struct {
	DB int `json:"db"`
	// Context is empty for the keys that have none, and past the first thousand groups.
	Context string `json:"context"`
	Keys    int    `json:"keys"`
	Bytes   int64  `json:"bytes"`
	// Lasting counts the keys with no TTL, which are the likeliest to be no cache.
	Lasting int    `json:"without_ttl"`
	Example string `json:"example"`
}

type groupName struct {
	db      int
	context string
}

type planner struct {
	Plan

	groups  map[groupName]*Group
	tenants map[string]bool
}

// Plan changes nothing. progress gets the number of keys found so far.
func (j *Job) Plan(ctx context.Context, progress func(found int)) (Plan, error) {
	s := planner{groups: map[groupName]*Group{}, tenants: map[string]bool{}}
	j.tenants = map[string]bool{}
	err := operator.WalkOnce(operator.Live{Conn: j.Conn}, j.Pattern, func(keys []operator.Key) error {
		described, err := operator.Describe(j.Conn, keys)
		for _, d := range described {
			tenant, rest := j.owner(d.Name)
			j.note(tenant)
			s.add(tenant, rest, d)
		}
		progress(s.Keys)
		return err
	})
	if err != nil {
		return Plan{}, err
	}
	err = j.Copies(ctx, j.Name, operator.Tallied(&s.OldCopies, func(c operator.Copy) (n int, err error) {
		err = operator.WalkOnce(c, j.Pattern, func(keys []operator.Key) error {
			n += len(keys)
			return nil
		})
		return n, err
	}))
	if err != nil {
		s.Obstacle = err.Error()
	}
	s.Tenants, s.Groups = len(s.tenants), []Group{}
	for group := range maps.Values(s.groups) {
		s.Groups = append(s.Groups, *group)
	}
	slices.SortFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(b.Keys-a.Keys, a.DB-b.DB, strings.Compare(a.Context, b.Context))
	})
	return s.Plan, context.Cause(ctx)
}

func (j *Job) note(tenant string) {
	if tenant != "" && !j.tenants[tenant] && j.mayReach(tenant) {
		j.tenants[tenant] = true
	}
}

func (s *planner) add(tenant, key string, d operator.Description) {
	name := groupName{db: d.DB}
	if context, _, found := strings.Cut(key, ":"); found && len(context) <= maxContext {
		name.context = context
	}
	if s.groups[name] == nil && len(s.groups) >= maxGroups {
		name.context = ""
	}
	g := s.groups[name]
	if g == nil {
		g = &Group{DB: name.db, Context: name.context, Example: d.Name}
		s.groups[name] = g
	}
	g.Keys++
	g.Bytes += d.Bytes
	g.Example = min(g.Example, d.Name)
	s.Keys++
	s.Bytes += d.Bytes
	if d.TTL < 0 {
		g.Lasting++
	}
	if tenant != "" {
		s.tenants[tenant] = true
	}
}
