package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// stepKeys keeps one SCAN to about a millisecond. The questions about its
	// keys are small commands, between which other clients are served.
	stepKeys = 1000
	// MEMORY USAGE judges a collection by five elements. One that seems this large
	// is measured again, by more.
	remeasureFrom = 64 << 10
	closerSamples = "500"
)

// A scanner makes the pass over one node.
type scanner struct {
	*audit

	node     *node
	throttle client.Throttle
	keys     client.Scan
	motley   sampler // for small prefixes, once there are too many to tell apart
	samples  []sample
	page     []byte // holds the samples' names
	next     []byte // the reply to the SCAN after that
	request  []byte
	asked    []question
	// refused holds the commands that the node will not answer for any key.
	refused map[string]bool
}

type question struct {
	command string
	about   *sample
}

func (a *audit) scan(ctx context.Context, n *node) error {
	throttle := client.Throttle{Share: float64(cmp.Or(a.Pace, DefaultPace)) / 100, MaxSaved: 10 * time.Millisecond}
	s := &scanner{audit: a, node: n, throttle: throttle, refused: map[string]bool{}}
	if err := s.probe(); err != nil {
		return err
	}
	for _, db := range slices.Sorted(maps.Keys(n.databases)) {
		if db != 0 || len(n.info) == 0 { // Without INFO, the search for databases has left another selected.
			_, ok, err := a.ask(n, "", "SELECT", strconv.Itoa(db))
			if err != nil {
				return err
			}
			if !ok && db != 0 {
				a.note("SELECT is refused, so only the keys of database 0 were looked at.")
				continue
			}
		}
		if err := s.pass(ctx, db); err != nil {
			return err
		}
	}
	return nil
}

// probe finds which questions about a key the node answers. A login may be kept
// from the key that it asks about, and still be allowed the command.
func (s *scanner) probe() error {
	const key = "sublet:doctor"
	for _, try := range []struct{ command, loss string }{
		{"MEMORY USAGE", "sizes are unknown, and shares go by the number of keys"},
		{"PTTL", "TTLs are known only in total"},
		{"TYPE", "queues were not looked for"},
	} {
		command := append(strings.Fields(try.command), key)
		reply, err := s.node.conn.Do(command...)
		if err == nil && reply.IsError() && !aboutOneKey(reply.Text) {
			s.refused[command[0]] = true
			_, _, err = s.ask(s.node, try.loss, command...)
		}
		if err != nil {
			return err
		}
	}
	s.blindToTTLs = s.blindToTTLs || s.refused["PTTL"]
	return nil
}

func aboutOneKey(text string) bool {
	code, _, _ := strings.Cut(text, " ")
	return code == "MOVED" || code == "ASK" || code == "TRYAGAIN" || (code == "NOPERM" && strings.Contains(text, "access"))
}

func (s *scanner) pass(ctx context.Context, db int) error {
	var total int64
	for _, n := range s.nodes {
		for _, listed := range n.databases {
			total += listed.Keys
		}
	}
	s.keys = client.Scan{}
	s.askForPage()
	if err := s.exchange(); err != nil {
		return err
	}
	if resp.IsError(s.next) {
		s.note("SCAN is refused, so there is no map of prefixes, and no finding about the names or kinds of keys.")
		return nil
	}
	for {
		err := s.turnPage()
		if err == nil {
			err = s.measure(db)
		}
		if err != nil {
			return err
		}
		s.hold(&s.node.holdings, s.samples)
		s.census.add(s.samples)
		if s.Progress != nil {
			s.Progress(s.census.total.Keys, total)
		}
		if s.keys.Done() {
			return nil
		}
		if err := s.throttle.Wait(ctx); err != nil {
			return err
		}
	}
}

func (s *scanner) askForPage() {
	s.request = s.keys.AppendStep(s.request, stepKeys)
	s.asked = append(s.asked, question{command: "SCAN"})
}

// turnPage makes samples of the names that came last.
func (s *scanner) turnPage() error {
	s.page, s.next = s.next, s.page
	s.samples = s.samples[:0]
	return s.keys.ReadStep(s.page, func(name []byte) { s.samples = append(s.samples, sample{name: name}) })
}

// measure asks about the step's keys and for the next step's, in two round trips. Its
// commands leave a key's age and frequency alone, and it asks nothing that the
// database's totals settle.
func (s *scanner) measure(db int) error {
	for i := range s.samples {
		key := &s.samples[i]
		s.census.locate(db, key)
		s.question(key, "MEMORY", "*3\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n")
	}
	if err := s.exchange(); err != nil {
		return err
	}
	listed := s.node.databases[db]
	allExpire, noneExpires := listed.Expiring == listed.Keys, listed.Expiring == 0
	for i := range s.samples {
		key := &s.samples[i]
		key.expiring = allExpire
		if key.bytes >= remeasureFrom {
			s.question(key, "MEMORY", "*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n", "SAMPLES", closerSamples)
		}
		s.choose(key)
		if key.skipped || allExpire {
			continue
		}
		s.question(key, "TYPE", "*2\r\n$4\r\nTYPE\r\n")
		if !noneExpires {
			s.question(key, "PTTL", "*2\r\n$4\r\nPTTL\r\n")
		}
	}
	if !s.keys.Done() {
		s.askForPage()
	}
	err := s.exchange()
	for i := 0; i < len(s.samples) && !allExpire && !noneExpires; i++ {
		s.samples[i].share()
	}
	return err
}

// question adds a command: its framed start, the key, and any more words.
func (s *scanner) question(key *sample, command, start string, more ...string) {
	if len(s.refused) > 0 && s.refused[command] {
		return
	}
	s.request = resp.AppendBulk(append(s.request, start...), key.name)
	s.asked = append(s.asked, question{command, key})
	for _, word := range more {
		s.request = resp.AppendBulk(s.request, word)
	}
}

// exchange sends the questions, and files the answers.
func (s *scanner) exchange() (failure error) {
	if len(s.asked) == 0 {
		return nil
	}
	asked, began := s.asked, time.Now()
	err := s.node.conn.Pipeline(s.request, len(asked), func(frame []byte) {
		q := asked[0]
		asked = asked[1:]
		switch {
		case resp.IsError(frame) && unavailable(resp.Decode(frame).Text):
			failure = errors.New(q.command + ": " + resp.Decode(frame).Text)
		case q.command == "SCAN":
			s.next = append(s.next[:0], frame...)
		case resp.IsError(frame):
			s.note("Some keys could not be measured: they are out of this login's reach, or were moving between nodes.")
		case q.command == "MEMORY":
			q.about.bytes, q.about.gone = resp.Integer(frame), resp.IsNull(frame)
		case q.command == "PTTL":
			ttl := resp.Integer(frame)
			q.about.expiring, q.about.gone = ttl >= 0, ttl == -2
		case !bytes.HasPrefix(frame, []byte("+string")):
			q.about.kind = string(bytes.TrimSpace(frame[1:]))
		}
	})
	s.request, s.asked = s.request[:0], s.asked[:0]
	s.throttle.Worked(time.Since(began))
	return errors.Join(err, failure)
}
