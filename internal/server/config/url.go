package config

import (
	"os"
	"regexp"
	"strconv"

	"github.com/sublet/sublet/internal/redis/client"
)

// ParseURL reads a backend's URL from the command line. Its errors quote no part of it.
func ParseURL(s string) (client.Endpoint, error) {
	dir, err := os.Getwd()
	if err != nil {
		return client.Endpoint{}, err
	}
	return (&document{dir: dir}).parseURL(s)
}

// ParseSourceURL is ParseURL for a server that is only read, of which the URL may name a database.
func ParseSourceURL(s string) (endpoint client.Endpoint, db int, err error) {
	for _, form := range []string{
		`^(rediss?://[^/?]*)/(\d{1,9})/?()$`,
		`^(rediss?\+sentinel://[^/?]*/[^/?]+)/(\d{1,9})/?(\?.*|)$`,
		`^([^?]*)\?db=(\d{1,9})()$`,
	} {
		if parts := regexp.MustCompile(form).FindStringSubmatch(s); parts != nil {
			db, _ = strconv.Atoi(parts[2])
			s = parts[1] + parts[3]
			break
		}
	}
	endpoint, err = ParseURL(s)
	return endpoint, db, err
}
