package gateway_test

import (
	"io"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestInlineAndPiecemealRequests(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		a := w.login("prod.auth")
		a.Write("\r\n*0\r\nset 'a b' \"x\\ny\"\n")
		a.Expect("+OK")
		for _, b := range []byte("*2\r\n$3\r\nGET\r\n$3\r\na b\r\nPING\r\n") {
			a.Write(string(b))
		}
		a.Expect(`"x\ny"`)
		a.Expect("+PONG")
	})
}

func TestAMalformedFrameClosesOnlyItsClient(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		bystander := w.login("prod.auth")
		for frame, want := range map[string]string{
			"*x\r\n":                          "invalid multibulk length",
			"*1\r\n:1\r\n":                    "expected '$', got ':'",
			"*1\r\n$-5\r\n":                   "invalid bulk length",
			"*1\r\n$536870913\r\n":            "invalid bulk length",
			"GET \"k\r\n":                     "unbalanced quotes in request",
			strings.Repeat("a", 100<<10):      "too big inline request",
			"*" + strings.Repeat("1", 70<<10): "too big mbulk count string",
		} {
			a := w.login("prod.auth")
			a.Write(commands("PING") + frame)
			a.Expect("+PONG")
			a.Expect("-ERR Protocol error: " + want)
			wantClosed(t, a)
		}
		for frame, want := range map[string]string{"*11\r\n": "multibulk", "*2\r\n$4\r\nAUTH\r\n$20000\r\n": "bulk"} {
			stranger := redistest.Dial(t, w.Addr)
			stranger.Write(frame)
			stranger.Expect("-ERR Protocol error: unauthenticated " + want + " length")
			wantClosed(t, stranger)
		}
		bystander.Want("PING", "+PONG")
	})
}

func TestAWebPageCannotWrite(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		for _, head := range []string{"POST / HTTP/1.1\r\n", "PUT / HTTP/1.1\r\nhost: localhost\r\n"} {
			a := w.login("prod.auth")
			a.Write(head + "\r\nSET k v\r\n")
			wantClosed(t, a)
		}
		w.login("prod.auth").Want("GET k", "nil")
	})
}

func TestCommandsSentBeforeHangingUpStillRun(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a := w.login("prod.auth")
		a.Write(strings.Repeat(commands("INCR n"), 1000) + commands("KEYS *") + "*2\r\n$3\r\nDEL\r\n$1\r\nn")
		_ = a.Conn.(*net.TCPConn).CloseWrite()
		for i := range 1000 {
			a.Expect(":" + strconv.Itoa(i+1))
		}
		a.Expect(`["n"]`)
		wantClosed(t, a)

		b := w.login("prod.auth")
		pipeline(t, b, "INCR n", ":1001", "QUIT", "+OK")
		wantClosed(t, b)
	})
}

func TestLargeValuesKeepTheirOrder(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, value := w.login3("prod.auth"), strings.Repeat("0123456789\r\n", 1<<19)
		a.Send("SET", "k", "small")
		a.Send("RPUSH", "l", value)
		a.Send("SET", "k", value)
		a.Write(commands("GET k", "CLIENT GETNAME", "BLPOP l 0", "STRLEN k"))
		a.Expect("+OK")
		a.Expect(":1")
		a.Expect("+OK")
		got := a.Receive().Text
		a.Expect("nil")
		if popped := a.Receive().Texts(); got != value || popped[0] != "l" || popped[1] != value {
			t.Fatal("a large value changed on its way")
		}
		a.Expect(":" + strconv.Itoa(len(value)))
	})
}

func TestAWholePipelineMayBeWrittenBeforeReading(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const n = 30_000 // 15 MB each way, which is more than the sockets hold
		a, word := w.login("prod.auth"), strings.Repeat("w", 1000)
		a.Write(strings.Repeat(commands("INCR n", "ECHO "+word), n/2))
		for i := range n / 2 {
			if count, echo := a.Receive(), a.Receive(); count.Int() != i+1 || echo.Text != word {
				t.Fatalf("pair %d got %s and %s", i, count, echo)
			}
		}
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnAnnouncedLengthAllocatesNothing(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	before := liveHeap()
	for range 20 {
		a := w.login("prod.auth")
		a.Write(commands("PING") + "*8000000\r\n$3\r\nSET\r\n$500000000\r\nabc")
		a.Expect("+PONG")
	}
	if grown := liveHeap() - before; grown > 8<<20 {
		t.Fatalf("the heap grew by %d MiB", grown>>20)
	}
}

// flood writes chunk until the gateway hangs up.
func flood(t *testing.T, c *redistest.Client, chunk string, limit int) {
	t.Helper()
	for sent := 0; sent < limit; sent += len(chunk) {
		if _, err := c.Conn.Write([]byte(chunk)); err != nil {
			return
		}
	}
	t.Fatalf("the gateway took %d MiB", limit>>20)
}

func TestTheLargestClientGoesWhenBuffersAreFull(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		modest, value := w.login("prod.shop"), strings.Repeat("v", 1<<20)
		modest.Write("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048576\r\n" + value)
		for _, start := range []string{"*2\r\n$4\r\nECHO\r\n$500000000\r\n", commands("BLPOP q 0"), commands("CLIENT REPLY OFF", "MULTI")} {
			hog := w.login("prod.auth")
			hog.Write(start)
			flood(t, hog, commands("SET k "+value), 200<<20)
		}
		modest.Write("\r\n")
		modest.Expect("+OK")
		flood(t, redistest.Dial(t, w.Addr), strings.Repeat("PING\r\n", 10000), 200<<20)
		if log := w.Log(); strings.Count(log, "over `buffers`") != 3 || !strings.Contains(log, "limit for one client") {
			t.Fatal("the log does not say why")
		}
	}, func(s *setup) { s.BufferLimit = 16 << 20 })
}

func TestASubscriberThatNeverReadsIsDropped(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Do("CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0")
		w.login("prod.auth").Want("SUBSCRIBE c", `["subscribe" "c" :1]`)
		publisher, message := w.login("prod.auth"), strings.Repeat("m", 1<<20)
		for n := 0; publisher.Do("PUBLISH", "c", message).Int() == 1; n++ {
			if n == 500 {
				t.Fatal("it is still subscribed")
			}
		}
	})
}

func TestGetAndSetAllocateNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the portable driver starts a goroutine for each write")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // As AllocsPerRun will; the loop must know when it starts.
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	for login, key := range map[string]string{"prod.billing.acme": "k", "prod.billing": "t:acme:k"} {
		conn := w.login(login).Conn
		request, reply := []byte(commands("SET "+key+" value", "GET "+key)), make([]byte, len("+OK\r\n$5\r\nvalue\r\n"))
		// The result is rounded down, which hides the few that ticks and probes make.
		allocations := testing.AllocsPerRun(3000, func() {
			_, _ = conn.Write(request)
			_, _ = io.ReadFull(conn, reply)
		})
		if allocations != 0 || string(reply) != "+OK\r\n$5\r\nvalue\r\n" {
			t.Errorf("%s: %v allocations, and the reply %q", login, allocations, reply)
		}
	}
}

func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestShortCommandsCannotDemandUnboundedWork(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--proto-max-bulk-len", "1mb"))
	a, neighbour := w.login("prod.auth"), w.login("prod.shop")
	a.Want("CLIENT LIST"+strings.Repeat(" TYPE normal", 100), "-ERR syntax error")
	a.Write(commands("MULTI") + strings.Repeat(commands("CLIENT INFO"), 10_001))
	for range 10_001 {
		a.Expect("+...")
	}
	a.Expect("-ERR a transaction may hold at most...")
	a.Want("EXEC", "-EXECABORT...")

	// The backend hangs up on a request that is too large for it, but not on the shared link.
	neighbour.Want("PING", "+PONG")
	for _, start := range []string{"KEYS ", "SCAN 0 MATCH ", "GET "} {
		a.Want(start+strings.Repeat("k", 2<<20), "-ERR...")
	}
	if list := w.direct.Do("CLIENT", "LIST").Text; !strings.Contains(list, "cmd=ping") {
		t.Errorf("the neighbour's link is gone:\n%s", list)
	}
}
