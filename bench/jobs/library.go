package jobs

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"
)

// libraryFewer keeps the larger values within 200 MB, at the default size.
const libraryFewer = 20

// A cacheLoad is a way to run the program in cacheuser.
type cacheLoad struct {
	program    func() string
	valueBytes int
	viaGateway bool
}

func libraryJobs(program func() string) (jobs []job) {
	for _, verb := range []string{"hit", "fill", "delete"} {
		for _, load := range []cacheLoad{{program, 256, false}, {program, 256, true}, {program, 4096, false}, {program, 4096, true}} {
			jobs = append(jobs, job{
				name: verb, variant: load.String(), data: load.plainKey, fewer: libraryFewer,
				reference: reference{"Plain GETs", load.plainGets}, run: func(s *site) { load.run(s, verb) },
			})
		}
	}
	return jobs
}

func (l cacheLoad) String() string {
	if l.viaGateway {
		return fmt.Sprintf("%d B, gateway", l.valueBytes)
	}
	return fmt.Sprintf("%d B", l.valueBytes)
}

func (l cacheLoad) plainKey(i int) []string {
	return []string{"SET", "plain:" + strconv.Itoa(i), strings.Repeat(".", l.valueBytes)}
}

func (l cacheLoad) command(s *site, url, verb string) *exec.Cmd {
	return exec.Command(l.program(), verb, url, app, strconv.Itoa(s.keys), strconv.Itoa(l.valueBytes))
}

func (l cacheLoad) plainGets(s *site) time.Duration {
	cmd := l.command(s, "redis://"+s.backend.Addr, "get")
	began := time.Now()
	proctest.Output(s, cmd)
	return time.Since(began)
}

func (l cacheLoad) run(s *site, verb string) {
	s.direct.Do("FLUSHALL") // The plain keys have served.
	url := "redis://" + s.backend.Addr
	if verb != "fill" {
		proctest.Output(s, l.command(s, url, "fill"))
	}
	if l.viaGateway {
		at := s.serve(s.backend)
		url = fmt.Sprintf("redis://%s:%s@%s", at.User, at.Password, at.Addr)
	}
	s.timeProgram(l.command(s, url, verb))
	want := s.keys
	if verb == "delete" {
		want = 0
	}
	s.expect("cached", len(s.direct.Do("KEYS", prefix+"t:*:item:*").Elems), want)
}
