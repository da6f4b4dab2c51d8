package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const shownPrefixes = 20

func printAudits(out io.Writer, audits []backendAudit, patients []patient) error {
	p := newPage(out)
	for i, audit := range audits {
		if audit.Report == nil {
			continue
		}
		if i > 0 {
			fmt.Fprintln(p)
		}
		p.printServer(audit)
		p.printPrefixes(audit.Report)
		for _, finding := range audit.Findings {
			p.printFinding(finding)
		}
		p.printOutcome(audit.Report, patients[i].endpoint.Password != "")
	}
	return p.Flush()
}

func (p page) printServer(audit backendAudit) {
	title := audit.Server + " at " + audit.Nodes[0].Address
	if audit.Cluster {
		title = fmt.Sprintf("A Cluster of %s, with %d primaries", audit.Server, len(audit.Nodes))
	}
	if audit.Name != "" {
		title = "Backend " + audit.Name + ": " + title
	}
	fmt.Fprintln(p, p.tint(sgrBold, title))
	for _, n := range audit.Nodes {
		line := measured(n.UsedMemory) + " in use"
		if n.MaxMemory > 0 {
			line += " of " + units.Bytes(n.MaxMemory)
		}
		if audit.Cluster {
			line = n.Address + ": " + line
		}
		fmt.Fprintf(p, "  %s, %s\n", cell(line), cell(cmp.Or(n.Policy, "policy unknown")))
	}
	fmt.Fprintf(p, "  %s seen in %s\n", keysAndSize(audit.Keys, audit.Bytes), units.Elapsed(time.Duration(audit.Seconds*float64(time.Second))))
}

func (p page) printPrefixes(r *doctor.Report) {
	if len(r.Prefixes) == 0 {
		return
	}
	const row = "%2s  %11s  %10s  %5s  %8s  %-*s  %s"
	shown, width := r.Prefixes[:min(len(r.Prefixes), shownPrefixes)], len("PREFIX")
	for _, prefix := range shown {
		width = max(width, len(prefix.Pattern))
	}
	fmt.Fprintln(p, "\n"+p.tint(sgrFaint, fmt.Sprintf(row, "DB", "KEYS", "MEMORY", "SHARE", "WITH TTL", width, "PREFIX", "OWNER")))
	left := r.Keys
	for _, prefix := range shown {
		owner := map[doctor.Class]string{doctor.Inside: cmp.Or(prefix.Namespace, "various"), doctor.Outside: "none", doctor.Records: "sublet"}[prefix.Class]
		share := units.Percent(cmp.Or(prefix.Bytes, prefix.Keys), cmp.Or(r.Bytes, r.Keys))
		covered := units.Percent(prefix.Expiring, prefix.Keys)
		if prefix.Sampled {
			covered = "~" + strings.TrimLeft(covered, "<>")
		}
		fmt.Fprintf(p, row+"\n", fmt.Sprint(prefix.DB), units.Number(prefix.Keys), measured(prefix.Bytes), share, covered, width, prefix.Pattern, owner)
		left -= prefix.Keys
	}
	if left > 0 {
		fmt.Fprintf(p, "    %11s  under %s smaller ones, which --json lists\n", units.Number(left), units.Number(len(r.Prefixes)-len(shown)))
	}
	if len(r.Largest) > 0 {
		fmt.Fprintln(p, "\n"+p.tint(sgrFaint, fmt.Sprintf("%2s  %23s  %s", "DB", "MEMORY", "LARGEST KEYS")))
	}
	for _, key := range r.Largest {
		fmt.Fprintf(p, "%2d  %23s  %s\n", key.DB, units.Bytes(key.Bytes), cell(key.Name))
	}
}

func (p page) printFinding(f doctor.Finding) {
	colour := map[doctor.Severity]string{doctor.Critical: sgrRed, doctor.Warning: sgrYellow, doctor.Info: sgrBlue}[f.Severity]
	fmt.Fprintf(p, "\n%s %s %s\n", p.tint(colour, strings.ToUpper(string(f.Severity))), p.tint(sgrBold, f.Title), p.tint(sgrFaint, "("+f.ID+")"))
	for fact := range strings.SplitSeq(f.Evidence, "\n") {
		p.paragraph("  - ", fact)
	}
	fmt.Fprintln(p, "  Fix:")
	for line := range strings.SplitSeq(f.Fix, "\n") {
		if strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, "#  ") {
			fmt.Fprintln(p, "    "+p.tint(sgrFaint, line))
		} else {
			fmt.Fprintln(p, "    "+cell(line))
		}
	}
}

func (p page) printOutcome(r *doctor.Report, hasPassword bool) {
	fmt.Fprintln(p)
	for _, note := range r.Notes {
		p.paragraph("Note: ", note)
	}
	if len(r.Findings) == 0 {
		fmt.Fprintln(p, p.tint(sgrGreen, "No findings."))
		return
	}
	if hasPassword {
		p.paragraph("Note: ", "Run the fixes as an administrator: set REDISCLI_AUTH to the password, and add --user if need be.")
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
	fmt.Fprintf(p, "%s: %s. Nothing was changed.\n", count(len(r.Findings), "finding"), strings.Join(counts, ", "))
}
