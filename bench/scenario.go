package main

import (
	"fmt"
	"strings"
)

// A scenario is one kind of load, and what the gateway should reach under it.
type scenario struct {
	name      string
	clients   int
	pipeline  int
	valueSize int
	keys      int
	// target is a multiple of twemproxy's figure: the least throughput, or the most latency.
	target float64
}

func scenarios() []scenario {
	return []scenario{
		{name: "unpipelined", clients: 50, pipeline: 1, valueSize: 64, keys: 10_000, target: 1.0},
		{name: "pipelined", clients: 50, pipeline: 16, valueSize: 64, keys: 10_000, target: 1.8},
		{name: "large", clients: 50, pipeline: 1, valueSize: 16 << 10, keys: 1_000, target: 1.15},
		{name: "latency", clients: 1, pipeline: 1, valueSize: 64, keys: 10_000, target: 1.1},
	}
}

// timesLatency reports whether the scenario's figure is a median round trip, and not a throughput.
func (s scenario) timesLatency() bool { return s.clients == 1 }

func (s scenario) meets(ratio float64) bool {
	if s.timesLatency() {
		return ratio <= s.target
	}
	return ratio >= s.target
}

// A workload is a scenario run with one command, "set" or "get".
type workload struct {
	scenario
	command string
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

// keyName spells a key as redis-benchmark does.
func keyName(i int) string { return fmt.Sprintf("key:%012d", i) }
