package proctest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
)

// A Scope stands in for a test in a benchmark or an example. Its first failure ends
// its context, and so whatever else is going on in it. Any goroutine may use it.
type Scope struct {
	ctx  context.Context
	fail context.CancelCauseFunc

	mu       sync.Mutex
	cleanups []func()
	log      []error
	failure  error
	closed   bool
}

// NewScope returns a scope that fails when ctx ends. The caller must Close it.
func NewScope(ctx context.Context) *Scope {
	s := new(Scope)
	s.ctx, s.fail = context.WithCancelCause(ctx)
	return s
}

// Run calls f in a new scope, and closes that.
func Run(ctx context.Context, f func(TB)) error {
	s := NewScope(ctx)
	_ = s.Do(func() { f(s) }) // Close returns the same failure, with the log.
	return s.Close()
}

// Do runs f on a goroutine that Fatal may end. It returns when f does, or at the scope's first failure.
func (s *Scope) Do(f func()) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-s.ctx.Done():
	}
	err := context.Cause(s.ctx)
	s.record(err)
	return err
}

// Close runs the cleanups, the last first. It returns the first failure, with what was logged.
func (s *Scope) Close() error {
	s.fail(nil)
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		return nil
	}
	return errors.Join(s.failure, errors.Join(s.log...))
}

func (s *Scope) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = err
	}
}

// Context ends when the scope fails or is closed.
func (s *Scope) Context() context.Context { return s.ctx }

// Cleanup has Close call f. After Close, it calls f at once.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.cleanups = append(s.cleanups, f)
	}
	s.mu.Unlock()
	if closed {
		f()
	}
}

// TempDir returns a new directory, which Close deletes.
func (s *Scope) TempDir() string {
	dir, err := os.MkdirTemp("", "sublet")
	Must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Helper does nothing: a scope's failures name no line.
func (*Scope) Helper() {}

// Logf keeps a note, to be shown if the scope fails.
func (s *Scope) Logf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, fmt.Errorf(format, args...))
}

// Errorf fails the scope.
func (s *Scope) Errorf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	s.record(err)
	s.fail(err)
}

// Fatalf fails the scope, and ends the calling goroutine.
func (s *Scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// Fatal is Fatalf without a format.
func (s *Scope) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

// Skip is Fatal: what a benchmark cannot run, it must not report.
func (s *Scope) Skip(args ...any) { s.Fatal(args...) }

// Failed reports whether the scope has failed.
func (s *Scope) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure != nil
}
