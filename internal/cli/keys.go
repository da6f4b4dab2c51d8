package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// sortedKeys is how many keys are held back to be sorted. Longer lists are streamed.
const sortedKeys = 10_000

func keysCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys LOGIN [PATTERN]",
		Short: "List a namespace's keys, in all databases",
		Long: "List a namespace's keys as its login sees them, in all databases. No value is read.\n" +
			"When piped, each line is the database, type, seconds to live, bytes and name, with tabs between.",
		Example: "  sublet keys prod.billing.acme 'invoice:*'",
		Args:    arity(1, 2),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pattern, err := patternOf(args)
		if err != nil {
			return err
		}
		return inNamespace(cmd, *configPath, args[0], func(t target) error {
			if err := t.mustBeLogin(); err != nil {
				return err
			}
			l := &keyList{out: bufio.NewWriter(cmd.OutOrStdout()), asJSON: *asJSON, aligned: term.IsTerminal(cmd.OutOrStdout())}
			if err := l.fill(t, pattern, term.StartProgress(cmd.ErrOrStderr())); err != nil {
				return err
			}
			return l.finish(t.name.String())
		})
	}
	return cmd
}

// patternOf returns the pattern that follows a login. An empty one is most often an
// unset shell variable, and must not come to mean every key.
func patternOf(args []string) (string, error) {
	switch {
	case len(args) < 2:
		return "*", nil
	case args[1] == "":
		return "", errors.New("the pattern is empty; leave it out to mean every key")
	}
	return args[1], nil
}

// A keyList prints keys as they are found.
type keyList struct {
	out             *bufio.Writer
	asJSON, aligned bool
	held            []operator.Description
	printed         int
	bytes           int64
}

func (l *keyList) fill(t target, pattern string, p *term.Progress) error {
	defer p.End()
	return operator.WalkOnce(operator.Live{Conn: t.conn}, pattern, func(keys []operator.Key) error {
		described, err := operator.Describe(t.conn, keys)
		if err != nil {
			return err
		}
		l.held = append(l.held, described...)
		p.Set("searching %s: %s so far", t.name, units.Count(l.printed+len(l.held), "key"))
		if len(l.held) == 0 || l.printed+len(l.held) <= sortedKeys {
			return nil
		}
		return p.Aside(l.flush)
	})
}

func (l *keyList) flush() error {
	slices.SortFunc(l.held, func(a, b operator.Description) int { return cmp.Or(a.DB-b.DB, strings.Compare(a.Name, b.Name)) })
	for _, d := range l.held {
		if err := l.print(d); err != nil {
			return err
		}
		l.printed++
		l.bytes += d.Bytes
	}
	l.held = l.held[:0]
	return l.out.Flush()
}

func (l *keyList) print(d operator.Description) error {
	const row = "%2s  %-6s  %8s  %10s  %s\n"
	seconds := d.TTL
	if d.TTL >= 0 {
		seconds = (d.TTL + 999) / 1000
	}
	switch {
	case l.asJSON:
		text, err := term.JSON(d, "")
		if err != nil {
			return err
		}
		before := ","
		if l.printed == 0 {
			before = `{"keys": [`
		}
		fmt.Fprintf(l.out, "%s\n  %s", before, text)
	case l.aligned:
		if l.printed == 0 {
			fmt.Fprintf(l.out, row, "DB", "TYPE", "TTL", "MEMORY", "KEY")
		}
		ttl := "none"
		if d.TTL >= 0 {
			ttl = units.Seconds(seconds)
		}
		fmt.Fprintf(l.out, row, strconv.Itoa(d.DB), units.Escape(d.Type), ttl, formatMeasured(d.Bytes), units.Escape(d.Name))
	default:
		fmt.Fprintf(l.out, "%d\t%s\t%d\t%d\t%s\n", d.DB, units.Escape(d.Type), seconds, d.Bytes, units.Escape(d.Name))
	}
	return nil
}

func (l *keyList) finish(login string) error {
	if err := l.flush(); err != nil {
		return err
	}
	switch {
	case l.asJSON && l.printed == 0:
		fmt.Fprintf(l.out, `{"keys": [], "count": 0, "bytes": 0, "login": %q}`+"\n", login)
	case l.asJSON:
		fmt.Fprintf(l.out, "\n"+`], "count": %d, "bytes": %d, "login": %q}`+"\n", l.printed, l.bytes, login)
	case l.aligned:
		fmt.Fprintf(l.out, "%s in %s\n", keysAndSize(l.printed, l.bytes), login)
	}
	return l.out.Flush()
}

// formatMeasured formats a size that is 0 if it could not be measured.
func formatMeasured(bytes int64) string {
	if bytes == 0 {
		return "?"
	}
	return units.Bytes(bytes)
}

func keysAndSize[T int | int64](keys T, bytes int64) string {
	if bytes == 0 {
		return units.Count(keys, "key")
	}
	return units.Count(keys, "key") + " (" + units.Bytes(bytes) + ")"
}
