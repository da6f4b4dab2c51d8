package main

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
)

const valueBytes = 256

func valueOf(key string) string { return key + strings.Repeat(".", valueBytes-len(key)) }

// read fails unless the key has the value that it should.
func (c instance) read(key, want string) error {
	got, err := c.get(key)
	if err == nil && got != want {
		return fmt.Errorf("%s has the wrong value %q", key, got)
	}
	return err
}

// together runs n readers at once, and returns one of their errors.
func together(n int, reader func(i int) error) error {
	errs, start := make([]error, n), make(chan struct{})
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			<-start
			errs[i] = reader(i)
		})
	}
	close(start)
	running.Wait()
	return cmp.Or(errs...)
}
