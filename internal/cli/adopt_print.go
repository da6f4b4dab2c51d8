package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// announceFollowing has a follower say what it is about to take, and when it is in step.
func announceFollowing(cmd *cobra.Command, n *migrate.Namespace, adoption *migrate.Adoption, name keyspace.Name, asJSON bool) {
	out := cmd.OutOrStdout()
	if asJSON {
		out = cmd.ErrOrStderr()
	}
	say := func(lines ...string) {
		n.Report(migrate.Progress{Stage: migrate.Idle})
		_, _ = fmt.Fprintln(out, strings.Join(lines, "\n")) // It must go on following, even if nobody reads.
	}
	adoption.Planned = func(plan migrate.AdoptResult) {
		first := fmt.Sprintf("Copying %s into %s.", keysAndSize(plan.Adopted, plan.Bytes), name)
		say(append([]string{first}, describeSurroundings(plan.Surroundings)...)...)
	}
	adoption.InStep = func() {
		say(fmt.Sprintf("%s is in step, and following. Restart the app with its new URL, and then stop this with Ctrl-C.", name))
	}
}

func describeIntake(r adoptReport) string {
	const shown = 10
	verb := "Adopted"
	if r.DryRun {
		verb = "Would adopt"
	}
	lines := []string{fmt.Sprintf("%s %s into %s.", verb, keysAndSize(r.Adopted, r.Bytes), r.Login)}
	if r.Take && r.Adopted > 0 {
		lines = append(lines, "They are renamed, and so leave the source.")
	}
	if r.Growth > 0 {
		lines = append(lines, "Their new names and tables take up to "+units.Bytes(r.Growth)+" more.")
	}
	if r.Updated+r.Deleted > 0 {
		lines = append(lines, fmt.Sprintf("Followed %s and %s.", units.Count(r.Updated, "update"), units.Count(r.Deleted, "delete")))
	}
	note := func(n int, what string) {
		if n > 0 {
			lines = append(lines, what+": "+units.Count(n, "key")+".")
		}
	}
	list := func(f migrate.Finding, what string) {
		note(f.Count, what)
		for _, key := range f.Keys[:min(len(f.Keys), shown)] {
			lines = append(lines, "  "+term.Short(key))
		}
		if f.Count > shown {
			lines = append(lines, "  and "+units.Number(f.Count-shown)+" more")
		}
	}
	note(r.Present, "Already there, with the same contents")
	note(r.Skipped, "Skipped, as the gateway's own or a namespace's")
	note(r.Excluded, "Left out by --exclude")
	list(r.Conflicts, "In conflict with what is there, which stays")
	if r.Follow {
		list(r.Changed, "Still being written at the source, so stop what uses it and run this again")
	} else {
		list(r.Changed, "Written to during the copy, and not the same on both sides")
	}
	list(r.Unreachable, "Out of this login's reach, since "+r.Rule)
	if r.DryRun || !r.Follow { // A follower has said so at its start.
		lines = append(lines, describeSurroundings(r.Surroundings)...)
	}
	return strings.Join(lines, "\n")
}

func describeSurroundings(s migrate.Surroundings) (lines []string) {
	if len(s.Prefixes) > 1 {
		lines = append(lines, "Their commonest prefixes follow. If one is another app's, leave it out with --exclude 'PREFIX*':")
		for _, p := range s.Prefixes {
			prefix := "(none)"
			if p.Prefix != "" {
				prefix = term.Short(p.Prefix) + "*"
			}
			lines = append(lines, fmt.Sprintf("  %-24s %s", prefix, units.Count(p.Keys, "key")))
		}
	}
	var left []string
	for _, db := range s.Left {
		left = append(left, fmt.Sprintf("database %d (%s)", db.DB, units.Count(db.Keys, "key")))
	}
	switch {
	case len(left) == 0:
	case s.Left[0].Prefix != "":
		lines = append(lines, "Left out, of the namespace with that prefix: "+strings.Join(left, ", ")+". `sublet copy` takes all of a namespace.")
	default:
		lines = append(lines, "Left out, on the source: "+strings.Join(left, ", ")+". Adopt any that this app uses with its own --from and --db.")
	}
	if len(s.FlushRules) > 0 {
		lines = append(lines, "An app that still connects directly can erase every adopted app, with FLUSHDB on database 0 or FLUSHALL. To end that, run on the backend:")
		for _, rule := range s.FlushRules {
			lines = append(lines, "  "+units.Escape(rule))
		}
	}
	return lines
}
