package doctor_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// sound are the settings of a server that has no fault of its own.
const sound = "--maxmemory 256mb --maxmemory-policy volatile-lru"

// A patient is a server to audit, and an administrator's connection to it.
type patient struct {
	*redistest.Client

	t        *testing.T
	endpoint client.Endpoint
	options  doctor.Options
}

// admit starts a server with settings, in which "" is an empty word.
func admit(t *testing.T, f redistest.Flavor, settings string) *patient {
	args := strings.Fields(settings)
	for i, arg := range args {
		args[i] = strings.Trim(arg, `"`)
	}
	return patientAt(t, redistest.Start(t, f, args...).Addr)
}

func patientAt(t *testing.T, address string) *patient {
	return &patient{Client: redistest.Dial(t, address), t: t, endpoint: client.Endpoint{Network: "tcp", Address: address}, options: doctor.Options{Pace: 100}}
}

// fill runs a command n times, with # standing for the count.
func (p *patient) fill(n int, command string) {
	p.t.Helper()
	p.each(n, func(i int) []string { return strings.Fields(strings.ReplaceAll(command, "#", fmt.Sprint(i))) })
}

func (p *patient) each(n int, command func(i int) []string) {
	p.t.Helper()
	var request []byte
	for i := range n {
		request = resp.AppendCommand(request, command(i)...)
	}
	p.Write(string(request))
	for range n {
		if reply := p.Receive(); reply.IsError() {
			p.t.Fatal(reply.Text)
		}
	}
}

func (p *patient) audit() *doctor.Report {
	p.t.Helper()
	report, err := doctor.Run(p.t.Context(), p.endpoint, p.options)
	if err != nil {
		p.t.Fatal(err)
	}
	return report
}

func ids(report *doctor.Report) string {
	var all []string
	for _, f := range report.Findings {
		all = append(all, f.ID)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// finds returns a finding that must be there, and whose evidence must hold some texts.
func (p *patient) finds(id string, severity doctor.Severity, evidence ...string) doctor.Finding {
	p.t.Helper()
	report := p.audit()
	i := slices.IndexFunc(report.Findings, func(f doctor.Finding) bool { return f.ID == id })
	if i < 0 {
		p.t.Fatalf("%s is not among: %s", id, ids(report))
	}
	equal(p.t, report.Findings[i].Severity, severity)
	contains(p.t, report.Findings[i].Evidence, evidence...)
	return report.Findings[i]
}

func (p *patient) clears(id string) {
	p.t.Helper()
	for _, f := range p.audit().Findings {
		if f.ID == id {
			p.t.Fatalf("%s is found:\n%s\n%s", id, f.Evidence, f.Fix)
		}
	}
}

// apply runs a fix as it is printed.
func (p *patient) apply(f doctor.Finding) {
	p.t.Helper()
	if out, err := exec.CommandContext(p.t.Context(), "sh", "-ec", f.Fix).CombinedOutput(); err != nil {
		p.t.Fatalf("%v: %s\n%s", err, out, f.Fix)
	}
}

func (p *patient) cures(f doctor.Finding) {
	p.t.Helper()
	p.apply(f)
	p.clears(f.ID)
}

// fileLines returns what a fix says to put in a file.
func fileLines(f doctor.Finding) (lines []string) {
	for line := range strings.SplitSeq(f.Fix, "\n") {
		if text, ok := strings.CutPrefix(line, "#   "); ok {
			lines = append(lines, text)
		}
	}
	return lines
}

// configOf returns a fix's lines for redis.conf, as admit takes them.
func configOf(f doctor.Finding) string { return " --" + strings.Join(fileLines(f), " --") }

func prefixes(report *doctor.Report) map[string]doctor.Prefix {
	all := map[string]doctor.Prefix{}
	for _, p := range report.Prefixes {
		all[p.Pattern] = p
	}
	return all
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
