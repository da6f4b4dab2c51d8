// Package immediate deletes cached data at once, and says what there was. An event
// may only outdate an entry and leave it to expire; after this, its bytes are gone.
package immediate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// MaxListed is how many of the removed keys a Result names.
	MaxListed = 10_000
	// firstLook holds the header and the tags of nearly every entry.
	firstLook = 512
)

// A Request says what to delete from one namespace.
type Request struct {
	App    string `json:"app"`
	Tenant string `json:"tenant"`
	// Keys, of any kind, and the library's entries with any of Tags, are looked for in DB.
	Keys []string `json:"keys"`
	Tags []string `json:"tags"`
	DB   int      `json:"db"`
	// All is every library entry and shielded key, in all databases.
	All bool `json:"all"`
}

// A Result is what was deleted.
type Result struct {
	Removed int            `json:"removed"`
	Keys    []operator.Key `json:"keys"` // the first MaxListed
	// OldCopies is what was removed, besides, where a move had left it.
	OldCopies []operator.Tally `json:"old_copies,omitempty"`
}

// A RequestError is the caller's mistake. Nothing was deleted.
type RequestError struct{ error }

func (r *Request) check(directory *settings.Directory) (keyspace.Name, error) {
	name, err := keyspace.Parse(r.App)
	switch {
	case err != nil || name.Tenant != "":
		return name, errors.New("app must be an app's name, such as prod.billing")
	case directory.Policy(name) == nil:
		return name, fmt.Errorf("the config has no app %s", name)
	case r.Tenant != "" && !directory.Spelling(name).Valid(r.Tenant):
		return name, directory.Spelling(name).Check(r.Tenant)
	case r.DB < 0 || r.DB >= keyspace.Databases:
		return name, errors.New("db must be from 0 to 255")
	case len(r.Keys)+len(r.Tags) == 0 && !r.All:
		return name, errors.New("say what to delete: keys, tags, or all")
	}
	rules := directory.Policy(name).Rules(name)
	rules.Disabled, rules.Assignments = nil, nil // That binds the app, and not its operators.
	for _, key := range r.Keys {
		if r.Tenant != "" {
			break
		}
		// Deleting nothing, for want of the tenant, must not look like success.
		if _, err := rules.Tenant([]byte(key)); err != nil {
			return name, fmt.Errorf("give the tenant: %w", err)
		}
		if (&rule.Set{Streams: rules.Exempt}).Protects(r.DB, key) {
			return name, errors.New("a stream of events, or the dead letters, are no cache; purge deletes those")
		}
	}
	name.Tenant = r.Tenant
	return name, nil
}

type job struct {
	Request

	store  operator.Store
	policy *settings.Policy
	rules  rule.Set
	tags   map[string]bool
	result Result
}

// Run carries out a request. With an error, the result is what had been deleted
// by then, and the request can be made again.
func Run(ctx context.Context, open operator.Opener, copies operator.Copies, directory *settings.Directory, r Request) (Result, error) {
	j := &job{Request: r, tags: map[string]bool{}, result: Result{Keys: []operator.Key{}}}
	name, err := r.check(directory)
	if err != nil {
		return j.result, RequestError{err}
	}
	j.policy = directory.Policy(name)
	j.rules.Spelling = j.policy.Spelling()
	j.rules.Streams = j.policy.Rules(name).Exempt
	conn, err := open(ctx, name)
	if err != nil {
		return j.result, err
	}
	defer conn.Close()
	for _, tag := range r.Tags {
		j.tags[tag] = true
	}
	j.store = operator.Live{Conn: conn}
	if err := j.run(func() error { return j.outdate(conn) }); err != nil {
		return j.result, err
	}
	// The copies come last, so that a move which begins later has nothing to bring them.
	err = copies(ctx, name, operator.Tallied(&j.result.OldCopies, func(c operator.Copy) (int, error) {
		old := *j
		old.store, old.result = c, Result{}
		err := old.run(func() error { return nil })
		return old.result.Removed, err
	}))
	return j.result, err
}

func (j *job) run(beforePass func() error) error {
	keys := make([]operator.Key, len(j.Keys))
	for i, key := range j.Keys {
		keys[i] = operator.Key{DB: j.DB, Name: key}
	}
	if err := j.remove(keys, j.note); err != nil || (!j.All && len(j.Tags) == 0) {
		return err
	}
	if err := beforePass(); err != nil {
		return err
	}
	return j.store.Walk("*", j.sift)
}

// outdate comes before the pass, so that no load that began earlier can land behind it.
func (j *job) outdate(conn *client.Conn) error {
	var batch operator.Batch
	batch.OutdateTags(j.DB, "", j.Tags)
	if j.All {
		batch.CancelLoads("")
		for db := range keyspace.Databases {
			batch.AddIn(db, nil, "DEL", cacheentry.EpochKey)
		}
	}
	return batch.Run(conn)
}

// sift deletes those of some keys that the request covers.
func (j *job) sift(keys []operator.Key) error {
	var doomed, records, unknown []operator.Key
	for _, key := range keys {
		_, _, tenants := j.rules.Spelling.Cut([]byte(key.Name))
		tenants = tenants && j.Tenant == ""
		switch {
		case (tenants && j.policy.Tenanted()) || (!j.All && key.DB != j.DB) || j.rules.Protects(key.DB, key.Name):
		case j.All && strings.HasPrefix(key.Name, cacheentry.TagStem): // A tag may be personal data too.
			records = append(records, key)
		case j.All && j.shielded(key.Name):
			doomed = append(doomed, key)
		case !tenants:
			unknown = append(unknown, key)
		}
	}
	for size := firstLook; len(unknown) > 0; size = cacheentry.MaxHead {
		var again []operator.Key
		err := j.store.Each(unknown, func(key operator.Key, frame []byte) {
			head, _, _ := resp.CutBulk(frame)
			switch tags, isEntry, whole := cacheentry.Inspect(head); {
			case !isEntry:
			case j.All || slices.ContainsFunc(tags, func(tag string) bool { return j.tags[tag] }):
				doomed = append(doomed, key)
			case !whole && size == firstLook:
				again = append(again, key)
			}
		}, "GETRANGE", "0", strconv.Itoa(size-1))
		if err != nil {
			return err
		}
		unknown = again
	}
	return errors.Join(j.remove(doomed, j.note), j.remove(records, func(operator.Key) {}))
}

func (j *job) shielded(key string) bool {
	if j.Tenant != "" && !j.policy.Tenanted() { // The gateway knows nothing of the library's tenants.
		key = j.rules.Stem(j.Tenant) + key
	}
	return !strings.HasPrefix(key, keyspace.LibraryContext+":") && shield.Find(j.policy.Shield(), []byte(key)) != nil
}

func (j *job) remove(keys []operator.Key, removed func(operator.Key)) error {
	for some := range slices.Chunk(keys, 512) {
		err := j.store.Each(some, func(key operator.Key, frame []byte) {
			if resp.Integer(frame) > 0 {
				removed(key)
			}
		}, "UNLINK")
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *job) note(removed operator.Key) {
	j.result.Removed++
	if j.result.Removed <= MaxListed {
		j.result.Keys = append(j.result.Keys, removed)
	}
}
