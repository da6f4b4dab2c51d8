package forwarding

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/proctest"
)

// IdleTargetClients is how many idle clients should fit in idleTargetMiB.
const IdleTargetClients = 10_000

const idleTargetMiB = 40

// Idle measures what a gateway costs while its clients say nothing.
func Idle(r *rig.Rig) {
	r.Run("CPU", idleCPU)
	r.Run("memory", idleMemory)
}

// idleMemory weighs a gateway whose clients each log in, write a key, and then say nothing.
func idleMemory(r *rig.Rig) {
	via := startRoute(*r, gateway, setting{})
	before := residentMiB(r, via.proxy)
	idle := make([]*rig.Conn, r.IdleClients)
	for i := range idle {
		idle[i] = r.Dial(via.Endpoint)
		idle[i].Do("SET", data{}.keyName(i), "x")
	}
	time.Sleep(time.Second)
	after := residentMiB(r, via.proxy)

	// A gateway that had dropped its clients would look small.
	for i, c := range idle {
		c.Do("GET", data{}.keyName(i))
	}
	target := ""
	if len(idle) == IdleTargetClients {
		target = fmt.Sprintf("; target under %d MiB: %s", idleTargetMiB, stat.Verdict(after < idleTargetMiB))
	}
	r.Table.Heading("sublet's RSS: %.1f MiB with no clients, %.1f MiB with %d idle and logged in%s", before, after, len(idle), target)
}

func residentMiB(r *rig.Rig, p *proctest.Process) float64 {
	text := proctest.Output(r, exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.Pid())))
	kib, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	r.Must(err)
	return kib / 1024
}
