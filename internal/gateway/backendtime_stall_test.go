package gateway_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// behindATrap starts a gateway whose connections to the backend hang from the word get-stuck on. It counts those.
func behindATrap(t *testing.T) (g *gatewaytest.Gateway, stuck *atomic.Int64) {
	stuck = new(atomic.Int64)
	backend := redistest.Start(t, redistest.Default(t), "--busy-reply-threshold", "60000")
	network := redistest.Relay(t, backend.Addr, func(sent []byte) bool {
		if bytes.Contains(sent, []byte("get-stuck")) {
			stuck.Add(1)
			<-t.Context().Done()
		}
		return true
	})
	return gatewaytest.Start(t, network, func(s *setup) { s.BackendTimeout = time.Hour }), stuck
}

func TestACommandThatIsStuckOnItsWayHoldsUpNobody(t *testing.T) {
	t.Parallel()
	for name, known := range map[string]bool{"with a turn": true, "as the first of its kind": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, stuck := behindATrap(t)
			unlucky, neighbour := g.Login(t, "prod.billing.a"), g.Login(t, "prod.billing.b")
			if known {
				unlucky.Do("EVAL", spin, "0", "60000")
				neighbour.Do("EVAL", spin, "0", "60000")
			}
			unlucky.Want("WATCH k", "+OK")
			unlucky.Send("EVAL", spin, "0", "60000", "get-stuck")
			redistest.Eventually(t, "it to be stuck", func() bool { return stuck.Load() > 0 })
			neighbour.Send("EVAL", spin, "0", "60000")
			neighbour.Expect(":1")
		})
	}
}

func TestASlowCommandIsNotStarvedByItsNamespacesQuickOnes(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.shop")
	c.Do("EVAL", spin, "0", "6000")
	var others, quick atomic.Int64
	defer keepBusy(&others, w.logins("prod.auth", 5), "EVAL", spin, "0", "6000")()
	defer keepBusy(new(atomic.Int64), w.logins("prod.billing.quick", 1), "GET", "k")()
	var stopped atomic.Bool
	var running sync.WaitGroup
	for _, flood := range w.logins("prod.shop", 20) {
		running.Go(func() {
			for ; !stopped.Load() && others.Load() < 500; quick.Add(200) {
				flood.Write(strings.Repeat(commands("GET k"), 200))
				for range 200 {
					flood.Receive()
				}
			}
		})
	}
	defer running.Wait()
	defer stopped.Store(true)
	redistest.Eventually(t, "both loads", func() bool { return others.Load() > 10 && quick.Load() > 100 })
	before := others.Load()
	for range 10 {
		c.Do("EVAL", spin, "0", "6000")
	}
	if runs := others.Load() - before; runs > 200 {
		t.Errorf("a neighbour had %d runs beside its 10", runs)
	}
}

func TestScriptsThatAreAllDifferentTakeTurns(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	quiet := w.login("prod.billing")
	var running sync.WaitGroup
	var runs, serial atomic.Int64
	for _, c := range w.logins("prod.shop", 10) {
		running.Go(func() {
			for ; runs.Load() < 50; runs.Add(1) {
				c.Do("EVAL", fmt.Sprint(spin, " + ", serial.Add(1)), "0", "20000")
			}
		})
	}
	defer running.Wait()
	reads := 0
	for ; runs.Load() < 50; reads++ {
		quiet.Want("GET t:quiet:k", "nil")
	}
	if reads < 80 {
		t.Errorf("%d reads beside 50 slow commands", reads)
	}
}

func TestALargeRequestIsNotChargedWhatRunsWhileItArrives(t *testing.T) {
	t.Parallel()
	const long = "300000"
	halfway, rest := make(chan struct{}), make(chan struct{})
	network := redistest.Relay(t, redistest.Start(t, redistest.Default(t)).Addr, func(sent []byte) bool {
		if bytes.Contains(sent[redistest.Overlap:], []byte("halfway")) {
			close(halfway)
			<-rest
		}
		return true
	})
	g := gatewaytest.Start(t, network)
	victim, heavy := g.Login(t, "prod.shop"), g.Login(t, "prod.auth")
	taken := func(c *redistest.Client) int { return number(c, "sublet_backend_microseconds") }
	heavy.Do("EVAL", spin, "0", long)
	victim.Do("EVAL", spin, "0", "1000")
	victim.Want("WATCH k", "+OK")
	victim.Send("EVAL", spin, "0", "1000", string(make([]byte, 200_000)), "halfway")
	<-halfway
	heavy.Do("EVAL", spin, "0", long)
	close(rest)
	victim.Expect(":1")
	victim.Want("PING", "+PONG")
	if got, others := taken(victim), taken(heavy); got > others/4 {
		t.Errorf("it is charged %d µs, beside %d", got, others)
	}
}

func TestListingAndFlushingAreChargedToWhoAsks(t *testing.T) {
	t.Parallel()
	for name, scene := range map[string]struct {
		noIndex       bool
		command, work string
	}{
		"a pass": {true, "DBSIZE", "scan"}, "the index": {false, "DBSIZE", "pttl"}, "a flush": {false, "FLUSHDB", "unlink"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) { s.NoIndex = scene.noIndex })
			fill(w.direct, "prod:billing:t:big:", 20_000)
			c := w.login("prod.billing.big")
			c.Do(scene.command)
			var calls, took int
			_, _ = fmt.Sscanf(field(w.direct, "cmdstat_"+scene.work), "calls=%d,usec=%d", &calls, &took)
			if got := number(c, "sublet_backend_microseconds"); calls == 0 || got < min(took/2, 1000) {
				t.Errorf("it is charged %d µs, and its %d calls of %s took %d", got, calls, scene.work, took)
			}
		})
	}
}

func TestOneLongCommandDoesNotHoldUpShortOnesAfterwards(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--busy-reply-threshold", "60000"))
	erratic, victim := w.login("prod.shop"), w.login("prod.auth")
	var reads atomic.Int64
	defer keepBusy(&reads, w.logins("prod.billing.quick", 4), "GET", "k")()
	for range 10 {
		erratic.Do("EVAL", spin, "0", "700")
		victim.Do("EVAL", spin, "0", "700")
	}
	began := time.Now()
	erratic.Do("EVAL", spin, "0", "1000000")
	long := time.Since(began)
	victim.Do("EVAL", spin, "0", "700")
	if waited := time.Since(began) - long; waited > long/2 {
		t.Errorf("a short command waited %v after one of %v", waited, long)
	}
}

func TestAScriptWhoseNamesHaveAgedKeepsItsTurn(t *testing.T) {
	t.Parallel()
	const lists, connections = "redis.call('dbsize') " + spin, 3
	g, stuck := behindATrap(t)
	c := g.Login(t, "prod.shop")
	c.Do("EVAL", lists, "0", "400000")
	g.Login(t, "prod.auth").Do("EVAL", spin, "0", "2000000")
	for range connections { // Each holds its turn for longer than names may wait.
		neighbour := g.Login(t, "prod.auth")
		neighbour.Want("WATCH k", "+OK")
		neighbour.Send("EVAL", spin, "0", "2000000", "get-stuck")
	}
	redistest.Eventually(t, "the first turn", func() bool { return stuck.Load() > 0 })
	c.Do("EVAL", lists, "0", "1")
	if stuck.Load() == connections {
		t.Error("it has waited for all the neighbour's commands")
	}
}

func TestAFloodOfQuickCommandsOverManyKeysIsOnlySampled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.shop")
	timings := func() (calls int) {
		_, _ = fmt.Sscanf(field(w.direct, "cmdstat_time"), "calls=%d", &calls)
		return calls / 2
	}
	const depth = 2000
	serial := 0
	redistest.Eventually(t, "a pipeline of which few are timed", func() bool {
		var request strings.Builder
		for range depth {
			serial++
			fmt.Fprintf(&request, "HGETALL h%d\r\n", serial)
		}
		before := timings()
		c.Write(request.String())
		for range depth {
			c.Expect("[]")
		}
		return timings()-before < depth/4
	})
}
