package migrate

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/glob"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/space"
	"github.com/sublet/sublet/internal/tenant"
	"github.com/sublet/sublet/internal/upstream"
)

// maxListed bounds the names that a Finding keeps.
const maxListed = 1000

// An Adoption says which keys to bring into a namespace.
type Adoption struct {
	Source   upstream.Endpoint
	SourceDB int
	Prefix   string // starts the keys to take, and is taken off them
	DB       int    // the namespace's database that gets them
	DryRun   bool
	Open     space.Opener
}

// A Finding is keys that need a person's attention, by their names in the namespace.
type Finding struct {
	Count int      `json:"count"`
	Keys  []string `json:"keys,omitempty"` // the first of them
	// Base64 are the exact names of those Keys that are not text that JSON can carry.
	Base64 []string `json:"base64,omitempty"`
}

func (f *Finding) add(name string) {
	if f.Count++; len(f.Keys) < maxListed {
		if f.Keys = append(f.Keys, name); !utf8.ValidString(name) {
			f.Base64 = append(f.Base64, base64.StdEncoding.EncodeToString([]byte(name)))
		}
	}
}

// An Intake is what an adoption did, or in a dry run would do.
type Intake struct {
	Adopted int   `json:"adopted"`
	Bytes   int64 `json:"bytes"`
	// Present keys were there already, with the same contents.
	Present int `json:"present"`
	// Skipped keys are the gateway's, or a namespace's, on a source that is a backend.
	Skipped int `json:"skipped"`
	// Conflicts were there already with other contents, and have been left so.
	Conflicts Finding `json:"conflicts"`
	// Changed keys differed once they were copied, since something wrote to either side.
	Changed Finding `json:"changed"`
	// Unreachable keys are adopted, but the login's rules keep it from them. Rule is why, for the first.
	Unreachable Finding `json:"unreachable"`
	Rule        string  `json:"rule,omitempty"`
}

type adopter struct {
	*Namespace
	*copier
	Adoption

	source *upstream.Client
	// shared are the names of the backends that the source is. Its keys then lie among the namespaces'.
	shared []string
	rules  tenant.Rules
	intake Intake
}

// Adopt copies keys into the namespace. It writes nothing to the source, and replaces
// no key. With an error it still returns what it has done.
func (n *Namespace) Adopt(ctx context.Context, adoption Adoption) (Intake, error) {
	a := &adopter{Namespace: n, Adoption: adoption, rules: n.policy.Rules(n.name)}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := a.connect(ctx); err != nil {
		return Intake{}, err
	}
	room := a.newRoom()
	if err := a.walk(Measuring, func(items []*item) error { return a.assess(items, room) }); err != nil {
		return Intake{}, err
	}
	if err := room.check(ctx); err != nil {
		return Intake{}, err
	}
	if a.DryRun {
		return a.intake, nil
	}
	a.intake = Intake{}
	err := a.walk(Copying, a.take)
	return a.intake, err
}

func (a *adopter) connect(ctx context.Context) error {
	from, err := a.connectSource(ctx)
	if err != nil {
		return fmt.Errorf("connect to the source: %w", err)
	}
	console, err := a.Open(ctx, a.name)
	if err == nil {
		_, err = console.Call("SELECT", strconv.Itoa(a.DB))
	}
	if err != nil {
		return err
	}
	to, err := consoleSide(a.name.String(), console)
	if err != nil {
		return err
	}
	a.copier = newCopier(from, to, func() error { return context.Cause(ctx) })
	a.draft = a.draftOf
	return nil
}

func (a *adopter) connectSource(ctx context.Context) (_ *side, err error) {
	if a.source, err = upstream.Connect(ctx, a.Source, a.settings.Timeout); err != nil {
		return nil, err
	}
	if a.SourceDB != 0 {
		if a.source.Servers().Cluster {
			return nil, errors.New("it is a Cluster, which has only database 0")
		}
		a.source.Connected = func() error {
			_, err := a.source.CallAt(a.source.Servers().Primaries[0].Address, "SELECT", strconv.Itoa(a.SourceDB))
			return err
		}
	}
	ids, err := identify(a.source)
	if err != nil {
		return nil, err
	}
	for _, b := range a.backends {
		if a.SourceDB == 0 && b.is(ids) {
			a.shared = append(a.shared, b.name)
		}
	}
	return backendSide("the source", a.source)
}

// draftOf returns a name that lies with a key in any layout: in its tenant, and its slot.
func (a *adopter) draftOf(name string) string {
	_, rest, _ := keyspace.CutTenant([]byte(name))
	slot := keyspace.Slot(a.name.Prefix(a.DB).Join(name))
	return name[:len(name)-len(rest)] + keyspace.LibraryContext + ":adopting:" + keyspace.TagOf(slot) + strconv.FormatUint(maphash.String(a.seed, name), 36)
}

// foreign reports whether a key on a backend is not the adopted app's. A namespace's is
// taken only if the prefix points into that namespace, and never if it is a copy made here.
func (a *adopter) foreign(stored string) bool {
	if strings.HasPrefix(stored, keyspace.Reserved+":") {
		return true
	}
	owners := keyspace.Owners([]byte(stored))
	if len(owners) == 0 || a.settings.Directory.Policy(owners[0]) == nil {
		return false
	}
	if !a.settings.Directory.Policy(owners[0]).Tenanted() {
		owners = owners[:1]
	}
	space := a.name.In(a.policy.Layout(a.source.Servers().Cluster))
	db, _, ours := space.Locate([]byte(stored))
	if ours && db == a.DB && len(a.Prefix) <= space.Prefix(db).Len() && slices.Contains(a.shared, a.homeOf(owners[len(owners)-1])) {
		return true
	}
	// Tenants come along with all of their app, but never into one tenant.
	_, _, rest, whole := keyspace.Split([]byte(a.Prefix))
	if whole && len(rest) == 0 && a.name.Tenant == "" {
		return false
	}
	return len(keyspace.Owners([]byte(a.Prefix))) < len(owners)
}

// walk gives visit each of the source's keys once.
func (a *adopter) walk(stage Stage, visit func([]*item) error) error {
	seen := map[[2]uint64]struct{}{}
	other := maphash.MakeSeed()
	return scan(a.source, glob.Escape(a.Prefix)+"*", func(names []string) error {
		var pairs []pair
		for _, name := range names {
			before := len(seen)
			switch seen[[2]uint64{maphash.String(a.seed, name), maphash.String(other, name)}] = struct{}{}; {
			case len(seen) == before:
			case a.shared != nil && a.foreign(name):
				a.intake.Skipped++
			default:
				pairs = append(pairs, pair{name, name[len(a.Prefix):]})
			}
		}
		items, err := a.from.survey(pairs)
		if err == nil {
			err = visit(slices.DeleteFunc(items, (*item).gone))
		}
		a.Report(Progress{stage, len(seen) - a.intake.Skipped})
		return cmp.Or(err, a.breathe())
	})
}

// sift returns the keys that the namespace lacks, and counts the others.
func (a *adopter) sift(items []*item, compare bool) (fresh []*item, err error) {
	found, err := a.to.survey(twins(items))
	if err != nil {
		return nil, err
	}
	var taken []*item
	for i, it := range items {
		if a.checkReach(it.twin); found[i].kind == kindNone {
			fresh = append(fresh, it)
		} else if compare {
			taken = append(taken, it)
		}
	}
	verdicts, err := a.compare(taken)
	if err != nil {
		return nil, err
	}
	for _, it := range taken {
		if verdicts[it] == identical || verdicts[it] == retimed {
			a.intake.Present++
		} else {
			a.intake.Conflicts.add(it.twin)
		}
	}
	return fresh, nil
}

func (a *adopter) checkReach(name string) {
	key := []byte(name)
	if _, err := a.rules.Tenant(key); !a.rules.Exempts(key) {
		if err = cmp.Or(err, a.rules.CheckContext(key, false)); err != nil {
			a.intake.Unreachable.add(name)
			a.intake.Rule = cmp.Or(a.intake.Rule, err.Error())
		}
	}
}

func (a *adopter) assess(items []*item, room *room) error {
	fresh, err := a.sift(items, a.DryRun)
	for _, it := range fresh {
		a.intake.Adopted++
		a.intake.Bytes += it.size
		room.add(it)
	}
	return err
}

func (a *adopter) take(items []*item) error {
	fresh, err := a.sift(items, true)
	if err == nil {
		err = a.copy(fresh)
	}
	if err != nil {
		return err
	}
	verdicts, err := a.compare(fresh)
	if err != nil {
		return err
	}
	for _, it := range fresh {
		if verdicts[it] == different && !it.gone() {
			a.intake.Changed.add(it.twin)
		} else {
			a.intake.Adopted++
			a.intake.Bytes += it.size
		}
	}
	return nil
}
