package main

import (
	"strconv"
	"strings"
)

// figures are the numbers of Redis's INFO, or of /metrics, by name.
type figures map[string]float64

func parseFigures(text, separator string) figures {
	all := figures{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), separator)
		if n, err := strconv.ParseFloat(value, 64); err == nil {
			all[name] = n
		}
	}
	return all
}
