//go:build chaos

package linearizable

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A safeguard is a piece of the read cache's source, what to put in its place, and the test that must then fail.
type safeguard struct{ name, file, code, weakened, test string }

func safeguards() []safeguard {
	return []safeguard{{
		name: "barrier", file: "server.go", test: "TestADistantBackend",
		code:     "*s.queue.Push() = read{replies: 1, barrier: true, slot: slot}",
		weakened: `if without("barrier") { s.cache.loop.Post(s.answerHits); return }; $code`,
	}, {
		name: "marker", file: "server.go", test: "TestFlushes",
		code:     "s.failures++",
		weakened: `if without("marker") { return }; $code`,
	}, {
		name: "expiry", file: "answer.go", test: "TestExpiry",
		code:     "e.mayHaveExpired(now)",
		weakened: `!without("expiry") && $code`,
	}}
}

const switchSource = `package readcache

import "os"

func without(name string) bool { return os.Getenv("WITHOUT") == name }
`

// buildWeakened compiles this package's tests once, with a read cache that lacks the safeguard named in $WITHOUT.
func buildWeakened(t *testing.T) (program string) {
	folder, dir := filepath.Join(binarytest.Root(t), "internal", "gateway", "readcache"), t.TempDir()
	sources := map[string]string{"without.go": switchSource}
	for _, s := range safeguards() {
		if sources[s.file] == "" {
			text, err := os.ReadFile(filepath.Join(folder, s.file))
			proctest.Must(t, err)
			sources[s.file] = string(text)
		}
		if n := strings.Count(sources[s.file], s.code); n != 1 {
			t.Fatalf("%s has %q %d times: say in safeguards where the %s is now", s.file, s.code, n, s.name)
		}
		sources[s.file] = strings.Replace(sources[s.file], s.code, strings.ReplaceAll(s.weakened, "$code", s.code), 1)
	}
	replace := map[string]string{}
	for file, text := range sources {
		replace[filepath.Join(folder, file)] = filepath.Join(dir, file)
		proctest.Must(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	proctest.Must(t, err)
	proctest.Must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	program = filepath.Join(dir, "weakened")
	proctest.Output(t, exec.Command("go", "test", "-c", "-vet", "off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", program))
	return program
}

// One run nearly always shows it. The further ones are for bad luck.
func TestHistoriesFailWithoutASafeguard(t *testing.T) {
	program := buildWeakened(t)
	for _, s := range safeguards() {
		t.Run(s.name, func(t *testing.T) {
			cmd := exec.Command(program, "-test.run", "^"+s.test+"$", "-test.count", "20", "-test.failfast")
			cmd.Env = append(os.Environ(), "WITHOUT="+s.name)
			run := proctest.Start(t, cmd)
			if err := run.Wait(); err == nil || !strings.Contains(run.Log(), notLinearizable) {
				t.Errorf("%s found no stale read without the %s:\n%s", s.test, s.name, run.Log())
			}
		})
	}
}
