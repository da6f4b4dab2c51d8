// Package move takes an app from one Redis to another under writes through two
// gateways, and reports what its clients saw.
package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/internal/telemetry/units"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
)

const (
	stallTarget = 250 * time.Millisecond

	app    = "prod.shop"
	prefix = "prod:shop:"
	value  = "0123456789012345678901234567890123456789012345678901234567890123"
)

const configuration = `listen: 127.0.0.1:0
backends: {main: 'redis://%s', big: 'redis://%s'}
apps: {%s: {password: %s}}
`

// write returns the command that writes the ith key: one in ten is a hash, and half of the others have a TTL.
func write(prefix string, i int, text string) []string {
	switch id := strconv.Itoa(i); {
	case i%10 == 0:
		return []string{"HSET", prefix + "cart:" + id, "items", text, "owner", id}
	case i%2 == 0:
		return []string{"SET", prefix + "session:" + id, text, "EX", "86400"}
	default:
		return []string{"SET", prefix + "product:" + id, text}
	}
}

// Measure moves the app once. It fails if a command did, or if a key is missing afterwards.
func Measure(r *rig.Rig) {
	source, target := r.StartRedis(), r.StartServer(cmp.Or(r.TargetRedis, r.Redis))
	r.Dial(source).Load(r.Keys, func(i int) []string { return write(prefix, i, value) })
	password := rand.Text()
	config := fmt.Sprintf(configuration, source.Addr, target.Addr, app, password)
	gateways := []*binarytest.Daemon{r.StartSublet("serve", config), r.StartSublet("serve", config)}

	writers := make([]*writer, r.Writers)
	for i := range writers {
		at := rig.Endpoint{Addr: gateways[i%len(gateways)].Addr, User: app, Password: password}
		writers[i] = &writer{conn: r.Dial(at), counter: "rounds:" + strconv.Itoa(i), keys: r.Keys}
	}
	writing, enough := context.WithCancel(r.Context())
	var running sync.WaitGroup
	for _, w := range writers {
		running.Go(func() { w.run(writing) })
	}
	began := time.Now()
	said := proctest.Output(r, exec.Command(r.Sublet, "move", app, "--to", "big", "--yes", "--json", "--config", gateways[0].Config))
	took := time.Since(began)
	time.Sleep(time.Second) // The gateways' first commands on the target count too.
	enough()
	running.Wait()

	var report struct {
		PauseMS float64 `json:"pause_ms"`
	}
	r.Must(json.Unmarshal([]byte(said), &report))
	judge(r, writers, took, report.PauseMS)
	moved := r.Dial(target).Do("EVAL", "return #redis.call('keys', ARGV[1])", "0", prefix+"*").Int()
	if want := r.Keys + len(writers); moved != want {
		r.Fatalf("the target has %d keys of %d", moved, want)
	}
}

func judge(r *rig.Rig, writers []*writer, took time.Duration, pauseMS float64) {
	var rounds int
	var stall time.Duration
	var failures []error
	for _, w := range writers {
		rounds += w.rounds
		stall = max(stall, w.stall)
		if w.failure != nil {
			failures = append(failures, w.failure)
		}
	}
	r.Table.Heading("Moving %s\t%s", units.Count(r.Keys, "key"), units.Elapsed(took))
	r.Table.Row("Writes meanwhile\t%s a second", units.Number(int(float64(2*rounds)/(took+time.Second).Seconds())))
	r.Table.Row("Failed commands\t%d\ttarget 0", len(failures))
	r.Table.Row("Pause, as the mover timed it\t%.0f ms", pauseMS)
	r.Table.Row("Longest wait of any client\t%d ms\ttarget under %d", stall.Milliseconds(), stallTarget.Milliseconds())
	r.Must(errors.Join(failures...))
}
