package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	hotClients = 4
	hotReaders = 400
	hotKey     = "hot"
	// hotTTL is the shortest that go-redis/cache accepts.
	hotTTL    = time.Second
	readEvery = 50 * time.Millisecond

	shortestLoad, longestLoad = 50 * time.Millisecond, 100 * time.Millisecond
)

// A slowSource counts its loads by generation. Loads that overlap are of one
// generation, and take the same time: the nth is as slow for every contender.
type slowSource struct {
	mu                          sync.Mutex
	random                      *rand.Rand
	delay                       time.Duration
	running, loads, generations int
}

func (s *slowSource) load(_ context.Context, key string) (string, error) {
	s.mu.Lock()
	if s.running == 0 {
		s.generations++
		s.delay = shortestLoad + time.Duration(s.random.Int64N(int64(longestLoad-shortestLoad)))
	}
	s.running++
	s.loads++
	delay := s.delay
	s.mu.Unlock()
	time.Sleep(delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	return valueOf(key), nil
}

// take returns the counts since it was last called.
func (s *slowSource) take() (loads, generations float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	loads, generations = float64(s.loads), float64(s.generations)
	s.loads, s.generations = 0, 0
	return loads, generations
}

// measureExpiries has all readers miss one key at once, and then keep reading it.
func measureExpiries(ctx context.Context, addr string, c contender, length time.Duration) (s sample, err error) {
	source, want := &slowSource{random: rand.New(rand.NewPCG(1, 1))}, valueOf(hotKey)
	clients := make([]instance, hotClients)
	for i := range clients {
		if clients[i], err = c.open(ctx, setup{addr, hotTTL, source.load}); err != nil {
			return s, err
		}
		defer clients[i].close()
	}
	if err := together(hotReaders, func(i int) error { return clients[i%hotClients].read(hotKey, want) }); err != nil {
		return s, err
	}
	s.coldLoads, _ = source.take()

	waits, start := make([][]time.Duration, hotReaders), time.Now()
	err = together(hotReaders, func(i int) (err error) {
		first := start.Add(readEvery * time.Duration(i) / hotReaders)
		waits[i], err = readOnSchedule(first, start.Add(length), func() error { return clients[i%hotClients].read(hotKey, want) })
		return err
	})
	if err != nil {
		return s, err
	}
	loads, generations := source.take()
	s.loadsPerExpiry, s.loadsPerSecond = loads/generations, loads/length.Seconds()
	all := slices.Concat(waits...)
	slices.Sort(all)
	quantile := func(q float64) float64 { return all[int(q*float64(len(all)-1))].Seconds() * 1000 }
	s.p50, s.p99, s.worst = quantile(0.5), quantile(0.99), quantile(1)
	return s, nil
}

// readOnSchedule returns how long each read took. One that an earlier read held
// up is timed from when it was due, or a stall would hide the reads that it delays.
func readOnSchedule(first, end time.Time, read func() error) (waits []time.Duration, err error) {
	for due := first; due.Before(end); due = due.Add(readEvery) {
		began := due
		if early := time.Until(due); early > 0 {
			time.Sleep(early)
			began = time.Now()
		}
		if err := read(); err != nil {
			return nil, err
		}
		waits = append(waits, time.Since(began))
	}
	return waits, nil
}
