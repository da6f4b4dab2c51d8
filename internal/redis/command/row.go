package command

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A Row is what a server says of one command.
type Row struct {
	Name string
	// Spelling is the name in the server's own letter case, which its errors use.
	Spelling string
	Arity    int // counts the name; a negative arity is a minimum
	Flags    Flags
	Group    string
	// Layout holds one word for each key spec: "first:last:step" for a range,
	// "#index:step" for a counted run, and "?" for anything else.
	Layout string
}

// Describe reads a RESP2 reply to COMMAND.
func Describe(reply resp.Value) []Row {
	var rows []Row
	for _, entry := range reply.Elems {
		if len(entry.Elems) < 10 { // Before Redis 7 there are no key specs.
			continue
		}
		var layout []string
		for _, spec := range entry.Elems[8].Elems {
			layout = append(layout, describeKeys(spec))
		}
		rows = append(rows, Row{
			Name:     strings.ToLower(entry.Elems[0].Text),
			Spelling: entry.Elems[0].Text,
			Arity:    entry.Elems[1].Int(),
			Flags:    parseFlags(entry.Elems[2].Texts()),
			Group:    group(entry.Elems[6].Texts()),
			Layout:   strings.Join(layout, " "),
		})
		rows = append(rows, Describe(entry.Elems[9])...)
	}
	return rows
}

func describeKeys(spec resp.Value) string {
	begin, find := spec.Field("begin_search"), spec.Field("find_keys")
	if begin.Field("type").Text != "index" || slices.Contains(spec.Field("flags").Texts(), "incomplete") {
		return "?"
	}
	first := begin.Field("spec").Field("index").Int()
	field := func(name string) int { return find.Field("spec").Field(name).Int() }
	switch kind, last := find.Field("type").Text, field("lastkey"); {
	case kind == "range" && field("limit") == 0:
		if last >= 0 {
			last += first
		}
		return fmt.Sprintf("%d:%d:%d", first, last, field("keystep"))
	case kind == "keynum" && field("keynumidx") == 0 && field("firstkey") == 1:
		return fmt.Sprintf("#%d:%d", first, field("keystep"))
	}
	return "?"
}

// parseLayout returns the runs of a layout, or none if any part is unknown.
func parseLayout(layout string) []Run {
	var runs []Run
	for word := range strings.FieldsSeq(layout) {
		var n []int
		for part := range strings.SplitSeq(strings.TrimPrefix(word, "#"), ":") {
			number, err := strconv.Atoi(part)
			if err != nil {
				return nil
			}
			n = append(n, number)
		}
		if word[0] == '#' {
			runs = append(runs, Run{First: n[0], Step: n[1], Counted: true})
		} else {
			runs = append(runs, Run{First: n[0], Last: n[1], Step: n[2]})
		}
	}
	return runs
}

func parseFlags(names []string) Flags {
	var flags Flags
	for i, name := range strings.Fields(flagNames) {
		if slices.Contains(names, name) {
			flags |= 1 << i
		}
	}
	return flags
}

// group picks the ACL category that names a data type or area.
func group(categories []string) string {
	for name := range strings.FieldsSeq("array bitmap geo hash hyperloglog stream sortedset list set string pubsub scripting transaction keyspace connection") {
		if slices.Contains(categories, "@"+name) {
			return name
		}
	}
	return "other"
}
