package notify

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// The two families of keyspace notification. One names the key in its channel and
// the event in its message, and the other the reverse. All come from database 0.
const (
	byKey, byEvent             = "__keyspace@", "__keyevent@"
	storedByKey, storedByEvent = byKey + "0__:", byEvent + "0__:"

	// MaxEventName bounds a channel or pattern that can match a notification. The
	// gateway does that matching itself, and those subscriptions share a connection.
	MaxEventName = 4 << 10
	// EventClasses are the letters of notify-keyspace-events.
	EventClasses = "AKEmnoc" + allEvents
	allEvents    = "g$lshzxetda"
)

// A Source is a subscription to the backend's own notifications.
type Source struct {
	Name    string
	Pattern bool
}

// groupOf names the connection for one subscription's sources, which stay together to keep
// their order: an app's keyspace channels, which only that app can flood;
// expiries, which the server paces; or all other events.
func groupOf(name keyspace.Name, sources []Source) string {
	switch last := sources[len(sources)-1].Name; {
	case strings.HasPrefix(last, storedByKey):
		return name.AppName().String()
	case last == storedByEvent+"expired" && len(sources) == 1:
		return "expired"
	}
	return "events"
}

// Sources returns what must be subscribed to, so that a namespace's channel or
// pattern gets each notification that it can match, once. For most it is nothing.
func Sources(space keyspace.Space, channel string, pattern bool) []Source {
	if !pattern {
		if db, key, ok := cutDatabase(channel, byKey); ok {
			return []Source{{Name: storedByKey + space.Prefix(db).Join(key)}}
		}
		if _, event, ok := cutDatabase(channel, byEvent); ok {
			return []Source{{Name: storedByEvent + event}}
		}
		return nil
	}
	literal, whole := glob.Literal([]byte(channel))
	reaches := func(family string) bool {
		return bytes.HasPrefix(literal, []byte(family)) || (!whole && strings.HasPrefix(family, string(literal)))
	}
	var sources []Source
	if reaches(byKey) { // One for the whole app: the backend tries every pattern on every message.
		sources = append(sources, Source{Name: storedByKey + space.OfApp().Everything(), Pattern: true})
	}
	if !reaches(byEvent) {
		return sources
	}
	if _, event, found := strings.Cut(channel, "__:"); found && !strings.ContainsAny(channel, `[\`) && !strings.ContainsAny(event, "*?") {
		return append(sources, Source{Name: storedByEvent + event})
	}
	return append(sources, Source{Name: storedByEvent + "*", Pattern: true})
}

func cutDatabase(channel, family string) (db int, rest string, ok bool) {
	rest, inFamily := strings.CutPrefix(channel, family)
	digits, rest, found := strings.Cut(rest, "__:")
	n, isInt := resp.ParseInt([]byte(digits[:min(len(digits), 4)]))
	return int(n), rest, inFamily && found && isInt && n >= 0 && n < keyspace.Databases
}

// KeyOfChannel returns the key, or the pattern of keys, in a channel or pattern
// such as __keyspace@0__:k. For any other it returns the channel.
func KeyOfChannel(channel string) string {
	if _, key, ok := cutDatabase(channel, byKey); ok {
		return key
	}
	return strings.TrimPrefix(channel, byKey+"*__:")
}

// An Event is a notification from the backend.
type Event struct {
	Key   []byte // as stored
	name  []byte
	byKey bool
}

// parseEvent reads a message that came through a Source.
func parseEvent(frame []byte) (source Source, e Event, ok bool) {
	_, values := resp.Elements(frame)
	kind, values, _ := resp.CutBulk(values)
	source.Pattern = string(kind) == "pmessage"
	if !source.Pattern && string(kind) != "message" {
		return source, e, false
	}
	channel, values, _ := resp.CutBulk(values)
	source.Name = string(channel)
	if source.Pattern {
		channel, values, _ = resp.CutBulk(values)
	}
	message, _, _ := resp.CutBulk(values)
	if key, found := bytes.CutPrefix(channel, []byte(storedByKey)); found {
		return source, Event{Key: key, name: message, byKey: true}, true
	}
	return source, Event{Key: message, name: bytes.TrimPrefix(channel, []byte(storedByEvent))}, true
}

// For returns the notification as an owner of its key must see it, who knows that key so.
func (e Event) For(db int, key []byte) (channel, message string) {
	if e.byKey {
		return byKey + strconv.Itoa(db) + "__:" + string(key), string(e.name)
	}
	return byEvent + strconv.Itoa(db) + "__:" + string(e.name), string(key)
}

// MissingEvents returns the letters that a notify-keyspace-events setting needs
// besides those that it has, to emit all that wanted would.
func MissingEvents(has, wanted string) string {
	if !strings.ContainsAny(wanted, "KE") || strings.Trim(wanted, "KE") == "" {
		return "" // It asks for nothing.
	}
	if strings.Contains(has, "A") {
		has += allEvents
	}
	var missing []byte
	for _, class := range []byte(wanted) {
		if strings.IndexByte(has+string(missing), class) < 0 {
			missing = append(missing, class)
		}
	}
	return string(missing)
}
