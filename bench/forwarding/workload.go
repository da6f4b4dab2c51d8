package forwarding

import (
	"fmt"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
)

// A workload is one kind of load, and what the gateway should reach under it.
type workload struct {
	name      string
	clients   int
	pipeline  int
	valueSize int
	keys      int
	// target is a multiple of twemproxy's figure: the least throughput, or the most latency.
	target float64
	// command is "set" or "get".
	command string
}

func workloads() []workload {
	return []workload{
		{name: "unpipelined", clients: 50, pipeline: 1, valueSize: 64, keys: 10_000, target: 1.0},
		{name: "pipelined", clients: 50, pipeline: 16, valueSize: 64, keys: 10_000, target: 1.8},
		{name: "large", clients: 50, pipeline: 1, valueSize: 16 << 10, keys: 1_000, target: 1.15},
		{name: "latency", clients: 1, pipeline: 1, valueSize: 64, keys: 10_000, target: 1.1},
	}
}

// WorkloadNames lists what -workloads takes.
func WorkloadNames() (names []string) {
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return names
}

// timesLatency reports whether the workload's figure is a median round trip, and not a throughput.
func (w workload) timesLatency() bool { return w.clients == 1 }

func (w workload) meets(ratio float64) bool {
	if w.timesLatency() {
		return ratio <= w.target
	}
	return ratio >= w.target
}

func (w workload) format(figure float64) string {
	if w.timesLatency() {
		return fmt.Sprintf("p50 %.1f µs", figure)
	}
	return fmt.Sprintf("%.1fk/s", figure/1000)
}

func (w workload) String() string {
	size := fmt.Sprintf("%d B", w.valueSize)
	if w.valueSize%1024 == 0 {
		size = fmt.Sprintf("%d KiB", w.valueSize/1024)
	}
	title := strings.ToUpper(w.command) + " " + size
	switch {
	case w.timesLatency():
		return title + ", 1 client"
	case w.pipeline > 1:
		return fmt.Sprintf("%s, pipeline %d", title, w.pipeline)
	}
	return title
}

// fill writes every key, so that each GET is a hit and each SET an overwrite.
func (w workload) fill(c *rig.Conn) {
	const batch = 100
	value := strings.Repeat("x", w.valueSize)
	for first := 0; first < w.keys; first += batch {
		command := []string{"MSET"}
		for i := first; i < min(first+batch, w.keys); i++ {
			command = append(command, keyName(i), value)
		}
		c.Do(command...)
	}
}

// keyName spells a key as redis-benchmark does.
func keyName(i int) string { return fmt.Sprintf("key:%012d", i) }
