package main

import (
	"regexp"
	"strconv"
)

// stats is the text of Redis's INFO.
type stats string

func (c *client) stats() (stats, error) {
	info, err := c.do("INFO", "all")
	return stats(info.Text), err
}

// sum adds up the numbers that follow a pattern at the start of a line.
func (s stats) sum(pattern string) (total float64) {
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`([\d.]+)`).FindAllStringSubmatch(string(s), -1) {
		n, _ := strconv.ParseFloat(match[1], 64)
		total += n
	}
	return total
}
