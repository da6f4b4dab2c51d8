//go:build unix

package binary_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// TestTheOnePoolGuide follows the page: it adds each YAML block to sublet.yaml, types each
// command into one shell, and compares what that prints.
func TestTheOnePoolGuide(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, _ := backend(t)
	page, err := os.ReadFile(filepath.Join(binarytest.Root(t), "docs", "one-pool.md"))
	s.must(err)
	text := strings.NewReplacer("127.0.0.1:6379", redis.Addr, "127.0.0.1:6380", proctest.FreeAddr(t)).Replace(string(page))
	run, config, commands := s.shell(), "", 0
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(text, -1) {
		if block[1] == "yaml" {
			config += block[2]
			s.write("sublet.yaml", config)
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, want, _ := strings.Cut(step, "\n")
			want = strings.TrimSpace(want)
			got := run(command)
			// A person types more slowly than samples are counted and events applied.
			if strings.Contains(command, "sublet usage") || strings.Contains(command, "EXISTS tenant_acme_invoice:1") {
				proctest.Within(redistest.Patience, func() bool {
					got = run(command)
					return got == want
				})
			}
			if got != want {
				t.Fatalf("$ %s\n%s\nwant:\n%s", command, got, want)
			}
			if strings.HasSuffix(command, "&") {
				redistest.Eventually(t, "the gateway", func() bool { return s.exists("serve.log") && strings.Contains(s.read("serve.log"), "serving") })
			}
			commands++
		}
	}
	equal(t, commands, strings.Count(text, "\n$ "))

	// The config that doctor proposes is whole.
	proposal := run(`old MSET tenant_a_k v tenant_b_k v other:k v > /dev/null
sublet doctor --redis redis://` + redis.Addr + ` | sed -n '/#   apps:/,/^$/s/^ *#   //p' | tee proposed.yaml`)
	contains(t, proposal, `key: "tenant_{tenant}_"`)
	equal(t, run("sublet check --config proposed.yaml > /dev/null; echo $?"), "0")
}

// shell starts one that ends with the test, as do its children. The function runs a command there, and returns what it printed.
func (s *site) shell() func(command string) string {
	const marker = "-- done --"
	output, printed, err := os.Pipe()
	s.must(err)
	defer printed.Close()
	s.t.Cleanup(func() { _ = output.Close() })
	cmd := exec.Command("sh")
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, printed, printed
	cmd.Env = []string{"PATH=" + filepath.Dir(os.Getenv(programVariable)) + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	input, err := cmd.StdinPipe()
	s.must(err)
	proctest.Start(s.t, cmd)
	lines := bufio.NewScanner(output)
	return func(command string) string {
		_, err := fmt.Fprintf(input, "{ %s\n} < /dev/null\necho %s\n", command, marker)
		s.must(err)
		s.must(output.SetReadDeadline(time.Now().Add(redistest.Patience)))
		var text strings.Builder
		for lines.Scan() && lines.Text() != marker {
			text.WriteString(lines.Text() + "\n")
		}
		s.must(lines.Err())
		return strings.TrimSpace(text.String())
	}
}
