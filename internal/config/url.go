package config

import (
	"os"

	"github.com/sublet/sublet/internal/upstream"
)

// ParseURL reads a backend's URL from the command line. Its errors quote no part of it.
func ParseURL(s string) (upstream.Endpoint, error) {
	dir, err := os.Getwd()
	if err != nil {
		return upstream.Endpoint{}, err
	}
	return (&document{dir: dir}).parseURL(s)
}
