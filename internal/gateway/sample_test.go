package gateway_test

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/redistest"
)

func newSampledWorld(t *testing.T) (*world, *counter.Sampler) {
	meters := new(counter.Registry)
	tap := meters.StartSampling()
	return newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) { s.Counters = meters }), tap
}

func TestSamplesFollowAMissToItsFill(t *testing.T) {
	w, tap := newSampledWorld(t)
	acme, app := w.login("prod.billing.acme"), w.login("prod.billing")
	acme.Do("GET", "k")
	app.Do("SET", "t:acme:k", "v")
	acme.Do("MGET", "k", "other")
	acme.Do("BLPOP", "queue", "0.001")
	acme.Do("JSON.GET", "k")

	var got []string
	for _, s := range tap.Take() {
		if s.Of.Name.Tenant != "acme" {
			t.Errorf("a sample of %s", s.Of.Name)
		}
		got = append(got, fmt.Sprintf("%d %s %.11s", s.Kind, s.Command, s.Text()))
	}
	line := func(kind counter.Kind, command, text string) string { return fmt.Sprint(kind, " ", command, " ", text) }
	want := []string{
		line(counter.Sent, "get", "k"), line(counter.Missed, "get", ""),
		line(counter.Filled, "", ""), line(counter.Sent, "set", "k"), line(counter.Answered, "set", ""),
		line(counter.Sent, "mget", "k"), line(counter.Answered, "mget", ""),
		line(counter.Sent, "blpop", "queue"),
		line(counter.Lacking, "", "JSON.GET"), line(counter.Refused, "", "ERR unknown"),
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestSamplesSeeTheShieldsAndTheLibrarysFills(t *testing.T) {
	w, tap := newSampledWorld(t)
	w.Reload(func(s *setup) { s.Apps["prod.auth"].Shield = []shield.Rule{{Match: "shielded", MaxWait: time.Second}} })
	c := w.login("prod.auth")
	c.Want("GET shielded", "nil")
	c.Want("SET shielded v", "+OK")
	c.Do("EVALSHA", cacheentry.Scripts().Read.Digest, "3", "entry", cacheentry.EpochKey, cacheentry.ClockKey, "1", "", "0")
	c.Do("EVALSHA", cacheentry.Scripts().Fill.Digest, "3", "entry", cacheentry.EpochKey, cacheentry.ClockKey, "token")
	kinds := map[counter.Kind]int{}
	for _, s := range tap.Take() {
		kinds[s.Kind]++
	}
	if kinds[counter.Missed] != 2 || kinds[counter.Filled] != 2 {
		t.Errorf("got %v", kinds)
	}
}

func TestSamplingAllocatesNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the portable driver starts a goroutine for each write")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	w, tap := newSampledWorld(t)
	conn := w.login("prod.billing").Conn
	request := []byte(commands("DEL t:acme:k", "GET t:acme:k", "SET t:acme:k v"))
	reply, samples := make([]byte, len(":1\r\n$-1\r\n+OK\r\n")), 0
	allocations := testing.AllocsPerRun(2000, func() {
		_, _ = conn.Write(request)
		_, _ = io.ReadFull(conn, reply)
		samples = len(tap.Take())
	})
	if allocations != 0 || samples != 7 {
		t.Errorf("%v allocations for %d samples", allocations, samples)
	}
}
