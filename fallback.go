package sublet

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// fallBack loads items that cannot be cached now.
//
// With no lease to tell whether a running load has been outdated, a read joins
// only one that has yet to start. One load of a key still serves all who queued
// for it behind the tenant's cap.
func (c *Cache[K, V]) fallBack(ctx context.Context, s scope, items []*item[K, V]) error {
	if len(items) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, it := range items {
		if it.trouble != nil && !unavailable(it.trouble) {
			return fmt.Errorf("sublet: cache %q: %w", c.name, it.trouble)
		}
	}
	if c.client.slots.held(ctx, s.tenant) {
		// A loader is reading. It waits meanwhile, so its slot will do: waiting for
		// another would deadlock once such loaders held them all.
		outcomes, _ := c.load(ctx, s, jobsOf(items), 1, nil)
		for i, it := range items {
			c.report(s, Event{Kind: Fallback, Err: it.trouble})
			c.settle(ctx, s, it, outcomes[i])
		}
		return ctx.Err()
	}
	var fresh []*item[K, V]
	c.mu.Lock()
	for _, it := range items {
		it.flight = c.fallbacks[it.stored]
		if it.flight == nil {
			it.flight = &flight{done: make(chan struct{})}
			c.fallbacks[it.stored], fresh = it.flight, append(fresh, it)
		}
	}
	c.mu.Unlock()
	if jobs := jobsOf(fresh); len(jobs) > 0 && !c.client.spawn(func() { c.loadUncached(ctx, s, jobs) }) {
		c.loadUncached(ctx, s, jobs) // It fails at once.
	}
	for _, it := range items {
		c.report(s, Event{Kind: Fallback, Err: it.trouble})
		select {
		case <-it.flight.done:
			c.settle(ctx, s, it, it.flight.outcome)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

var errCrowded = errors.New("sublet: Redis is unavailable, and too many of the tenant's loads are waiting")

func (c *Cache[K, V]) loadUncached(ctx context.Context, s scope, jobs []job[K]) {
	waiting, cancel := context.WithTimeout(c.client.life, c.options.LoadTimeout)
	release, ok := c.client.slots.take(waiting, s.tenant)
	cancel()
	c.mu.Lock()
	for _, j := range jobs {
		delete(c.fallbacks, j.stored)
	}
	c.mu.Unlock()
	failure := outcome{loaded: true, err: errCrowded}
	if c.client.life.Err() != nil {
		failure.err = ErrClosed
	}
	var outcomes []outcome
	if ok {
		outcomes, _ = c.load(c.client.slots.holding(context.WithoutCancel(ctx), s.tenant), s, jobs, 1, nil)
		release()
	}
	for i, j := range jobs {
		j.flight.outcome = failure
		if ok {
			j.flight.outcome = outcomes[i]
		}
		close(j.flight.done)
	}
}

// slots bound each tenant's loads that hold no lease.
type slots struct {
	limit int

	mu      sync.Mutex
	tenants map[string]*tenantSlots
}

type tenantSlots struct {
	taken chan struct{}
	users int
}

const maxWaitingLoads = 10_000

type slotKey struct {
	slots  *slots
	tenant string
}

// holding marks the context of a load that has one of a tenant's slots.
func (s *slots) holding(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, slotKey{s, tenant}, true)
}

func (s *slots) held(ctx context.Context, tenant string) bool {
	return ctx.Value(slotKey{s, tenant}) != nil
}

func (s *slots) take(ctx context.Context, tenant string) (release func(), ok bool) {
	t, users, leave := s.enter(tenant)
	if ctx.Err() == nil && users <= maxWaitingLoads {
		select {
		case t.taken <- struct{}{}:
			return func() { <-t.taken; leave() }, true
		case <-ctx.Done():
		}
	}
	leave()
	return nil, false
}

func (s *slots) tryTake(tenant string) (release func(), ok bool) {
	t, _, leave := s.enter(tenant)
	select {
	case t.taken <- struct{}{}:
		return func() { <-t.taken; leave() }, true
	default:
		leave()
		return nil, false
	}
}

func (s *slots) enter(tenant string) (t *tenantSlots, users int, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t = s.tenants[tenant]
	if t == nil {
		if s.tenants == nil {
			s.tenants = map[string]*tenantSlots{}
		}
		t = &tenantSlots{taken: make(chan struct{}, s.limit)}
		s.tenants[tenant] = t
	}
	t.users++
	return t, t.users, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.users--
		if t.users == 0 {
			delete(s.tenants, tenant)
		}
	}
}
