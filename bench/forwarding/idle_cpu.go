package forwarding

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/proctest"
)

const (
	idleTargetPercent = 0.5
	// The crowded gateway has so many clients and tenants.
	crowdClients, crowdTenants = 1000, 10_000
	// settle is how long the gateways have to finish their accounting.
	settle = 5 * time.Second
)

const crowdedConfig = `listen: 127.0.0.1:0
admin: {listen: 127.0.0.1:0}
backends: {main: "redis://%s"}
apps:
  prod.billing:
    password: %q
    limits: {memory: 256mb, eviction: allkeys-lru}
    tenants:
      secret: %q
      limits: {memory: 1mb, eviction: allkeys-lru, ops: 1000}
`

// idleCPU measures what two gateways take while nobody sends anything: a bare one, and a crowded one.
func idleCPU(r *rig.Rig) {
	if runtime.GOOS != "linux" {
		r.Table.Heading("sublet's CPU while idle is measured only on Linux")
		return
	}
	bare := startRoute(*r, gateway, setting{}).proxy
	password := rand.Text()
	crowded := r.StartSublet("serve", fmt.Sprintf(crowdedConfig, r.StartRedis("--maxmemory", "1gb").Addr, password, rand.Text()+rand.Text()))
	clients := make([]*rig.Conn, min(crowdClients, r.IdleClients))
	for i := range clients {
		clients[i] = r.Dial(rig.Endpoint{Addr: crowded.Addr, User: "prod.billing", Password: password})
	}
	clients[0].Load(crowdTenants, func(i int) []string { return []string{"SET", "t:" + strconv.Itoa(i) + ":k", "x"} })
	time.Sleep(min(settle, r.Time))

	start, bareBefore, crowdedBefore := time.Now(), cpuTime(r, bare), cpuTime(r, crowded.Process)
	time.Sleep(r.Time)
	percent := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / time.Since(start).Seconds() }
	least, most := percent(cpuTime(r, bare)-bareBefore), percent(cpuTime(r, crowded.Process)-crowdedBefore)
	r.Table.Heading("sublet's CPU while idle: %.2f%% of a core; %.2f%% with limits, %d clients and %d tenants; target under %.1f%%: %s",
		least, most, len(clients), crowdTenants, idleTargetPercent, stat.Verdict(max(least, most) < idleTargetPercent))
}

// cpuTime returns how long a process's threads have run. The process's own total counts only hundredths of a second.
func cpuTime(r *rig.Rig, p *proctest.Process) (sum time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Pid()))
	r.Must(err)
	if len(threads) == 0 {
		r.Fatalf("this kernel has no schedstat in /proc, so a proxy's CPU cannot be measured")
	}
	for _, path := range threads {
		text, err := os.ReadFile(path)
		r.Must(err)
		var ran time.Duration
		_, err = fmt.Sscan(string(text), &ran)
		r.Must(err)
		sum += ran
	}
	return sum
}
