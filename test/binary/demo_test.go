//go:build unix

package binary_test

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// stage gives the demo a server to run, and a temporary directory that can be checked.
func stage(t *testing.T) (s *site, leftovers func() int) {
	s = newSite(t)
	s.install(redistest.Default(t))
	s.must(os.Mkdir(s.path("t"), 0o700))
	s.env = append(s.env, "TMPDIR="+s.path("t"))
	return s, func() int {
		entries, err := os.ReadDir(s.path("t"))
		s.must(err)
		return len(entries)
	}
}

func TestDemoMeasuresStaysAndCleansUp(t *testing.T) {
	t.Parallel()
	s, leftovers := stage(t)
	bystander, line := backend(t)
	s.configure(line, oneApp)

	cmd := s.command(t.Context(), "demo", "--json")
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	s.must(err)
	demo := proctest.Start(t, cmd)
	var report struct {
		Results []struct {
			ID                string
			Of, Without, With int
		}
		Dashboard, Config string
	}
	s.must(json.NewDecoder(stdout).Decode(&report))
	equal(t, len(report.Results), 6)
	for _, r := range report.Results {
		least, want := r.Of, 0
		switch r.ID {
		case "stampede":
			least, want = 2, 1
		case "noisy-neighbour": // Redis evicts by sampling.
			least = r.Of / 2
		}
		if r.Without < least || r.With != want {
			t.Errorf("got %+v", r)
		}
	}

	redistest.Eventually(t, "live traffic", func() bool { return s.output("keys", "demo.billing.initech", "-c", report.Config) != "" })
	address, token, _ := strings.Cut(report.Dashboard, "#token=")
	for _, path := range []string{"", "metrics"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+path, nil)
		s.must(err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
		s.must(err)
		s.must(response.Body.Close())
		equal(t, response.StatusCode, http.StatusOK)
	}

	demo.Signal(syscall.SIGINT)
	s.must(demo.Wait())
	equal(t, leftovers(), 0)
	contains(t, redistest.Dial(t, bystander.Addr).Do("INFO", "stats").Text, "total_connections_received:1\r")
}

func TestDemoCanExitAfterItsTable(t *testing.T) {
	t.Parallel()
	newSite(t).refuses("neither redis-server nor valkey-server", "demo")
	s, leftovers := stage(t)
	table := s.output("demo", "--exit")
	contains(t, strings.Join(strings.Fields(table), " "), "Flush 1,000 0 of 1,000 sessions lost")
	lacks(t, table, "\x1b")
	lacks(t, table, "token")
	equal(t, leftovers(), 0)
}
