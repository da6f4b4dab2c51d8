package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const maxSample = 8 << 20

// An explanation is what a worker would do with one event.
type explanation struct {
	Type    string       `json:"type"`
	Data    string       `json:"data"`
	Matches []rule.Match `json:"matches"`
	Error   string       `json:"error,omitempty"`
}

// explainEvent needs only the config: it reaches no server.
func explainEvent(cmd *cobra.Command, configPath string, args []string, asJSON bool) error {
	name, err := keyspace.Parse(args[0])
	if err != nil {
		return err
	}
	if name.Tenant != "" {
		return fmt.Errorf("rules belong to the app: give %s", name.AppName())
	}
	cfg, err := config.Load(configPath)
	if err != nil {
		return err
	}
	settings, ok := cfg.Invalidation()[name]
	if !ok {
		return fmt.Errorf("%s has no `invalidation` in the config", name)
	}
	sample, err := readSample(cmd.InOrStdin(), args[1:])
	if err != nil {
		return err
	}
	events, err := decodeSample(&settings, sample)
	if err != nil {
		return fmt.Errorf("the sample is no event: %w", err)
	}
	all := make([]explanation, len(events))
	var failure error
	for i, e := range events {
		x := explanation{Type: e.Type, Data: string(e.Data), Matches: []rule.Match{}, Error: e.Flaw}
		if e.Flaw == "" {
			x.Matches = settings.Rules.Explain(e.Type, e.Data)
		}
		if slices.ContainsFunc(x.Matches, func(m rule.Match) bool { return m.Error != "" }) {
			x.Error = strings.TrimSuffix("a rule fails; "+e.Advice, "; ")
		}
		if x.Error != "" {
			failure = errors.New("it would become a dead letter")
		}
		all[i] = x
	}
	if asJSON {
		return errors.Join(printJSON(cmd, map[string]any{"events": all}), failure)
	}
	return errors.Join(printExplanations(cmd, all), failure)
}

func readSample(in io.Reader, args []string) ([]byte, error) {
	switch {
	case len(args) == 0 || args[0] == "-":
	case strings.IndexAny(strings.TrimSpace(args[0]), "{[") == 0:
		in = strings.NewReader(args[0])
	default:
		file, err := os.Open(args[0])
		if err != nil {
			return nil, fmt.Errorf("give the event as JSON, or a file that holds it: %w", err)
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	sample, err := io.ReadAll(io.LimitReader(in, maxSample+1))
	if err == nil && (len(sample) == 0 || len(sample) > maxSample) {
		err = errors.New("give an event of up to 8 MiB: as JSON, as a file, or on standard input")
	}
	return sample, err
}

// decodeSample tries the formats of the app's sources first, since a row of Maxwell's has a type and data too.
func decodeSample(settings *worker.Settings, sample []byte) ([]source.Event, error) {
	m := &source.Message{Subject: "sample", Value: sample}
	var refusals []error
	tried := map[format.Format]bool{}
	for i := range settings.Sources {
		f, named := settings.Formats[i]
		if !named || tried[f] {
			continue
		}
		events := f.Decode([]source.Event{{Raw: m}}, &settings.Rules)
		if len(events) != 1 || events[0].Type != "" || events[0].Flaw == "" {
			return events, nil
		}
		refusals = append(refusals, errors.New(events[0].Flaw))
		tried[f] = true
	}
	events, err := format.Posted(m)
	if err == nil {
		return events, nil
	}
	if !rule.IsJSON(sample) { // Every format says so.
		return nil, err
	}
	if refusals == nil {
		return nil, fmt.Errorf("%w; for Debezium or Maxwell, give a source its `format`", err)
	}
	return nil, errors.Join(append(refusals, err)...)
}

func printExplanations(cmd *cobra.Command, all []explanation) error {
	var lines []string
	if len(all) == 0 {
		lines = append(lines, "it tells of no change, and would be skipped")
	}
	for _, x := range all {
		lines = append(lines, x.Type+"  "+units.Shorten(strings.Join(strings.Fields(x.Data), " "), 200))
		for _, m := range x.Matches {
			lines = append(lines, matchLines(m)...)
		}
		switch {
		case x.Error != "":
			lines = append(lines, "  "+x.Error)
		case len(x.Matches) == 0:
			lines = append(lines, "  no rule takes this type, so it would be ignored")
		}
	}
	for _, line := range lines {
		if err := printLine(cmd, "%s", units.Escape(line)); err != nil {
			return err
		}
	}
	return printLine(cmd, "nothing was deleted")
}

func matchLines(m rule.Match) []string {
	head := fmt.Sprintf("  rule %d:", m.Rule)
	if m.Rule == 0 {
		head = "  needs no rule:"
	}
	if m.Tenant != "" {
		head += " tenant " + m.Tenant + ","
	}
	lines := []string{fmt.Sprintf("%s db%d", head, m.DB)}
	add := func(kind string, names ...string) {
		for _, name := range names {
			lines = append(lines, fmt.Sprintf("    %-8s%s", kind, name))
		}
	}
	add("key", m.Keys...)
	add("pattern", m.Patterns...)
	add("tag", m.Tags...)
	if m.Warning != "" {
		add("warning", m.Warning)
	}
	if m.Error != "" {
		add("error", m.Error)
	}
	if len(lines) == 1 {
		lines = append(lines, "    names nothing: an optional field is missing or null")
	}
	return lines
}
