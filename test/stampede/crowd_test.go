package stampede

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	processes         = 4
	readersPerProcess = 100
	readers           = processes * readersPerProcess
)

// A crowd is the processes that read one key.
type crowd struct {
	t       *testing.T
	inputs  []io.Writer
	reports chan string
	misses  atomic.Int64
}

func (w *world) startCrowd(database string, ttl time.Duration) *crowd {
	c := &crowd{t: w.t, reports: make(chan string, 2*processes)}
	for n := range processes {
		c.start(child{Route: w.route, URL: w.url(n), Database: database, TTL: ttl})
	}
	return c
}

func (c *crowd) start(settings child) {
	encoded, err := json.Marshal(settings)
	must(c.t, err)
	binary, err := os.Executable()
	must(c.t, err)
	cmd := exec.Command(binary)
	// A child is killed in the end, so a race must stop it at once to be noticed.
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded), "GORACE=halt_on_error=1"), os.Stderr
	input, err := cmd.StdinPipe()
	must(c.t, err)
	output, err := cmd.StdoutPipe()
	must(c.t, err)
	proctest.Start(c.t, cmd)
	c.inputs = append(c.inputs, input)
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if lines.Text() == missLine {
				c.misses.Add(1)
			} else {
				c.reports <- lines.Text()
			}
		}
		c.reports <- "it has exited"
	}()
}

// readUntil sets every reader reading until it sees a generation.
func (c *crowd) readUntil(generation int) {
	for _, input := range c.inputs {
		_, err := fmt.Fprintln(input, generation)
		must(c.t, err)
	}
}

// wait returns how many reads that took.
func (c *crowd) wait() (reads int) {
	for range processes {
		select {
		case report := <-c.reports:
			n, err := strconv.Atoi(report)
			if err != nil {
				c.t.Fatalf("a process of readers: %s", report)
			}
			reads += n
		case <-time.After(redistest.Patience):
			c.t.Fatal("some readers are stranded")
		}
	}
	return reads
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
