// Package doctor times `sublet doctor` against one bare SCAN pass over the same keys.
package doctor

import (
	"cmp"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A dataset makes the command that writes its ith key.
type dataset struct {
	name  string
	write func(i int) []string
}

func datasets() []dataset {
	const value = "0123456789012345678901234567890123456789012345678901234567890123"
	return []dataset{
		{"3 apps, 10,000 tenants, half with a TTL", func(i int) []string {
			switch id := strconv.Itoa(i); i % 4 {
			case 0:
				return []string{"SET", "prod:auth:session:" + id, value, "EX", "86400"}
			case 1:
				return []string{"SET", "prod:billing:t:c" + strconv.Itoa(i/4%10_000) + ":invoice:" + id, value, "EX", "86400"}
			case 2:
				return []string{"HSET", "prod:shop:cart:" + id, "items", value}
			default:
				return []string{"SET", "user:" + id, value}
			}
		}},
		{"A prefix for every key, 1% with a TTL", func(i int) []string {
			word := []byte("aaaaaa")
			for at, n := 0, i; n > 0; at, n = at+1, n/26 {
				word[at] += byte(n % 26)
			}
			command := []string{"SET", "user:" + string(word) + ":cart:1", value, "EX", "86400"}
			if i%100 != 0 {
				return command[:3]
			}
			return command
		}},
	}
}

// Measure shows, for each dataset, the round with the median ratio.
func Measure(r *rig.Rig) {
	r.Table.Heading("sublet doctor, %d keys\tBare SCAN\tDoctor\tRatio\tServer's CPU\tPeak RSS", r.Keys)
	for _, data := range datasets() {
		rounds := make([]round, r.Rounds)
		r.Run(data.name, func(r *rig.Rig) {
			backend := r.StartRedis()
			c := r.Dial(backend)
			c.Load(r.Keys, data.write)
			for i := range rounds {
				scan := bareScan(c)
				rounds[i] = audit(r, backend, c)
				rounds[i].scan = scan
			}
		})
		slices.SortFunc(rounds, func(a, b round) int { return cmp.Compare(a.ratio(), b.ratio()) })
		m := rounds[len(rounds)/2]
		r.Table.Row("%s\t%.2f s\t%.2f s\t%.1f\t%.0f%%\t%.0f MiB", data.name, m.scan.Seconds(), m.doctor.Seconds(), m.ratio(), 100*m.busy/m.doctor.Seconds(), m.mebibytes)
	}
}

type round struct {
	scan, doctor time.Duration
	busy         float64 // seconds of the server's CPU during the audit
	mebibytes    float64
}

func (r round) ratio() float64 { return float64(r.doctor) / float64(r.scan) }

// bareScan does nothing with the names, not even take them apart.
func bareScan(c *rig.Conn) time.Duration {
	began := time.Now()
	for cursor := "0"; ; {
		c.Queue("SCAN", cursor, "COUNT", "1000")
		c.Exchange(func(frame []byte) {
			c.Accept(frame)
			_, page := resp.Elements(frame)
			next, _, _ := resp.CutBulk(page)
			cursor = string(next)
		})
		if cursor == "0" {
			return time.Since(began)
		}
	}
}

func audit(r *rig.Rig, backend rig.Endpoint, c *rig.Conn) round {
	before := c.Info().CPUSeconds()
	cmd := exec.Command(r.Sublet, "doctor", "--redis", "redis://"+backend.Addr, "--json", "--fail-on", "never")
	began := time.Now()
	out := proctest.Output(r, cmd)
	took := time.Since(began)
	var report struct{ Backends []struct{ Keys int } }
	if json.Unmarshal([]byte(out), &report) != nil || len(report.Backends) != 1 || report.Backends[0].Keys < r.Keys {
		r.Fatalf("sublet doctor did not see every key: %.300s", out)
	}
	return round{doctor: took, busy: c.Info().CPUSeconds() - before, mebibytes: peakMiB(cmd.ProcessState)}
}
