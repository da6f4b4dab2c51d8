package event_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/event"
)

// Any bytes can be a name, and come back whole from an event that PostgreSQL can hold. What
// is read as a list of names is written again with the same meaning.
func FuzzNames(f *testing.F) {
	for _, seed := range []string{"invoice:1", "\xff\x00", `{"keys":["a",{"base64":"/w=="}],"tags":["\u0000"]}`, `{"keys":[null,1,{}]}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		if len(input) > 4<<10 {
			t.Skip()
		}
		var names event.Names
		if json.Unmarshal(input, &names) != nil {
			names = event.Names{}
		}
		names.Keys = append(names.Keys, event.Name(input))
		data, err := event.Encode(event.Direct, names)
		if err != nil {
			t.Fatal(err)
		}
		var again event.Names
		if err := json.Unmarshal(data, &again); err != nil || !slices.Equal(again.Keys, names.Keys) || !slices.Equal(again.Tags, names.Tags) {
			t.Fatalf("%+v came back as %+v, %v", names, again, err)
		}
		lists, _ := json.Marshal(slices.Concat(names.Keys, names.Tags))
		if bytes.Contains(bytes.ReplaceAll(lists, []byte(`\\`), nil), []byte(`\u0000`)) {
			t.Fatalf("jsonb cannot hold %s", lists)
		}
	})
}
