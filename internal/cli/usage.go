package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
		return observing(cmd, *configPath, func(views *report.Service, open operator.Opener) error {
			var report interface{ print(page) }
			var err error
			if *quick {
				open = nil
			}
			if len(args) == 0 {
				report, err = usageOfAll(cmd, views, *search)
			} else {
				report, err = usageOfOne(cmd, views, open, args[0], *search)
			}
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, report)
			}
			p := newPage(cmd.OutOrStdout())
			report.print(p)
			return p.Flush()
		})
	}
	return cmd
}

type allUsage struct {
	report.List

	Advice []report.Advice `json:"advice"`
}

func usageOfAll(cmd *cobra.Command, views *report.Service, search stats.Search) (u allUsage, err error) {
	if u.List, err = views.List(cmd.Context(), search); err != nil {
		return u, err
	}
	if err := unanswered(views, &u.Scope); err != nil {
		return u, err
	}
	advised, err := views.Advice(cmd.Context())
	u.Advice = advised.Advice
	return u, err
}

func (u allUsage) print(p page) {
	p.printUsage(&u.List)
	p.line(scopeColour(&u.Scope), "Covers: "+u.Scope.Text+". An app includes its tenants. Rates are of the last minute.")
	p.printAdvice(u.Advice)
}

func (p page) printUsage(list *report.List) {
	g := newGrid("lrrrrrrrl", "NAMESPACE", "MEMORY", "LIMIT", "KEYS", "CLIENTS", "OPS/S", "HITS", "EVICTED", "TROUBLE")
	for _, r := range list.Namespaces {
		trouble, colour := worstTrouble(&r)
		g.add(colour, r.Login, spellSize(r.Memory, units.Bytes), spellLimit(&r), spellSize(r.Keys, units.Number), units.Number(r.Clients),
			spellRate(r.PerSecond[counter.Commands]), spellShare(r.HitRate), units.Number(int64(r.Totals.Evictions())), trouble)
	}
	p.grid(g)
	if more := list.Matched - len(list.Namespaces); more > 0 {
		p.line(sgrFaint, "and "+units.Number(more)+" more; see --limit, --sort and --match")
	}
}

func (p page) printAdvice(all []report.Advice) {
	for _, a := range all {
		p.line("", "")
		p.line(sgrBlue, "Advice for "+a.Login+": "+a.Summary)
		for _, evidence := range a.Evidence {
			p.paragraph("  - ", evidence)
		}
		p.paragraph("  Fix: ", a.Fix)
	}
}

type oneUsage struct {
	report.Page

	Memory  *survey.Result  `json:"memory,omitempty"`
	Tenants *report.List    `json:"tenants,omitempty"`
	Advice  []report.Advice `json:"advice"`
}

// usageOfOne surveys the namespace's keys unless open is nil. That needs no gateway.
func usageOfOne(cmd *cobra.Command, views *report.Service, open operator.Opener, login string, search stats.Search) (u oneUsage, err error) {
	ctx := cmd.Context()
	if u.Page, err = views.Page(ctx, login); err != nil {
		return u, err
	}
	u.History, u.Advice = report.Series{}, []report.Advice{}
	silence := unanswered(views, &u.Scope)
	if silence != nil && open == nil {
		return u, silence
	}
	if silence == nil {
		advised, err := views.Advice(ctx)
		u.Advice = advised.For(login)
		if err == nil && u.Namespace.Tenanted && u.Namespace.Tenant == "" {
			search.App, u.Tenants = login, new(report.List)
			*u.Tenants, err = views.List(ctx, search)
		}
		if err != nil {
			return u, err
		}
	}
	if name, err := keyspace.Parse(login); err == nil && open != nil {
		u.Memory = surveyKeys(cmd, open, name, u.Namespace.Tenanted)
		if silence != nil && !u.Memory.Done {
			return u, silence
		}
		if u.Namespace.Memory == nil && u.Memory.Done {
			u.Namespace.Memory, u.Namespace.Keys = &u.Memory.Bytes, &u.Memory.Keys
		}
	}
	return u, nil
}

func surveyKeys(cmd *cobra.Command, open operator.Opener, name keyspace.Name, tenanted bool) *survey.Result {
	p, shown := startProgress(cmd.ErrOrStderr()), time.Time{}
	defer p.end()
	result, err := survey.Run(cmd.Context(), open, name, tenanted, survey.Attended(), func(sofar func() survey.Result) {
		if time.Since(shown) > 200*time.Millisecond {
			p.set("measuring %s: %s so far", name, units.Count(sofar().Keys, "key"))
			shown = time.Now()
		}
	})
	if err != nil {
		result.Error = err.Error()
	}
	return &result
}

func (u oneUsage) print(p page) {
	r := &u.Namespace
	p.line(sgrBold, r.Login+" on backend "+r.Backend)
	p.line(scopeColour(&u.Scope), "Covers: "+u.Scope.Text+". Rates are of the last minute; totals are since each gateway started.")
	if u.Exposure != "" {
		p.line("", "")
		p.line(sgrRed, "Backend "+r.Backend+" is not protected:")
		p.paragraph("  ", u.Exposure)
	}
	for _, t := range r.Troubles {
		_, colour := worstTrouble(&report.Row{Troubles: []stats.Trouble{t}})
		p.line("", "")
		p.line(colour, "Trouble: "+t.Text)
		p.paragraph("  ", t.Fix)
	}
	p.line("", "")
	p.printFacts(r, u.Scope.Gateways > 0)
	if m := u.Memory; m != nil {
		p.printSurvey(m)
	}
	p.printFrequent("HOT KEY", u.HotKeys)
	p.printFrequent("COMMAND", u.Commands)
	p.printFrequent("REFUSAL", u.Refusals)
	if u.Tenants != nil && len(u.Tenants.Namespaces) > 0 {
		p.line("", "")
		p.printUsage(u.Tenants)
	}
	p.printAdvice(u.Advice)
}

func (p page) printFacts(r *report.Row, traffic bool) {
	fact := func(name, format string, args ...any) {
		p.line("", fmt.Sprintf("%-14s", name)+fmt.Sprintf(format, args...))
	}
	total := func(n uint64) string { return units.Number(int64(n)) }
	limit := "no limit of its own"
	if r.MemoryLimit > 0 {
		share := spellSize(r.Memory, func(n int64) string { return units.Percent(n, r.MemoryLimit) })
		limit = share + " of " + units.Bytes(r.MemoryLimit) + ", " + string(r.Eviction)
	}
	fact("Memory", "%s; %s", spellMemory(&r.Measures), limit)
	if !traffic {
		return
	}
	rate, sum := &r.PerSecond, &r.Totals
	fact("Traffic", "%s commands/s, %s/s in, %s/s out; %s; %s commands in all",
		spellRate(rate[counter.Commands]), units.Bytes(int64(rate[counter.BytesIn])), units.Bytes(int64(rate[counter.BytesOut])), units.Count(r.Clients, "client"), total(sum[counter.Commands]))
	fact("Hit rate", "%s; %s hits and %s misses in all", spellShare(r.HitRate), total(sum[counter.Hits]), total(sum[counter.Misses]))
	fact("Latency", "p50 %s, p99 %s", spellTime(r.P50), spellTime(r.P99))
	fact("Evictions", "%s/s; in all, %s by quota, %s by fair share, %s by Redis",
		spellRate(rate.Evictions()), total(sum[counter.EvictedByQuota]), total(sum[counter.EvictedByShare]), total(sum[counter.EvictedByRedis]))
	fact("Refusals", "%s/s; %s in all, and %s for memory", spellRate(rate[counter.Refusals]), total(sum[counter.Refusals]), total(sum[counter.OutOfMemory]))
	fact("Invalidation", "lag %s; %s in all", spellTime(r.InvalidationLag), units.Count(int64(sum[counter.Invalidations]), "event"))
	if last := r.Stampedes.Last; last != nil {
		fact("Stampedes", "%s; the last began at %s, recovery: %s", total(r.Stampedes.Count), last.Began.Format(time.RFC3339), spellRecovery(&stats.Stampedes{Last: last}))
	} else {
		fact("Stampedes", "none")
	}
}

func (p page) printSurvey(m *survey.Result) {
	if m.Error != "" {
		p.line("", "")
		p.line(sgrYellow, "Its keys could not be measured: "+m.Error)
	}
	if m.Keys == 0 {
		return
	}
	contexts, big := newGrid("rrrl", "MEMORY", "SHARE", "KEYS", "CONTEXT"), newGrid("rrlrl", "MEMORY", "DB", "TYPE", "TTL", "BIG KEY")
	for _, c := range m.Contexts {
		contexts.add("", units.Bytes(c.Bytes), units.Percent(c.Bytes, m.Bytes), units.Number(c.Keys), shortCell(c.Name))
	}
	for _, key := range m.BigKeys {
		ttl := "none"
		if key.TTL >= 0 {
			ttl = units.Seconds((key.TTL + 999) / 1000)
		}
		big.add("", units.Bytes(key.Bytes), strconv.Itoa(key.DB), cmp.Or(key.Type, nothing), ttl, shortCell(key.Name))
	}
	for _, g := range []*grid{contexts, big} {
		p.line("", "")
		p.grid(g)
	}
}

func (p page) printFrequent(heading string, all []stats.Frequent) {
	if len(all) == 0 {
		return
	}
	g := newGrid("rl", "A SECOND", heading)
	for _, f := range all {
		if heading == "COMMAND" {
			f.Name = strings.ToUpper(strings.ReplaceAll(f.Name, "|", " "))
		}
		g.add("", spellRate(f.Rate), f.Name)
	}
	p.line("", "")
	p.grid(g)
}
