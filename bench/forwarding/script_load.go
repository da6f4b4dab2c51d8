package forwarding

import (
	_ "embed"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/proctest"
)

//go:embed bullmq.cjs
var bullmqProgram string

// A scriptLoad is a client that runs one script many times.
type scriptLoad struct {
	title string
	runs  int
	// witness is a command that each run of the script makes at least once.
	witness string
	// The target is one of these: the most microseconds that the wrapper may add, or the most it may multiply by.
	maxAdded, maxRatio float64

	// prepare starts from an empty backend, and returns what is to be measured.
	prepare func(r *rig.Rig, at rig.Endpoint) *exec.Cmd
}

func scriptLoads(jobs int) []scriptLoad {
	return []scriptLoad{
		{
			title: "One GET", runs: 10 * jobs, witness: "get", maxAdded: 2,
			prepare: func(r *rig.Rig, at rig.Endpoint) *exec.Cmd {
				w := data{keys: 10_000, size: 64}
				c := r.Dial(at)
				defer c.Close()
				w.fill(c)
				digest := c.Do("SCRIPT", "LOAD", "return redis.call('GET', KEYS[1])").Text
				return r.LoadGenerator(at, "-q -n %d -c 50 -r %d EVALSHA %s 1 key:__rand_int__", 10*jobs, w.keys, digest)
			},
		},
		{
			title: "BullMQ add", runs: jobs, witness: "lpush", maxRatio: 1.5,
			prepare: func(r *rig.Rig, at rig.Endpoint) *exec.Cmd { return bullMQ(r, at, "add") },
		},
		{
			title: "BullMQ finish", runs: jobs, witness: "lrem", maxRatio: 1.5,
			prepare: func(r *rig.Rig, at rig.Endpoint) *exec.Cmd {
				proctest.Output(r, bullMQ(r, at, "add"))
				return bullMQ(r, at, "finish")
			},
		},
	}
}

func bullMQ(r *rig.Rig, at rig.Endpoint, step string) *exec.Cmd {
	if _, err := os.Stat(r.NodeModules); err != nil {
		r.Fatalf("%v; make bench installs Node.js and BullMQ", err)
	}
	url := "redis://" + at.Addr
	if at.User != "" {
		url = "redis://" + at.User + ":" + at.Password + "@" + at.Addr
	}
	cmd := exec.Command("node", "-", step, strconv.Itoa(r.Jobs))
	cmd.Stdin = strings.NewReader(bullmqProgram)
	cmd.Env = append(os.Environ(), "NODE_PATH="+r.NodeModules, "REDIS_URL="+url)
	return cmd
}
