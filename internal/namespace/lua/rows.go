package lua

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// row tells general.lua how to treat a command: a letter for its syntax, one for
// the shape of its reply, and its runs with positions that count from 1.
func row(spec *command.Spec) string {
	switch {
	case spec.Class == command.Container:
		return "+"
	case spec.Class == command.Plain:
		return "p"
	case spec.Name == "select":
		return "d"
	case spec.Name == "keys":
		return "ol"
	case spec.Class != command.Data && spec.Class != command.Channel && spec.Syntax != command.Scan:
		if spec.Is(command.NoScript) {
			return "n"
		}
		return "-"
	}
	syntax := map[command.Syntax]string{
		command.Runs: "k", command.Sort: "s", command.GeoRadius: "g", command.GeoRadiusByMember: "h", command.Streams: "x",
		command.Copy: "y", command.Move: "m", command.Scan: "a", command.OnePattern: "q",
	}[spec.Syntax]
	shape := map[command.Shape]string{
		command.Nameless: ".", command.FirstName: "f", command.StreamNames: "x", command.ScanPage: "a",
		command.NameList: "l", command.NamePairs: "p",
	}[spec.Reply]
	if syntax == "" || shape == "" {
		return "-"
	}
	if spec.Class == command.Channel && spec.Syntax == command.Runs {
		syntax = "c"
	}
	text := []byte(syntax + shape)
	for _, run := range spec.Runs {
		switch {
		case run.Counted:
			text = fmt.Appendf(text, " #%d,0,%d", run.First+1, run.Step)
		case run.Last < 0:
			text = fmt.Appendf(text, " %d,%d,%d", run.First+1, run.Last, run.Step)
		default:
			text = fmt.Appendf(text, " %d,%d,%d", run.First+1, run.Last+1, run.Step)
		}
	}
	return string(text)
}

// rows lists commands as " name name =row;", those with the same row together.
// A string is one constant, where a table would be built on every run.
func rows(specs []*command.Spec) string {
	groups := map[string][]string{}
	for _, spec := range specs {
		groups[row(spec)] = append(groups[row(spec)], spec.Name)
	}
	var text strings.Builder
	for _, row := range slices.Sorted(maps.Keys(groups)) {
		text.WriteString(" " + strings.Join(groups[row], " ") + " =" + row + ";")
	}
	return text.String()
}

// needsOptions reports whether a command needs options.lua.
func needsOptions(spec *command.Spec) bool { return !strings.ContainsAny(row(spec)[:1], "kpn+-") }

// needsReplies reports whether a command's reply or error can hold a name.
func needsReplies(spec *command.Spec) bool {
	quiet := []string{"xadd", "xlen", "xtrim", "xdel", "xrange", "xrevrange"}
	return needsOptions(spec) || spec.Reply != command.Nameless || (spec.Group == "stream" && !slices.Contains(quiet, spec.Name))
}

// A path is one of call.lua's short paths.
type path uint8

const (
	noPath  path = iota
	oneKey       // the first argument is the only key
	allKeys      // every argument is a key, and the path takes calls with one
	twoKeys
)

func pathOf(spec *command.Spec) path {
	if spec.Class != command.Data || spec.Parent != nil || needsReplies(spec) {
		return noPath
	}
	return map[string]path{"k. 2,2,1": oneKey, "k. 2,-1,1": allKeys, "k. 2,2,1 3,3,1": twoKeys, "k. 2,3,1": twoKeys}[row(spec)]
}
