package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/ops/survey"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

func usageCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage [LOGIN]",
		Short: "Show what each namespace uses, or all about one",
		Long: "Show what each namespace uses, over all gateways, and which have outgrown sharing. An app's figures include its tenants'.\n" +
			"With a login, show its hot keys and troubles too, and take a paced pass over the backend's keys for its contexts and big keys.",
		Example: "  sublet usage\n  sublet usage prod.billing.acme",
		Args:    arity(0, 1),
	}
	search, asJSON := searchFlags(cmd, "memory", 100), jsonFlag(cmd)
	quick := cmd.Flags().Bool("no-scan", false, "leave out contexts and big keys")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withReports(cmd, *configPath, func(reports *report.Service, open operator.Opener) error {
			var usage interface{ print(term.Printer) }
			var err error
			if *quick {
				open = nil
			}
			if len(args) == 0 {
				usage, err = usageOfAll(cmd, reports, *search)
			} else {
				usage, err = usageOfOne(cmd, reports, open, args[0], *search)
			}
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, usage)
			}
			p := term.NewPrinter(cmd.OutOrStdout())
			usage.print(p)
			return p.Flush()
		})
	}
	return cmd
}

type allUsage struct {
	report.List

	Advice []report.Advice `json:"advice"`
}

func usageOfAll(cmd *cobra.Command, reports *report.Service, search stats.Search) (u allUsage, err error) {
	if u.List, err = reports.List(cmd.Context(), search); err != nil {
		return u, err
	}
	if err := unanswered(reports, &u.Scope); err != nil {
		return u, err
	}
	advised, err := reports.Advice(cmd.Context())
	u.Advice = advised.Advice
	return u, err
}

func (u allUsage) print(p term.Printer) {
	printUsage(p, &u.List)
	p.Line(scopeStyle(&u.Scope), "Covers: "+u.Scope.Text+". An app includes its tenants. Rates are of the last minute.")
	printAdvice(p, u.Advice)
}

func printUsage(p term.Printer, list *report.List) {
	table := term.NewTable("lrrrrrrrrl", term.Bold, "NAMESPACE", "MEMORY", "LIMIT", "KEYS", "CLIENTS", "OPS/S", "TIME", "HITS", "EVICTED", "TROUBLE")
	for _, r := range list.Namespaces {
		trouble, style := worstTrouble(&r)
		table.Add(style, r.Login, formatSize(r.Memory, units.Bytes), formatLimit(&r), formatSize(r.Keys, units.Number), units.Number(r.Clients),
			formatRate(r.PerSecond[counter.Commands]), formatTimeShare(r.TimeShare), formatShare(r.HitRate), units.Number(r.Totals.Evictions()), trouble)
	}
	p.Lines(table.Lines())
	if more := list.Matched - len(list.Namespaces); more > 0 {
		p.Line(term.Faint, "and "+units.Number(more)+" more; see --limit, --sort and --match")
	}
}

func printAdvice(p term.Printer, all []report.Advice) {
	for _, a := range all {
		p.Blank()
		p.Line(term.Blue, "Advice for "+a.Login+": "+a.Summary)
		for _, evidence := range a.Evidence {
			p.Paragraph("  - ", evidence)
		}
		p.Paragraph("  Fix: ", a.Fix)
	}
}

type oneUsage struct {
	report.Page

	Memory  *survey.Result  `json:"memory,omitempty"`
	Tenants *report.List    `json:"tenants,omitempty"`
	Advice  []report.Advice `json:"advice"`
}

// usageOfOne surveys the namespace's keys unless open is nil. That needs no gateway.
func usageOfOne(cmd *cobra.Command, reports *report.Service, open operator.Opener, login string, search stats.Search) (u oneUsage, err error) {
	ctx := cmd.Context()
	if u.Page, err = reports.Page(ctx, login); err != nil {
		return u, err
	}
	u.History, u.Advice = report.Series{}, []report.Advice{}
	silence := unanswered(reports, &u.Scope)
	if silence != nil && open == nil {
		return u, silence
	}
	if silence == nil {
		advised, err := reports.Advice(ctx)
		u.Advice = advised.For(login)
		if err == nil && u.Namespace.Tenanted && u.Namespace.Tenant == "" {
			search.App, u.Tenants = login, new(report.List)
			*u.Tenants, err = reports.List(ctx, search)
		}
		if err != nil {
			return u, err
		}
	}
	if name, err := keyspace.Parse(login); err == nil && open != nil {
		u.Memory = surveyKeys(cmd, open, name, u.Namespace.TenantKey)
		if silence != nil && !u.Memory.Done {
			return u, silence
		}
		if u.Namespace.Memory == nil && u.Memory.Done {
			u.Namespace.Memory, u.Namespace.Keys = &u.Memory.Bytes, &u.Memory.Keys
		}
	}
	return u, nil
}

func surveyKeys(cmd *cobra.Command, open operator.Opener, name keyspace.Name, tenants *keyspace.Spelling) *survey.Result {
	p, shown := term.StartProgress(cmd.ErrOrStderr()), time.Time{}
	defer p.End()
	result, err := survey.Run(cmd.Context(), open, name, tenants, survey.Attended(), func(sofar func() survey.Result) {
		if time.Since(shown) > 200*time.Millisecond {
			p.Set("measuring %s: %s so far", name, units.Count(sofar().Keys, "key"))
			shown = time.Now()
		}
	})
	if err != nil {
		result.Error = err.Error()
	}
	return &result
}

func (u oneUsage) print(p term.Printer) {
	r := &u.Namespace
	p.Line(term.Bold, r.Login+" on backend "+r.Backend)
	p.Line(scopeStyle(&u.Scope), "Covers: "+u.Scope.Text+". Rates are of the last minute; totals are since each gateway started.")
	if u.Exposure != "" {
		p.Blank()
		p.Line(term.Red, "Backend "+r.Backend+" is not protected:")
		p.Paragraph("  ", u.Exposure)
	}
	for _, t := range r.Troubles {
		p.Blank()
		p.Line(troubleStyle(t), "Trouble: "+t.Text)
		p.Paragraph("  ", t.Fix)
	}
	p.Blank()
	printFacts(p, r, u.Scope.Gateways > 0)
	printRules(p, u.Rules)
	if m := u.Memory; m != nil {
		printSurvey(p, m)
	}
	printFrequent(p, "HOT KEY", u.HotKeys)
	printFrequent(p, "COMMAND", u.Commands)
	printFrequent(p, "REFUSAL", u.Refusals)
	printFrequent(p, "FAILURE", u.Failures)
	printUnmatched(p, u.Unmatched)
	if u.Tenants != nil && len(u.Tenants.Namespaces) > 0 {
		p.Blank()
		printUsage(p, u.Tenants)
	}
	printAdvice(p, u.Advice)
}

func printFacts(p term.Printer, r *report.Row, traffic bool) {
	fact := func(name, format string, args ...any) {
		p.Line(term.Plain, fmt.Sprintf("%-14s", name)+fmt.Sprintf(format, args...))
	}
	total := units.Number[uint64]
	limit := "no limit of its own"
	if r.MemoryLimit > 0 {
		share := formatSize(r.Memory, func(n int64) string { return units.Percent(n, r.MemoryLimit) })
		limit = share + " of " + units.Bytes(r.MemoryLimit) + ", " + string(r.Eviction)
	}
	fact("Memory", "%s; %s", strings.TrimPrefix(formatMemory(&r.Measures), "memory "), limit)
	if !traffic {
		return
	}
	rate, sum := &r.PerSecond, &r.Totals
	fact("Traffic", "%s commands/s, %s/s in, %s/s out; %s; %s commands in all",
		formatRate(rate[counter.Commands]), units.Bytes(int64(rate[counter.BytesIn])), units.Bytes(int64(rate[counter.BytesOut])), units.Count(r.Clients, "client"), total(sum[counter.Commands]))
	fact("Backend", "%s of its time; %s", formatTimeShare(r.TimeShare), units.Count(r.Dedicated, "dedicated connection"))
	fact("Hit rate", "%s; %s hits and %s misses in all", formatShare(r.HitRate), total(sum[counter.Hits]), total(sum[counter.Misses]))
	fact("Latency", "p50 %s, p99 %s", formatTime(r.P50), formatTime(r.P99))
	fact("Evictions", "%s/s; in all, %s by quota, %s by fair share, %s by Redis",
		formatRate(rate.Evictions()), total(sum[counter.EvictedByQuota]), total(sum[counter.EvictedByShare]), total(sum[counter.EvictedByRedis]))
	fact("Refusals", "%s/s; %s in all, and %s for memory", formatRate(rate[counter.Refusals]), total(sum[counter.Refusals]), total(sum[counter.OutOfMemory]))
	fact("Failures", "%s/s; %s in all", formatRate(rate[counter.Failures]), total(sum[counter.Failures]))
	fact("Invalidation", "lag %s, p99 %s; %s in all, whose keys were %s deleted and %s absent", formatTime(r.InvalidationLag), formatTime(r.InvalidationP99),
		units.Count(sum[counter.Invalidations], "event"), total(sum[counter.KeysDeleted]), total(sum[counter.KeysAbsent]))
	if last := r.Stampedes.Last; last != nil {
		fact("Stampedes", "%s; the last began at %s, recovery: %s", total(r.Stampedes.Count), last.Began.Format(time.RFC3339), formatRecovery(&stats.Stampedes{Last: last}))
	} else {
		fact("Stampedes", "none")
	}
}

func printRules(p term.Printer, rules []counter.RuleKeys) {
	if len(rules) == 0 {
		return
	}
	table := term.NewTable("rrl", term.Bold, "DELETED", "ABSENT", "RULE")
	for _, r := range rules {
		table.Add(term.Plain, units.Number(r.Deleted), units.Number(r.Absent), r.Rule)
	}
	p.Blank()
	p.Lines(table.Lines())
}

func printSurvey(p term.Printer, m *survey.Result) {
	if m.Error != "" {
		p.Blank()
		p.Line(term.Yellow, "Its keys could not be measured: "+m.Error)
	}
	if m.Keys == 0 {
		return
	}
	contexts := term.NewTable("rrrl", term.Bold, "MEMORY", "SHARE", "KEYS", "CONTEXT")
	big := term.NewTable("rrlrl", term.Bold, "MEMORY", "DB", "TYPE", "TTL", "BIG KEY")
	for _, c := range m.Contexts {
		contexts.Add(term.Plain, units.Bytes(c.Bytes), units.Percent(c.Bytes, m.Bytes), units.Number(c.Keys), term.Short(c.Name))
	}
	for _, key := range m.BigKeys {
		ttl := "none"
		if key.TTL >= 0 {
			ttl = units.Seconds((key.TTL + 999) / 1000)
		}
		big.Add(term.Plain, units.Bytes(key.Bytes), strconv.Itoa(key.DB), cmp.Or(key.Type, nothing), ttl, term.Short(key.Name))
	}
	for _, table := range []*term.Table{contexts, big} {
		p.Blank()
		p.Lines(table.Lines())
	}
}

func printFrequent(p term.Printer, heading string, all []stats.Frequent) {
	if len(all) == 0 {
		return
	}
	table := term.NewTable("rl", term.Bold, "A SECOND", heading)
	for _, f := range all {
		if heading == "COMMAND" {
			f.Name = strings.ToUpper(strings.ReplaceAll(f.Name, "|", " "))
		}
		table.Add(term.Plain, formatRate(f.Rate), f.Name)
	}
	p.Blank()
	p.Lines(table.Lines())
}

func printUnmatched(p term.Printer, all []stats.Unmatched) {
	if len(all) == 0 {
		return
	}
	table := term.NewTable("rll", term.Bold, "COMMANDS", "CONTEXT WITH NO TENANT", "FOR EXAMPLE")
	for _, u := range all {
		table.Add(term.Plain, units.Number(u.Commands), cmp.Or(u.Context, nothing), u.Example)
	}
	p.Blank()
	p.Lines(table.Lines())
}
