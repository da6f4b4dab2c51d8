package worker

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// In format 1 an app's dead letters are a stream in its own namespace, with the
// fields source, event, type, data, reason and unreadable, beside a count of their bytes.
// If a type and data were not all that was sent, the field message holds a Message.
const (
	lettersKey = keyspace.DeadLetters + "{1}" // The tag keeps both in one slot of a spread app.
	bytesKey   = lettersKey + ":bytes"

	maxLetters      = 10_000
	maxLetterBytes  = 16 << 20
	maxMessageBytes = 4 << 20
	unreadableBytes = 4 << 10 // kept of an event that no replay could apply

	untaken = "no rule takes its type"
)

//go:embed deadletters.lua
var lettersScript string

// A DeadLetter is an event that could not be applied.
type DeadLetter struct {
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	Source string    `json:"source"`
	Event  string    `json:"event"` // its id at the source
	Type   string    `json:"type"`
	Data   string    `json:"data"`
	Reason string    `json:"reason"`
	// Message, if there is one, is what a replay decodes. Type and Data are then only its part that failed.
	Message *Message `json:"message,omitempty"`
	// Unreadable means that the letter is not the whole event, so no replay can apply it.
	Unreadable bool `json:"unreadable,omitempty"`

	raw *source.Message // what Message is made of, until the letter is stored
}

func newDeadLetter(label string, e *source.Event, reason string) DeadLetter {
	return DeadLetter{
		Source: label, Event: e.ID, Type: e.Type, Data: string(e.Data), Reason: advised(e, reason),
		Unreadable: e.Flaw != "" && e.Raw == nil, raw: e.Raw,
	}
}

func advised(e *source.Event, reason string) string {
	if e.Advice == "" {
		return reason
	}
	return reason + "; " + e.Advice
}

// fields returns the values to store, in the script's order.
func (l DeadLetter) fields() []string {
	message, unreadable := "", ""
	oversized := len(l.Data) > event.MaxData || len(l.Type) > event.MaxType
	if l.raw != nil {
		m := messageOf(l.raw)
		text, _ := json.Marshal(m)
		if len(text) <= maxMessageBytes {
			message = string(text)
		} else {
			l.Data, l.Unreadable = cmp.Or(l.Data, m.text()), true
		}
	}
	if l.Unreadable || (oversized && message == "") {
		unreadable = "1"
	}
	if l.Unreadable || oversized {
		l.Type = units.Head(l.Type, event.MaxType)
		l.Data = units.Head(l.Data, unreadableBytes)
	}
	return []string{l.Source, l.Event, l.Type, l.Data, units.Head(l.Reason, 512), unreadable, message}
}

// decode returns the letter's events, were its source of some format.
func (l DeadLetter) decode(f format.Format, rules *rule.Set) []source.Event {
	e := source.Event{ID: l.ID, Type: l.Type, Data: []byte(l.Data)}
	if l.Message != nil {
		e = source.Event{ID: l.ID, Raw: l.Message.raw()}
	}
	if l.Unreadable {
		e.Flaw = l.Reason
	}
	return f.Decode([]source.Event{e}, rules)
}

// ReasonNow returns why a replay by some settings would fail. If they show no fault, it is the reason that was stored.
func (l DeadLetter) ReasonNow(settings *Settings) string {
	reason := ""
	for _, e := range l.decode(settings.formatOf(l.Source), &settings.Rules) {
		_, matched, flaw := settings.Rules.Resolve(nil, e.Type, e.Data)
		switch {
		case e.Flaw != "":
			return advised(&e, e.Flaw)
		case flaw != nil:
			return advised(&e, flaw.Error())
		case !matched:
			reason = untaken
		}
	}
	return cmp.Or(reason, l.Reason)
}

func (s *Settings) formatOf(label string) format.Format {
	return s.Formats[slices.Index(s.Labels(), label)]
}

func lettersCommand(words ...string) []string {
	return append([]string{"EVAL", lettersScript, "2", lettersKey, bytesKey}, words...)
}

// storeDeadLetters returns how many older ones made way.
func storeDeadLetters(conn *client.Conn, letters []DeadLetter) (dropped int, err error) {
	// One letter serves all the events of a message.
	letters = slices.CompactFunc(letters, func(a, b DeadLetter) bool { return a.raw != nil && a.raw == b.raw })
	for len(letters) > 0 && err == nil {
		command := lettersCommand("add", strconv.Itoa(maxLetters), strconv.Itoa(maxLetterBytes))
		for size := 0; len(letters) > 0 && size < flushBytes; letters = letters[1:] {
			for _, field := range letters[0].fields() {
				command = append(command, field)
				size += len(field)
			}
			size += 1024
		}
		var reply resp.Value
		reply, err = conn.Call(command...)
		dropped += reply.Int()
	}
	return dropped, err
}

// DeadLetters gives visit an app's dead letters, oldest first, a few at a time. The
// connection is an operator's, to the app.
func DeadLetters(conn *client.Conn, visit func([]DeadLetter) error) error {
	for from := "-"; ; {
		reply, err := conn.Call("XRANGE", lettersKey, from, "+", "COUNT", "256")
		if err != nil || len(reply.Elems) == 0 {
			return err
		}
		letters := make([]DeadLetter, len(reply.Elems))
		for i, stored := range reply.Elems {
			id, fields := stored.Elems[0].Text, stored.Elems[1]
			text := func(name string) string { return fields.Field(name).Text }
			letters[i] = DeadLetter{
				ID: id, Time: client.ParseStreamID(id).Time().UTC(), Source: text("source"), Event: text("event"),
				Type: text("type"), Data: text("data"), Reason: text("reason"), Unreadable: text("unreadable") != "",
			}
			if l := &letters[i]; text("message") != "" {
				l.Message = parseMessage(text("message"))
				l.Unreadable = l.Message == nil
				if l.Message != nil && l.Data == "" {
					l.Data = l.Message.text()
				}
			}
			from = "(" + id
		}
		if err := visit(letters); err != nil {
			return err
		}
	}
}

// Drop removes letters, and returns how many there were.
func Drop(conn *client.Conn, ids []string) (int, error) {
	reply, err := conn.Call(lettersCommand(append([]string{"drop"}, ids...)...)...)
	return reply.Int(), err
}

// Choose is Letters for those with some ids, or for all if there are none.
func Choose(conn *client.Conn, ids []string, visit func([]DeadLetter) error) error {
	missing := map[string]bool{}
	for _, id := range ids {
		missing[id] = true
	}
	err := DeadLetters(conn, func(letters []DeadLetter) error {
		var chosen []DeadLetter
		for _, l := range letters {
			if len(ids) == 0 || missing[l.ID] {
				chosen = append(chosen, l)
				delete(missing, l.ID)
			}
		}
		return visit(chosen)
	})
	for _, id := range ids {
		if err == nil && missing[id] {
			return fmt.Errorf("there is no dead letter %q", id)
		}
	}
	return err
}

// Replay applies the letters that Choose finds, by today's formats and rules. It removes those
// that now work, and returns the others with today's reasons.
func Replay(ctx context.Context, open operator.Opener, app keyspace.Name, settings *Settings, ids []string) (applied int, failed []DeadLetter, err error) {
	conn, err := open(ctx, app)
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	a := applier{app: app, rules: &settings.Rules, conn: conn}
	err = Choose(conn, ids, func(letters []DeadLetter) error {
		var events []source.Event
		for _, l := range letters {
			events = append(events, l.decode(settings.formatOf(l.Source), &settings.Rules)...)
		}
		outcomes, err := a.apply(ctx, events)
		if err != nil {
			return err
		}
		reasons := map[string]string{} // by the letter's id
		for i, o := range outcomes {
			e := &events[i]
			switch {
			case o.flaw != "" && cmp.Or(reasons[e.ID], untaken) == untaken: // The first flaw, as when it was stored.
				reasons[e.ID] = advised(e, o.flaw)
			case !o.matched && reasons[e.ID] == "":
				reasons[e.ID] = untaken
			}
		}
		var done []string
		for _, l := range letters {
			l.Reason = reasons[l.ID]
			if l.Reason != "" {
				failed = append(failed, l)
			} else {
				done = append(done, l.ID)
			}
		}
		n, err := Drop(conn, done)
		applied += n
		return err
	})
	return applied, failed, err
}
