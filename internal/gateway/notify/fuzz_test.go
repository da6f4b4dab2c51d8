package notify

import (
	"bytes"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
)

// Any bytes can be parsed, and any key and event come back from each form of notification.
func FuzzParseEvent(f *testing.F) {
	f.Add([]byte("*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n"), "prod:shop:k", "set")
	f.Add([]byte("*4\r\n$8\r\npmessage\r\n$9\r\n*"), "__keyspace@0__:\r\n", "__keyevent@0__:")
	f.Add([]byte("-ERR message\r\n"), "", "")
	f.Fuzz(func(t *testing.T, frame []byte, key, event string) {
		if _, e, ok := parseEvent(frame); ok && (!bytes.Contains(frame, []byte("message")) || !bytes.Contains(frame, e.Key)) {
			t.Errorf("%q gave an event for %q", frame, e.Key)
		}
		for _, tc := range []struct{ channel, message, wantChannel, wantMessage string }{
			{"__keyspace@0__:" + key, event, "__keyspace@3__:bare", event},
			{"__keyevent@0__:" + event, key, "__keyevent@3__:" + event, "bare"},
		} {
			for want, frame := range map[Source][]byte{
				{Name: tc.channel}:         resp.AppendCommand(nil, "message", tc.channel, tc.message),
				{Name: "*", Pattern: true}: resp.AppendCommand(nil, "pmessage", "*", tc.channel, tc.message),
			} {
				source, e, ok := parseEvent(frame)
				if !ok || source != want || string(e.Key) != key {
					t.Fatalf("%q gave %v, key %q, %t", frame, source, e.Key, ok)
				}
				if channel, message := e.For(3, []byte("bare")); channel != tc.wantChannel || message != tc.wantMessage {
					t.Errorf("%q is seen as %q on %q", frame, message, channel)
				}
			}
		}
	})
}
