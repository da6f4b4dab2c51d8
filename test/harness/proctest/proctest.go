// Package proctest runs child processes for tests, benchmarks and examples. A process
// ends with its owner, even if the owner's program is killed. It knows no particular server.
package proctest

import (
	"context"
	"testing"
	"time"
)

// Patience bounds every wait in a test. It is only reached when a test fails.
const Patience = 60 * time.Second

// A TB owns what the harness starts, and hears of its failures. It is a
// [testing.TB] in a test, and a [Scope] elsewhere.
type TB interface {
	Context() context.Context
	Cleanup(func())
	TempDir() string
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatal(args ...any)
	Fatalf(format string, args ...any)
	Skip(args ...any)
	Failed() bool
}

var _ TB = testing.TB(nil)

// Must ends t if there is an error.
func Must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls until done reports true.
func Eventually(t TB, what string, done func() bool) {
	t.Helper()
	if !Within(Patience, done) {
		t.Fatalf("still waiting for %s", what)
	}
}

// Within polls done for up to limit, and reports whether it became true.
func Within(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
