package gateway_test

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/entry"
	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/redistest"
	"github.com/sublet/sublet/internal/shield"
)

func newSampledWorld(t *testing.T) (*world, *meter.Tap) {
	meters := new(meter.Registry)
	tap := meters.OpenTap()
	return newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) { s.Meters = meters }), tap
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
	line := func(kind meter.Kind, command, text string) string { return fmt.Sprint(kind, " ", command, " ", text) }
	want := []string{
		line(meter.Sent, "get", "k"), line(meter.Missed, "get", ""),
		line(meter.Filled, "", ""), line(meter.Sent, "set", "k"), line(meter.Answered, "set", ""),
		line(meter.Sent, "mget", "k"), line(meter.Answered, "mget", ""),
		line(meter.Sent, "blpop", "queue"),
		line(meter.Lacking, "", "JSON.GET"), line(meter.Refused, "", "ERR unknown"),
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
	c.Do("EVALSHA", entry.Scripts().Read.Digest, "3", "entry", entry.EpochKey, entry.ClockKey, "1", "", "0")
	c.Do("EVALSHA", entry.Scripts().Fill.Digest, "3", "entry", entry.EpochKey, entry.ClockKey, "token")
	kinds := map[meter.Kind]int{}
	for _, s := range tap.Take() {
		kinds[s.Kind]++
	}
	if kinds[meter.Missed] != 2 || kinds[meter.Filled] != 2 {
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
