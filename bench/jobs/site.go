package jobs

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
)

const (
	app    = "prod.shop"
	prefix = "prod:shop:"
)

const configuration = `listen: 127.0.0.1:0
backends: {%s}
apps: {` + app + `: {password: %s, tenants: {secret: %s}}}
`

// A site is a Redis that holds a dataset, and what a job starts around it.
type site struct {
	*rig.Rig

	data     dataset
	keys     int
	backend  rig.Endpoint
	direct   *rig.Conn
	password string
	gateways []*binarytest.Daemon
	result   result
}

func newSite(r *rig.Rig, data dataset, keys int) *site {
	s := &site{Rig: r, data: data, keys: keys, backend: r.StartRedis(), password: rand.Text(), result: result{keys: keys}}
	s.direct = r.Dial(s.backend)
	s.fill()
	return s
}

func (s *site) fill() { s.direct.Load(s.keys, s.data) }

// serve starts a gateway whose app lives on main, and returns the app's login. A second backend is named big.
func (s *site) serve(main rig.Endpoint, big ...rig.Endpoint) rig.Endpoint {
	backends := []string{fmt.Sprintf("main: 'redis://%s'", main.Addr)}
	for _, at := range big {
		backends = append(backends, fmt.Sprintf("big: 'redis://%s'", at.Addr))
	}
	gateway := s.StartSublet("serve", fmt.Sprintf(configuration, strings.Join(backends, ", "), s.password, "tenants-"+s.password))
	s.gateways = append(s.gateways, gateway)
	return rig.Endpoint{Addr: gateway.Addr, User: app, Password: s.password}
}

// timed measures the job itself. work returns the peak memory of the job's own process, if it has one.
func (s *site) timed(work func() (ownMiB float64)) {
	before := s.direct.Info().CPUSeconds()
	began := time.Now()
	s.result.ownMiB = work()
	s.result.took = time.Since(began)
	s.result.serverSeconds = s.direct.Info().CPUSeconds() - before
	for _, gateway := range s.gateways {
		s.result.gatewayMiB = max(s.result.gatewayMiB, peakMiB(gateway.Pid()))
	}
}

// timeProgram times a whole process, and returns what it printed.
func (s *site) timeProgram(cmd *exec.Cmd) []byte {
	out, err := os.Create(filepath.Join(s.TempDir(), "output"))
	s.Must(err)
	defer out.Close()
	cmd.Stdout = out
	s.timed(func() (peak float64) {
		p := proctest.Start(s, cmd)
		s.Await("the job to end", func() bool {
			peak = max(peak, peakMiB(p.Pid()))
			return !p.Running()
		})
		if err := p.Wait(); err != nil {
			s.Fatalf("%v: %s", err, p.Log())
		}
		return peak
	})
	printed, err := os.ReadFile(out.Name())
	s.Must(err)
	return printed
}

// timeSublet times a command of sublet, with the first gateway's config if there is one, and decodes its JSON into report.
func (s *site) timeSublet(report any, args ...string) {
	args = append(args, "--json")
	if len(s.gateways) > 0 {
		args = append(args, "--config", s.gateways[0].Config)
	}
	s.Must(json.Unmarshal(s.timeProgram(exec.Command(s.Sublet, args...)), report))
}

// expect fails unless a job has dealt with so many keys.
func (s *site) expect(what string, got, want int) {
	if got != want {
		s.Fatalf("%s: %d keys, and not %d", what, got, want)
	}
}

// appKeysOn counts the app's keys on a server.
func (s *site) appKeysOn(at rig.Endpoint) int {
	return s.Dial(at).Do("EVAL", "return #redis.call('keys', ARGV[1])", "0", prefix+"*").Int()
}

// peakMiB returns the most memory that a running process has had resident, or 0 without Linux's /proc.
// The figure that comes with a process's exit would not do: it is at least its parent's.
func peakMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, _ = fmt.Sscan(figure, &kibibytes)
	return kibibytes / 1024
}
