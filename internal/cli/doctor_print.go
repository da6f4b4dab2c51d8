package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const shownPrefixes = 20

func printAudits(out io.Writer, audits []backendAudit, targets []auditTarget) error {
	p := term.NewPrinter(out)
	for i, audit := range audits {
		if audit.Report == nil {
			continue
		}
		if i > 0 {
			p.Blank()
		}
		printServer(p, audit)
		printPrefixes(p, audit.Report)
		for _, finding := range audit.Findings {
			printFinding(p, finding)
		}
		printOutcome(p, audit.Report, targets[i].endpoint.Password != "")
	}
	return p.Flush()
}

func printServer(p term.Printer, audit backendAudit) {
	title := audit.Server + " at " + audit.Nodes[0].Address
	if audit.Cluster {
		title = fmt.Sprintf("A Cluster of %s, with %d primaries", audit.Server, len(audit.Nodes))
	}
	if audit.Name != "" {
		title = "Backend " + audit.Name + ": " + title
	}
	p.Line(term.Bold, title)
	for _, n := range audit.Nodes {
		line := formatMeasured(n.UsedMemory) + " in use"
		if n.MaxMemory > 0 {
			line += " of " + units.Bytes(n.MaxMemory)
		}
		if audit.Cluster {
			line = n.Address + ": " + line
		}
		fmt.Fprintf(p, "  %s, %s\n", units.Escape(line), units.Escape(cmp.Or(n.Policy, "policy unknown")))
	}
	fmt.Fprintf(p, "  %s seen in %s\n", keysAndSize(audit.Keys, audit.Bytes), units.Elapsed(time.Duration(audit.Seconds*float64(time.Second))))
}

func printPrefixes(p term.Printer, r *doctor.Report) {
	if len(r.Prefixes) == 0 {
		return
	}
	const numbers = "%2v  %11s  %10s  %5s  %8s"
	shown := r.Prefixes[:min(len(r.Prefixes), shownPrefixes)]
	table := term.NewTable("lll", term.Faint, fmt.Sprintf(numbers, "DB", "KEYS", "MEMORY", "SHARE", "WITH TTL"), "PREFIX", "OWNER")
	left := r.Keys
	for _, prefix := range shown {
		owner := map[doctor.Class]string{doctor.Inside: cmp.Or(prefix.Namespace, "various"), doctor.Outside: "none", doctor.Records: "sublet"}[prefix.Class]
		share := units.Percent(cmp.Or(prefix.Bytes, prefix.Keys), cmp.Or(r.Bytes, r.Keys))
		covered := units.Percent(prefix.Expiring, prefix.Keys)
		if prefix.Sampled {
			covered = "~" + strings.TrimLeft(covered, "<>")
		}
		table.Add(term.Plain, fmt.Sprintf(numbers, prefix.DB, units.Number(prefix.Keys), formatMeasured(prefix.Bytes), share, covered), prefix.Pattern, owner)
		left -= prefix.Keys
	}
	p.Blank()
	p.Lines(table.Lines())
	if left > 0 {
		fmt.Fprintf(p, "    %11s  under %s smaller ones, which --json lists\n", units.Number(left), units.Number(len(r.Prefixes)-len(shown)))
	}
	if len(r.Largest) > 0 {
		fmt.Fprintln(p, "\n"+p.Styled(term.Faint, fmt.Sprintf("%2s  %23s  %s", "DB", "MEMORY", "LARGEST KEYS")))
	}
	for _, key := range r.Largest {
		fmt.Fprintf(p, "%2d  %23s  %s\n", key.DB, units.Bytes(key.Bytes), units.Escape(key.Name))
	}
}

func printFinding(p term.Printer, f doctor.Finding) {
	style := map[doctor.Severity]term.Style{doctor.Critical: term.Red, doctor.Warning: term.Yellow, doctor.Info: term.Blue}[f.Severity]
	fmt.Fprintf(p, "\n%s %s %s\n", p.Styled(style, strings.ToUpper(string(f.Severity))), p.Styled(term.Bold, f.Title), p.Styled(term.Faint, "("+f.ID+")"))
	for fact := range strings.SplitSeq(f.Evidence, "\n") {
		p.Paragraph("  - ", fact)
	}
	fmt.Fprintln(p, "  Fix:")
	for line := range strings.SplitSeq(f.Fix, "\n") {
		if strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, "#  ") {
			fmt.Fprintln(p, "    "+p.Styled(term.Faint, line))
		} else {
			fmt.Fprintln(p, "    "+units.Escape(line))
		}
	}
}

func printOutcome(p term.Printer, r *doctor.Report, hasPassword bool) {
	p.Blank()
	for _, note := range r.Notes {
		p.Paragraph("Note: ", note)
	}
	if len(r.Findings) == 0 {
		p.Line(term.Green, "No findings.")
		return
	}
	if hasPassword {
		p.Paragraph("Note: ", "Run the fixes as an administrator: set REDISCLI_AUTH to the password, and add --user if need be.")
	}
	var counts []string
	for _, severity := range []doctor.Severity{doctor.Critical, doctor.Warning, doctor.Info} {
		n := 0
		for _, f := range r.Findings {
			if f.Severity == severity {
				n++
			}
		}
		if n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, severity))
		}
	}
	fmt.Fprintf(p, "%s: %s. Nothing was changed.\n", units.Count(len(r.Findings), "finding"), strings.Join(counts, ", "))
}
