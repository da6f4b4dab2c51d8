package worker

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/invalidation/event"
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
const (
	lettersKey = keyspace.DeadLetters + "{1}" // The tag keeps both in one slot of a spread app.
	bytesKey   = lettersKey + ":bytes"

	maxLetters      = 10_000
	maxLetterBytes  = 16 << 20
	unreadableBytes = 4 << 10 // kept of an event that no replay could apply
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
	// Unreadable means that Data is not the whole event, so no replay can apply it.
	Unreadable bool `json:"unreadable,omitempty"`
}

func newDeadLetter(label string, e *source.Event, reason string) DeadLetter {
	return DeadLetter{Source: label, Event: e.ID, Type: e.Type, Data: string(e.Data), Reason: reason, Unreadable: e.Flaw != ""}
}

func lettersCommand(words ...string) []string {
	return append([]string{"EVAL", lettersScript, "2", lettersKey, bytesKey}, words...)
}

// storeDeadLetters returns how many older ones made way.
func storeDeadLetters(conn *client.Conn, letters []DeadLetter) (dropped int, err error) {
	for len(letters) > 0 && err == nil {
		command := lettersCommand("add", strconv.Itoa(maxLetters), strconv.Itoa(maxLetterBytes))
		for size := 0; len(letters) > 0 && size < flushBytes; letters = letters[1:] {
			l, unreadable := letters[0], ""
			if l.Unreadable || len(l.Data) > event.MaxData || len(l.Type) > event.MaxType {
				l.Type = units.Head(l.Type, event.MaxType)
				l.Data = units.Head(l.Data, unreadableBytes)
				unreadable = "1"
			}
			command = append(command, l.Source, l.Event, l.Type, l.Data, units.Head(l.Reason, 512), unreadable)
			size += len(l.Data) + 1024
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

// DropTenant removes the letters that are about a tenant.
func DropTenant(conn *client.Conn, rules *rule.Set, tenant string) error {
	return DeadLetters(conn, func(letters []DeadLetter) error {
		var ids []string
		for _, l := range letters {
			if rules.Concerns(tenant, l.Data) {
				ids = append(ids, l.ID)
			}
		}
		if ids == nil {
			return nil
		}
		_, err := Drop(conn, ids)
		return err
	})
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

// Replay applies the letters that Choose finds, by today's rules. It removes those
// that now work, and returns the others with today's reasons.
func Replay(ctx context.Context, open operator.Opener, app keyspace.Name, rules *rule.Set, ids []string) (applied int, failed []DeadLetter, err error) {
	conn, err := open(ctx, app)
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	a := applier{app: app, rules: rules, conn: conn}
	err = Choose(conn, ids, func(letters []DeadLetter) error {
		events := make([]source.Event, len(letters))
		for i, l := range letters {
			events[i] = (source.Event{Type: l.Type, Data: []byte(l.Data)})
			if l.Unreadable {
				events[i].Flaw = l.Reason
			}
		}
		outcomes, err := a.apply(ctx, events)
		var done []string
		for i, o := range outcomes {
			if o.flaw == "" && !o.matched {
				o.flaw = "no rule takes its type"
			}
			letters[i].Reason = o.flaw
			if o.flaw != "" {
				failed = append(failed, letters[i])
			} else {
				done = append(done, letters[i].ID)
			}
		}
		n, dropErr := Drop(conn, done)
		applied += n
		return errors.Join(err, dropErr)
	})
	return applied, failed, err
}
