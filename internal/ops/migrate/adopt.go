package migrate

import (
	"cmp"
	"context"
	"encoding/base64"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// maxListed bounds the names that a Finding keeps.
const maxListed = 1000

// An Adoption says which keys to bring into a namespace.
type Adoption struct {
	Source   client.Endpoint
	SourceDB int
	Prefix   string // starts the keys to take, and is taken off them
	DB       int    // the namespace's database that gets them
	// Exclude are patterns of keys to leave out, with or without Prefix.
	Exclude []string
	DryRun  bool
	// Follow keeps the namespace in step until the context ends, and then catches up.
	Follow bool
	// Planned and InStep are for Follow. One is called before the first write, the other whenever a pass has caught up.
	Planned func(AdoptResult)
	InStep  func()
	// Take renames the keys on the namespace's own server.
	Take bool
	// Open is called at most once.
	Open operator.Opener
}

// A Finding is keys that need a person's attention, by their names in the namespace.
type Finding struct {
	Count int      `json:"count"`
	Keys  []string `json:"keys,omitempty"` // the first of them
	// Base64 are the exact names of those Keys that are not text that JSON can carry.
	Base64 []string `json:"base64,omitempty"`
}

func (f *Finding) add(name string) {
	f.Count++
	if len(f.Keys) < maxListed {
		f.Keys = append(f.Keys, name)
		if !utf8.ValidString(name) {
			f.Base64 = append(f.Base64, base64.StdEncoding.EncodeToString([]byte(name)))
		}
	}
}

// An AdoptResult is what an adoption did, or in a dry run would do.
type AdoptResult struct {
	Adopted int   `json:"adopted"`
	Bytes   int64 `json:"bytes"`
	// Updated and Deleted count the source's later changes, when it is followed.
	Updated int `json:"updated,omitempty"`
	Deleted int `json:"deleted,omitempty"`
	// Growth is the most that the backend grows by when the keys are renamed.
	Growth int64 `json:"growth,omitempty"`
	// Present keys were there already, with the same contents.
	Present int `json:"present"`
	// Skipped keys are the gateway's, or a namespace's, on a source that is a backend.
	Skipped int `json:"skipped"`
	// Excluded keys matched a pattern of Exclude.
	Excluded int `json:"excluded"`
	// Conflicts were there already with other contents, or have been written through a gateway, and have been left so.
	Conflicts Finding `json:"conflicts"`
	// Changed keys differed once they were copied, since something wrote to either endpoint.
	Changed Finding `json:"changed"`
	// Unreachable keys are adopted, but the login's rules keep it from them. Rule is why, for the first.
	Unreachable Finding `json:"unreachable"`
	Rule        string  `json:"rule,omitempty"`

	Surroundings
}

type adopter struct {
	*Namespace
	*copier
	Adoption

	source    *client.Client
	sourceIDs []string
	// shared are the names of the backends that the source is. Its keys then lie among the namespaces'.
	shared []string
	home   *backend
	rules  settings.Rules
	guard  *memoryGuard

	// sourceHasKeys means that a plan has found some to take, whether or not they are in place already.
	sourceHasKeys bool

	result   AdoptResult
	manifest *manifest
	// expected is what the source's figures said that the copied keys would take, and actual what they do.
	// The last check allowed for the ratio scale.
	expected, actual int64
	scale            float64
}

// Adopt copies or renames keys into the namespace. It replaces no key but those that it has followed, and a copy
// writes nothing to the source. With an error it still returns what it has done.
func (n *Namespace) Adopt(ctx context.Context, adoption Adoption) (AdoptResult, error) {
	a := &adopter{Namespace: n, Adoption: adoption, rules: n.policy.Rules(n.name), guard: newMemoryGuard(), scale: 1}
	stop := ctx.Done()
	if a.Follow && !a.DryRun {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := a.connect(ctx); err != nil {
		return AdoptResult{}, err
	}
	planned, err := a.plan(ctx, false)
	if err != nil {
		return AdoptResult{}, err
	}
	if a.Follow && !a.sourceHasKeys {
		if err := a.checkEmptySource(); err != nil {
			return AdoptResult{}, err
		}
	}
	if planned.Left, err = a.left(); err != nil {
		return AdoptResult{}, err
	}
	if planned.FlushRules, err = a.flushRules(); err != nil {
		return AdoptResult{}, err
	}
	if a.DryRun {
		return planned, nil
	}
	a.guard.recheck = func() error {
		_, err := a.plan(ctx, true)
		return err
	}
	if a.direct() {
		if err := a.claimNames(a.home); err != nil {
			return AdoptResult{}, err
		}
	}
	a.result = AdoptResult{Skipped: planned.Skipped, Excluded: planned.Excluded, Growth: planned.Growth, Surroundings: planned.Surroundings}
	if a.Follow {
		err = a.follow(ctx, stop, planned)
		return a.result, err
	}
	a.manifest = newManifest()
	defer a.manifest.close()
	stage := Copying
	if a.Take {
		stage = Renaming
	}
	_, err = a.walk(stage, a.bring)
	if err == nil {
		err = a.verify()
	}
	return a.result, err
}

// direct reports whether it writes stored names straight to the backend, and not through a gateway.
func (a *adopter) direct() bool { return a.Take || a.Follow }

func (a *adopter) space() keyspace.Space { return a.policy.Space(a.name, a.home.Servers().Cluster) }

// bare returns a key's name in the namespace.
func (a *adopter) bare(it *keyInfo) string { return it.name[len(a.Prefix):] }

func (a *adopter) storedOn(b *backend, key string) string {
	return a.policy.Space(a.name, b.Servers().Cluster).Prefix(a.DB).Join(key)
}

// draftOf returns a name that lies with a key in any layout: in its tenant, and its slot.
func (a *adopter) draftOf(name string) string {
	_, rest, _ := a.policy.Spelling().Cut([]byte(name))
	slot := hashslot.Of(a.policy.Space(a.name, false).Prefix(a.DB).Join(name))
	return name[:len(name)-len(rest)] + keyspace.LibraryContext + ":adopting:" + hashslot.Tag(slot) + strconv.FormatUint(maphash.String(a.seed, name), 36)
}

// foreign reports whether a key on a backend is not the adopted app's. A namespace's is
// taken only if the prefix points into that namespace, and never if it is a copy made here.
func (a *adopter) foreign(stored string) bool {
	if strings.HasPrefix(stored, keyspace.Reserved+":") {
		return true
	}
	owners := keyspace.Owners([]byte(stored), a.settings.Directory.Spelling)
	if len(owners) == 0 || a.settings.Directory.Policy(owners[0]) == nil {
		return false
	}
	if !a.settings.Directory.Policy(owners[0]).Tenanted() {
		owners = owners[:1]
	}
	space := a.policy.Space(a.name, a.source.Servers().Cluster)
	db, _, ours := space.Locate([]byte(stored))
	if ours && db == a.DB && len(a.Prefix) <= space.Prefix(db).Len() && slices.Contains(a.shared, a.homeOf(owners[len(owners)-1])) {
		return true
	}
	// Tenants come along with all of their app, but never into one tenant.
	_, _, rest, whole := keyspace.Split([]byte(a.Prefix))
	if whole && len(rest) == 0 && a.name.Tenant == "" {
		return false
	}
	return len(keyspace.Owners([]byte(a.Prefix), a.settings.Directory.Spelling)) < len(owners)
}

func (a *adopter) skips(name string) bool { return a.shared != nil && a.foreign(name) }

// excludes is for a name that has the prefix.
func (a *adopter) excludes(name string) bool {
	return slices.ContainsFunc(a.Exclude, func(pattern string) bool {
		return glob.Match(pattern, name) || glob.Match(pattern, name[len(a.Prefix):])
	})
}

// omissions count the source's keys that are not adopted.
type omissions struct{ skipped, excluded int }

// walk gives visit each of the source's keys once, and counts those that it leaves out.
func (a *adopter) walk(stage Stage, visit func([]*keyInfo) error) (omitted omissions, err error) {
	return a.walkNames(stage, func(pairs []pair) error {
		items, err := a.from.inspect(pairs)
		if err != nil {
			return err
		}
		return visit(slices.DeleteFunc(items, (*keyInfo).gone))
	})
}

// walkNames is walk for a visitor that need not know what the keys hold.
func (a *adopter) walkNames(stage Stage, visit func([]pair) error) (omitted omissions, err error) {
	done := 0
	a.Report(Progress{stage, done})
	err = scanOnce(a.source, glob.Escape(a.Prefix)+"*", a.guard, func(names []string) error {
		var pairs []pair
		for _, name := range names {
			switch key := name[len(a.Prefix):]; {
			case a.skips(name):
				omitted.skipped++
			case a.excludes(name):
				omitted.excluded++
			case a.direct():
				pairs = append(pairs, pair{name, a.storedOn(a.home, key)})
			default:
				pairs = append(pairs, pair{name, key})
			}
		}
		err := visit(pairs)
		done += len(pairs)
		a.Report(Progress{stage, done})
		return cmp.Or(err, a.checkpoint())
	})
	return omitted, err
}

// sift returns the keys that the namespace lacks, and for each of the others what it has.
func (a *adopter) sift(items []*keyInfo) (fresh []*keyInfo, taken map[*keyInfo]*keyInfo, err error) {
	// Most are not there, which one command for each tells.
	has, err := a.to.exist(len(items), func(i int) string { return items[i].targetKey })
	if err != nil {
		return nil, nil, err
	}
	var there []*keyInfo
	for i, it := range items {
		if has[i] {
			there = append(there, it)
		}
	}
	found, err := a.to.inspect(targetPairs(there))
	if err != nil {
		return nil, nil, err
	}
	taken = map[*keyInfo]*keyInfo{}
	for i, it := range there {
		if found[i].kind != kindNone {
			taken[it] = found[i]
		}
	}
	fresh = slices.DeleteFunc(slices.Clone(items), func(it *keyInfo) bool { return taken[it] != nil })
	return fresh, taken, nil
}

// review counts the keys that are out of reach or taken, and returns the namespace's that are the same as the source's.
func (a *adopter) review(result *AdoptResult, items []*keyInfo, taken map[*keyInfo]*keyInfo) (present []*keyInfo, err error) {
	verdicts, err := a.compare(slices.Collect(maps.Keys(taken)))
	if err != nil {
		return nil, err
	}
	for _, it := range items {
		a.checkReach(result, a.bare(it))
		switch {
		case taken[it] == nil:
		case verdicts[it] == identical || verdicts[it] == retimed:
			result.Present++
			present = append(present, taken[it])
		default:
			result.Conflicts.add(a.bare(it))
		}
	}
	return present, nil
}

func (a *adopter) checkReach(result *AdoptResult, name string) {
	key := []byte(name)
	if _, err := a.rules.Tenant(key); !a.rules.Exempts(key) {
		if err = cmp.Or(err, a.rules.CheckContext(key, false)); err != nil {
			result.Unreachable.add(name)
			result.Rule = cmp.Or(result.Rule, err.Error())
		}
	}
}

// bring puts some keys in place, and in the manifest.
func (a *adopter) bring(items []*keyInfo) error {
	fresh, taken, err := a.sift(items)
	if err != nil {
		return err
	}
	present, err := a.review(&a.result, items, taken)
	if err != nil {
		return err
	}
	expiries, err := a.to.firstExpiries(present)
	if err != nil {
		return err
	}
	for _, it := range present {
		a.manifest.add(it.name, expiries[it])
	}
	if expiries, err = a.from.firstExpiries(fresh); err != nil {
		return err
	}
	transfer := a.copyIn
	if a.Take {
		transfer = a.rename
	}
	placed, err := transfer(fresh)
	for _, it := range placed {
		a.result.Adopted++
		a.result.Bytes += it.size
		a.manifest.add(it.targetKey, expiries[it])
	}
	if err != nil || len(placed) == 0 {
		return err
	}
	return cmp.Or(a.checkCanaries(), a.checkEstimate())
}

// copyIn returns the keys that have come out the same.
func (a *adopter) copyIn(items []*keyInfo) (placed []*keyInfo, err error) {
	for step := range a.guard.steps(items) {
		for _, it := range step {
			a.expected += it.size + lengthening(it.name, a.policy.Space(a.name, false).Prefix(a.DB).Join(it.targetKey))
		}
		if err := a.copy(step); err != nil {
			return placed, err
		}
		verdicts, err := a.compare(step)
		if err != nil {
			return placed, err
		}
		for _, it := range step {
			a.actual += it.size // It is now the larger of both endpoints'.
			if verdicts[it] == different && !it.gone() {
				a.result.Changed.add(it.targetKey)
			} else {
				placed = append(placed, it)
			}
		}
	}
	return placed, nil
}

// verify finds every key in place, none new at the source, and no server that has evicted.
func (a *adopter) verify() error {
	a.guard.recheck = nil
	if a.result.Changed.Count == 0 {
		if _, err := a.walkNames(Checking, a.noteLate); err != nil {
			return err
		}
	}
	return cmp.Or(a.checkManifest(), a.guard.read())
}

// noteLate counts as changed those of the source's keys that the namespace lacks.
func (a *adopter) noteLate(pairs []pair) error {
	has, err := a.to.exist(len(pairs), func(i int) string { return pairs[i].to })
	if err != nil {
		return err
	}
	var lacking []pair
	for i, p := range pairs {
		if !has[i] {
			lacking = append(lacking, p)
		}
	}
	late, err := a.from.inspect(lacking)
	if err != nil {
		return err
	}
	expiries, err := a.from.firstExpiries(slices.DeleteFunc(late, (*keyInfo).gone))
	for it, expiry := range expiries {
		if !passed(expiry) {
			a.result.Changed.add(a.bare(it))
		}
	}
	return err
}
