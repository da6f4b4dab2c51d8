package report

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	maxReasons = 20
	// exampleBytes is how much of an example's data is given.
	exampleBytes    = 200
	lettersPatience = 5 * time.Second
	// An app's letters may be 16 MiB, so a reading is reused for lettersRest times as long as it took, within these bounds.
	lettersRest                  = 50
	leastLetterAge, maxLetterAge = time.Second, 30 * time.Second
)

var errLettersLate = errors.New("the backend did not give them in time")

// A DeadLetterList has an entry for each app with invalidation.
type DeadLetterList struct {
	Apps []DeadLetters `json:"apps"`
}

// DeadLetters are those that wait in one app.
type DeadLetters struct {
	App string `json:"app"`
	// Waiting is nil until they have been read.
	Waiting *int `json:"waiting"`
	// Reasons are the commonest first. Rare ones may be left out.
	Reasons []DeadReason `json:"reasons"`
	// Error says why they cannot be read now. The rest is then from the last reading.
	Error string `json:"error,omitempty"`

	stale time.Time
}

// A DeadReason is the letters that have one reason.
type DeadReason struct {
	Reason  string            `json:"reason"`
	Letters int               `json:"letters"`
	Newest  worker.DeadLetter `json:"newest"`
}

// DeadLetters reads them from the backends, so it covers every worker, past and present.
// They hold users' data, and so are in no answer to a peer.
func (s *Service) DeadLetters(ctx context.Context) DeadLetterList {
	s.readingLetters.Lock()
	defer s.readingLetters.Unlock()
	// Others will use this reading, even if its caller leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lettersPatience)
	defer cancel()
	all := []DeadLetters{}
	for _, app := range s.config.Load().Apps {
		if !app.Invalidated {
			continue
		}
		letters := DeadLetters{App: app.Login, Reasons: []DeadReason{}}
		if i := slices.IndexFunc(s.lastLetters, func(l DeadLetters) bool { return l.App == app.Login }); i >= 0 {
			letters = s.lastLetters[i]
		}
		all = append(all, letters)
	}
	var reading sync.WaitGroup
	for i := range all {
		if time.Now().After(all[i].stale) {
			reading.Go(func() { s.renewLetters(ctx, &all[i]) })
		}
	}
	reading.Wait()
	s.lastLetters = all
	return DeadLetterList{all}
}

func (s *Service) renewLetters(ctx context.Context, letters *DeadLetters) {
	began := time.Now()
	reasons, err := s.readReasons(ctx, letters.App)
	if err != nil {
		if ctx.Err() != nil {
			err = errLettersLate
		}
		letters.Error = units.Escape(err.Error())
		letters.stale = time.Now().Add(leastLetterAge)
		return
	}
	waiting := 0
	for _, r := range reasons {
		waiting += r.Letters
	}
	slices.SortFunc(reasons, func(a, b DeadReason) int {
		return cmp.Or(cmp.Compare(b.Letters, a.Letters), cmp.Compare(a.Reason, b.Reason))
	})
	*letters = DeadLetters{
		App: letters.App, Waiting: &waiting, Reasons: append([]DeadReason{}, reasons[:min(len(reasons), maxReasons)]...),
		stale: time.Now().Add(min(max(lettersRest*time.Since(began), leastLetterAge), maxLetterAge)),
	}
}

func (s *Service) readReasons(ctx context.Context, app string) ([]DeadReason, error) {
	ns, err := s.layout().find(app)
	if err != nil {
		return nil, err
	}
	conn, err := s.options.Open(ctx, ns.name)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reasons := map[string]DeadReason{}
	err = worker.DeadLetters(conn, func(letters []worker.DeadLetter) error {
		for _, l := range letters {
			l = printable(l)
			reasons[l.Reason] = DeadReason{Reason: l.Reason, Letters: reasons[l.Reason].Letters + 1, Newest: l}
		}
		return nil
	})
	return slices.Collect(maps.Values(reasons)), err
}

func printable(l worker.DeadLetter) worker.DeadLetter {
	l.Message = nil
	l.Data = units.Shorten(l.Data, exampleBytes)
	for _, text := range []*string{&l.Source, &l.Event, &l.Type, &l.Data, &l.Reason} {
		*text = units.Escape(*text)
	}
	return l
}
