package term

import (
	"context"
	"errors"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
)

const hostile = "\x1b[2J\u202e"

type content string

func (c content) Summary() []Line { return []Line{{Plain, "found " + string(c)}} }

func (content) Table(int) *Table {
	table := NewTable("l-r", Bold, "NAME", "HIDDEN", "TIME")
	table.Add(Red, hostile, "x", "1.0 µs")
	table.Add(Plain, "b", "x", "2 s")
	return table
}

func newModel(height int) *model {
	fetch := func(_ context.Context, q Query) (Content, error) { return content(q.Search), nil }
	return &model{
		Screen: Screen{Content: content("all"), Query: Query{Sort: "a"}, Sorts: []string{"a", "b"}, Fetch: fetch},
		size:   tea.WindowSizeMsg{Width: 80, Height: height},
	}
}

func TestAScreenIsAlignedInertAndAsHighAsTheTerminal(t *testing.T) {
	body := []string{"found all", "", "NAME             TIME", `\x1b[2J\u202e  1.0 µs`, "b                 2 s", ""}
	for height := 1; height <= len(body)+1; height++ {
		want := strings.Join(append(body[:height-1:height-1], "q quit   s sort: a   / search: "), "\n")
		if got := newModel(height).View().Content; got != want {
			t.Errorf("at height %d:\n%s\nwant:\n%s", height, got, want)
		}
	}
}

func TestKeysChangeTheQuery(t *testing.T) {
	for keys, want := range map[string]Query{
		"s":                         {Sort: "b"},
		"s s":                       {Sort: "a"},
		"/ q s up x backspace":      {Sort: "a", Search: "qs"},
		"/ backspace x enter s":     {Sort: "b", Search: "x"},
		"/ x space enter / y esc y": {Sort: "a"},
	} {
		m := newModel(5)
		for key := range strings.FieldsSeq(keys) {
			if m.press(key) {
				t.Errorf("%s: %s quits", keys, key)
			}
		}
		if m.Query != want {
			t.Errorf("%s: got %+v, want %+v", keys, m.Query, want)
		}
	}
}

func TestOneFetchIsUnderWayAtATime(t *testing.T) {
	m := newModel(5)
	_, first := m.Update(tea.KeyPressMsg{Code: '/', Text: "/"})
	for _, msg := range []tea.Msg{tea.KeyPressMsg{Code: 'x', Text: "x"}, due{0}} {
		if _, cmd := m.Update(msg); cmd != nil {
			t.Errorf("%#v started a second fetch", msg)
		}
	}
	_, second := m.Update(first())
	m.Update(second())
	if m.Content != content("x") {
		t.Errorf("the search that was typed meanwhile gave %q", m.Content)
	}
	m.Update(fetched{query: m.Query, err: errors.New(hostile)})
	if got := m.View().Content; !strings.HasPrefix(got, `These figures are old: \x1b[2J\u202e`) || m.Content != content("x") {
		t.Errorf("after a failure:\n%s", got)
	}
}
