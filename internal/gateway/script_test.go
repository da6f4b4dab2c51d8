package gateway_test

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// eval runs body with the words of rest, which start with numkeys.
func eval(c *redistest.Client, body, rest, want string) {
	c.Send(append([]string{"EVAL", body}, strings.Fields(rest)...)...)
	c.Expect(want)
}

func digestOf(body string) string {
	digest := lua.Sum([]byte(body))
	return string(digest[:])
}

func load(c *redistest.Client, body string) string {
	c.Send("SCRIPT", "LOAD", body)
	c.Expect(strconv.Quote(digestOf(body)))
	return digestOf(body)
}

// wantClientKeys is wantStored without the gateway's own records.
func (w *world) wantClientKeys(want ...string) {
	w.t.Helper()
	got := slices.DeleteFunc(sorted(w.direct.Do("KEYS", "*")), func(key string) bool { return strings.HasPrefix(key, "sublet:") })
	if !slices.Equal(got, want) {
		w.t.Fatalf("the backend holds %q, want %q", got, want)
	}
}

func TestScriptsSeeBareNames(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, subscriber := w.login("prod.billing.acme"), w.login("prod.billing.acme")
		subscriber.Want("SUBSCRIBE c", `["subscribe" "c" :1]`)
		eval(a, `redis.call('set', ARGV[1] .. ':1', KEYS[1]) return {KEYS[1], #KEYS, #ARGV}`, "1 k job", `["k" :1 :1]`)
		a.Want("GET job:1", `"k"`)
		eval(a, `redis.call('set', 9007199254740992, 1) return redis.call('keys', '9*')`, "0", `["9007199254740992"]`)
		eval(a, `redis.call('select', 2) redis.call('rpush', 'q', 'x', 'y') redis.call('publish', 'c', 'm') return redis.call('lmpop', 1, 'q', 'left')`, "0", `["q" ["x"]]`)
		subscriber.Expect(`["message" "c" "m"]`)
		eval(a, `return redis.call('scan', 0, 'match', 'j*')`, "0", `["0" ["job:1"]]`)
		eval(a, `local t = {} for i = 1, 7995 do t[i] = i end return redis.call('exists', 'a', 'b', 'c', 'd', 'e', 'job:1', unpack(t))`, "0", ":1")
		pipeline(t, a, "DEL 9007199254740992", ":1", "EXISTS q", ":0")
		w.wantClientKeys("prod:billing:t:acme:job:1", "prod:billing@2:t:acme:q")
	})
}

func TestScriptErrorsAreAsInRedis(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, private := w.login("prod.auth"), redistest.Dial(t, redistest.Start(t, w.flavor).Addr)
		for _, body := range []string{
			"\n\nlocal x = redis.call('incrby', 'k', 'x')",
			"\nreturn redis.call(\n'incrby', 'k', 'x') -- last",
			"local call = redis.call\nlocal function f()\nreturn call('get')\nend\nf()",
			"#!lua flags=no-writes\n\nreturn redis.call('set', 'k', 1)",
			"#!lua flags=none\nreturn 1", "#!lua", "#!lua\n\nerror('mine')",
			"\nx x", ";", "(function() end)()", "return 1 end", "\nreturn nothing", "fresh = 1", "return ...",
			"return redis.call()", "return redis.call('none')", "return redis.call('get', {})", "return redis.call('get', KEYS[1])",
			"return redis.call('multi')", "return redis.call('xgroup')", "return redis.call('select', 16)",
			"return redis.pcall('xreadgroup', 'group', 'g', 'c', 'streams', 's', '>')",
			"return {pcall(redis.call, 'xclaim', 's', 'g', 'c', 0, '1-1')}",
			"return redis.error_reply('NOSCRIPT mine')", "return redis.status_reply(redis.sha1hex(''))",
			"redis.setresp(3) redis.call('xadd', 's', '1-1', 'f', 'v') return redis.call('xread', 'streams', 's', 0)",
			"return {redis.acl_check_cmd('get', 'k'), redis.replicate_commands(), redis.REDIS_VERSION}",
		} {
			for _, args := range [][]string{{"EVAL", body, "0"}, {"SCRIPT", "EXISTS", digestOf(body)}, {"EVALSHA", strings.ToUpper(digestOf(body)), "0"}} {
				if got, want := a.Do(args...).String(), private.Do(args...).String(); got != want {
					t.Errorf("%q\n%q\n got %s\nwant %s", body, args[0], got, want)
				}
			}
		}
		for _, line := range []string{"EVAL return x", "EVAL return -1", "EVAL return 1", "EVAL return 2 k", "EVALSHA short x", "SCRIPT FLUSH x", "SCRIPT KILL"} {
			a.Want(line, private.Do(strings.Fields(line)...).String())
		}
	})
}

func TestRulesHoldInsideScripts(t *testing.T) {
	const anyCommand = "return redis.call(unpack(ARGV))"
	eachWorld(t, func(_ *testing.T, w *world) {
		const refused = "-NOPERM..."
		app, auth := w.login("prod.billing"), w.login("prod.auth")
		eval(app, `redis.call('set', 't:a:x', 1) redis.call('set', 'plans:p', 1) return redis.call('mget', KEYS[1], 'plans:p')`, "1 t:a:x", `["1" "1"]`)
		eval(app, `return redis.call('get', 't:b:x')`, "1 t:a:x", "-NOPERM one script may touch only one tenant...")
		eval(app, `redis.call('get', 't:a:x') return redis.call('get', 't:b:x')`, "0", refused)
		eval(app, `return redis.call('rename', 't:a:x', 't:b:x')`, "0", refused)
		eval(app, `return 1`, "2 t:a:x t:b:x", refused)
		for _, line := range []string{"get k", "keys *", "keys t:*", "scan 0", "publish c m", "sort t:a:l get t:*", "pubsub channels", "flushdb", "flushall", "randomkey"} {
			eval(app, anyCommand, "0 "+line, refused)
		}
		eval(app, anyCommand, "0 keys t:a:*", `["t:a:x"]`)

		eval(auth, `return redis.call('set', 'session:1', 1)`, "0", "+OK")
		eval(auth, `return redis.call('set', 'other:1', 1)`, "0", "-NOPERM a key's first segment...")
		eval(auth, anyCommand, "0 KeYs *", refused)
		w.Reload(func(s *setup) {
			s.Apps["prod.auth"].Deny, s.Apps["prod.auth"].Contexts = []string{"SET", "OBJECT"}, nil
			s.Apps["prod.shop"].Deny = []string{"EVAL"}
		})
		eval(auth, `return redis.call('set', 'session:1', 1)`, "0", "-NOPERM this app has no permissions to run the 'set' command...")
		eval(auth, `return {redis.call('get', 'session:1'), redis.acl_check_cmd('object', 'freq', 'k')}`, "0", `["1" nil]`)
		shop := w.login("prod.shop")
		for _, line := range []string{"EVAL return 0", "EVAL_RO return 0", "EVALSHA x 0", "EVALSHA_RO x 0", "SCRIPT LOAD return", "FCALL f 0", "FCALL_RO f 0", "FUNCTION LOAD x"} {
			shop.Want(line, refused)
		}
	}, func(s *setup) {
		s.Apps["prod.auth"].Contexts, s.Apps["prod.auth"].Deny = []string{"session"}, []string{"KEYS"}
	})
}

func TestScriptsInTransactionsAndPipelines(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const queued, body = "+QUEUED", "return(redis.call('incr',KEYS[1]))"
		a, sha := w.login("prod.auth"), digestOf(body)
		pipeline(t, a, "MULTI", "+OK", "EVALSHA "+sha+" 1 n", queued, "SCRIPT LOAD "+body, queued, "SELECT 1", queued,
			"EVALSHA "+sha+" 1 n", queued, "SCRIPT EXISTS "+sha+" x", queued, "EVAL "+body+" 1 n", queued)
		if got := a.Do("EXEC").Elems; got[0].Text[:8] != "NOSCRIPT" || fmt.Sprint(got[1:]) != fmt.Sprintf(`[%q +OK :1 [:1 :0] :2]`, sha) {
			t.Fatalf("got %s", got)
		}
		pipeline(t, a, "WATCH n", "+OK", "INCR n", ":3", "MULTI", "+OK", "SCRIPT LOAD return(9)", queued, "EXEC", "nil", "SCRIPT EXISTS "+digestOf("return(9)"), "[:0]")
		// Whenever the backend loses its scripts, EVAL still runs in its turn.
		for round := range 3 {
			w.direct.Want("SCRIPT FLUSH", "+OK")
			key := "k" + strconv.Itoa(round)
			pipeline(t, a, "EVAL "+body+" 1 "+key, ":1", "INCR "+key, ":2", "EVAL "+body+" 1 "+key, ":3")
			w.direct.Want("SCRIPT FLUSH", "+OK")
			a.Want("EVAL "+body+" 1 "+key, ":4")
			a.Want("EVALSHA "+sha+" 1 "+key, ":5")
			w.direct.Want("SCRIPT FLUSH", "+OK")
			a.Want("EVALSHA "+sha+" 1 "+key, ":6")
		}
	})
}

func TestEachNamespaceHasItsOwnScripts(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, b, second := w.login("prod.auth"), w.login("prod.shop"), gatewaytest.Start(t, w.backend.Addr).Login(t, "prod.auth")
		sha := load(a, "return 1")
		bare := w.direct.Do("SCRIPT", "LOAD", "return redis.call('keys', '*')").Text
		pipeline(t, b, "SCRIPT EXISTS "+sha+" "+bare, "[:0 :0]", "EVALSHA "+sha+" 0", "-NOSCRIPT...", "EVALSHA "+bare+" 0", "-NOSCRIPT...", "SCRIPT FLUSH", "+OK")
		for i := range 600 { // More than a server keeps of those that came by EVAL.
			eval(b, "return "+strconv.Itoa(i), "0", ":...")
		}
		pipeline(t, a, "EVALSHA "+sha+" 0", ":1", "EVALSHA_RO "+sha+" 0", ":1")
		eval(a, "return 2", "0", ":2")
		a.Want("PING", "+PONG")
		pipeline(t, second, "EVALSHA "+sha+" 0", ":1", "EVALSHA "+digestOf("return 2")+" 0", ":2", "SCRIPT FLUSH", "+OK", "EVALSHA "+sha+" 0", "-NOSCRIPT...")
		a.Want("SCRIPT EXISTS "+sha, "[:0]")
		if stored := w.direct.Do("HLEN", "sublet:scripts:1:{prod.shop}:evaluated").Int(); stored < 500 || stored > 515 {
			t.Errorf("the record holds %d scripts", stored)
		}

		sha = load(a, "return 3")
		w.backend.Restart()
		awaitService(t, a)
		pipeline(t, a, "EVALSHA "+sha+" 0", ":3", "EVALSHA "+sha+" 0", ":3", "PING", "+PONG")
		redistest.Eventually(t, "the lost record to be filled again", func() bool {
			a.Want("EVALSHA "+sha+" 0", ":3")
			return second.Do("EVALSHA", sha, "0").Text == "3"
		})
	})
}

func TestStoredScriptsAreBounded(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	a, filler := w.login("prod.auth"), "--"+strings.Repeat("x", 3<<20)+"\n"
	for i := range 8 {
		load(a, filler+"return "+strconv.Itoa(i))
	}
	if size := w.direct.Do("HGET", "sublet:scripts:1:{prod.auth}:loaded", "bytes").Int(); size > 16<<20 || size < 12<<20 {
		t.Errorf("the record holds %d MiB", size>>20)
	}
	eval(a, filler+filler, "0", "-ERR a script or library may be at most 4 MiB")
}

func loadLibrary(c *redistest.Client, code, want string) {
	c.Send("FUNCTION", "LOAD", code)
	c.Expect(want)
}

func TestEachNamespaceHasItsOwnLibraries(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, b := w.login("prod.billing.a"), w.login("prod.billing.A")
		library := func(value string) string {
			return "#!lua name=lib\nredis.register_function('put', function(keys, args) return redis.call('set', keys[1] .. args[1], '" + value + "') end)"
		}
		loadLibrary(a, library("a"), `"lib"`)
		pipeline(t, b, "FUNCTION LIST", "[]", "FCALL put 1 k 1", "-ERR Function not found", "FUNCTION DELETE lib", "-ERR Library not found")
		loadLibrary(b, library("b"), `"lib"`)
		pipeline(t, b, "FCALL put 1 k 1", "+OK", "GET k1", `"b"`, "FUNCTION FLUSH", "+OK", "FUNCTION LIST", "[]")
		pipeline(t, a, "SELECT 1", "+OK", "MULTI", "+OK", "FCALL put 1 k 1", "+QUEUED", "GET k1", "+QUEUED", "EXEC", `[+OK "a"]`)
		w.wantStored("prod:billing:t:A:k1", "prod:billing@1:t:a:k1")

		// A stored library follows the rules of the moment.
		w.Reload(func(s *setup) { s.Apps["prod.billing"].Deny = []string{"SET"} })
		a.Want("FCALL put 1 k 1", "-NOPERM...")
	})
}

func TestFunctionRepliesAreAsInRedis(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const code = "#!lua name=lib\nlocal calls = 0\nredis.register_function{function_name='count', flags={'no-writes'}, description='d',\n" +
			"callback=function(keys, args)\ncalls = calls + 1\nreturn {calls, keys, args, redis.call(args[1], keys[1])} end}"
		for _, proto := range []string{"2", "3"} {
			a, private := w.login("prod.auth"), redistest.Dial(t, redistest.Start(t, w.flavor).Addr)
			a.Do("HELLO", proto)
			private.Do("HELLO", proto)
			requests := [][]string{{"FUNCTION", "LOAD", code}, {"FUNCTION", "LOAD", code}, {"FUNCTION", "LOAD", "replace", code}, {"FUNCTION", "LOAD", "x", code}}
			for _, bad := range []string{
				"return", "#!lua", "#!lua\n", "#!js name=a\n", "#!lua name=a name=b\n", "#!lua x\n", "#!lua name=a-b\n", "#!lua 'name=a'\n", "#!lua name=a\n\nx x",
				"#!lua name=a\nredis.register_function('count', function() end)", "#!lua name=a\nredis.register_function('', function() end)",
			} {
				requests = append(requests, []string{"FUNCTION", "LOAD", bad})
			}
			for line := range strings.SplitSeq("FCALL count 1 k get;FCALL_RO COUNT 1 k get;FCALL count 1 k incr;FCALL count 1 k none;FCALL count 3 k;FCALL count x;FCALL none x;"+
				"FUNCTION LIST;FUNCTION LIST WITHCODE LIBRARYNAME L*;FUNCTION LIST LIBRARYNAME x;FUNCTION LIST x;FUNCTION STATS;FUNCTION KILL;"+
				"FUNCTION FLUSH x;FUNCTION DELETE lib;FUNCTION DELETE lib;FUNCTION FLUSH", ";") {
				requests = append(requests, strings.Fields(line))
			}
			for _, args := range requests {
				if got, want := a.Do(args...).String(), private.Do(args...).String(); got != want {
					t.Errorf("%q\n got %s\nwant %s", args, got, want)
				}
			}
		}
	})
}

func TestAScriptThatOverrunsIsKilledAndItsOwnerHeldBack(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("CONFIG SET busy-reply-threshold 300", "+OK")
		neighbour := w.login("prod.billing.good")
		innocent := load(neighbour, "return 1")
		for tenant, start := range map[string]func(c *redistest.Client){
			"script": func(c *redistest.Client) { c.Send("EVAL", "while true do end", "0") },
			"function": func(c *redistest.Client) {
				loadLibrary(c, "#!lua name=l\nredis.register_function('f', function() while true do end end)", `"l"`)
				c.Send("FCALL", "f", "0")
			},
		} {
			c := w.login("prod.billing." + tenant)
			start(c)
			neighbour.Send("EVALSHA", innocent, "0")
			c.Expect("-ERR Script killed by user...")
			neighbour.Receive()
			eval(c, "return 1", "0", "-BUSY a script of prod.billing."+tenant+" overran...")
			eval(w.login("prod.billing"), "return 1", "1 t:"+tenant+":k", "-BUSY...")
			pipeline(t, c, "GET k", "nil")
			if number(c, "script_overruns") != 1 || !strings.Contains(w.Log(), `"script overran" login=prod.billing.`+tenant) {
				t.Errorf("%s is not named in the counters and the log", tenant)
			}
		}

		// Leaving does not hide the owner.
		leaver := w.login("prod.auth")
		leaver.Want("WATCH k", "+OK")
		leaver.Send("EVAL", "while true do end", "0")
		redistest.Eventually(t, "the script to start", func() bool { return w.direct.Do("PING").IsError() || strings.Contains(w.Log(), "login=prod.auth") })
		w.login("prod.auth").Want("CLIENT KILL TYPE normal", ":1")
		redistest.Eventually(t, "the script to be killed", func() bool { return strings.Contains(w.Log(), `"script overran" login=prod.auth`) })
		awaitService(t, neighbour)
		neighbour.Want("EVALSHA "+innocent+" 0", ":1")
	})
}

func TestAScriptThatCannotBeKilledIsStillNamed(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("CONFIG SET busy-reply-threshold 100", "+OK")
		w.login("prod.auth").Write(string(resp.AppendCommand(nil, "EVAL", "redis.call('set', 'k', 1) while true do end", "0")))
		redistest.Eventually(t, "the owner to be named", func() bool { return strings.Contains(w.Log(), "login=prod.auth killed=false") })
		w.login("prod.auth").Want("SCRIPT KILL", "-UNKILLABLE...")
		w.login("prod.shop").Want("SCRIPT KILL", "-NOTBUSY...")
	})
}

// Redis 8.8 leaves line ends in a raised error, so a script can forge frames.
func TestAForgedFrameStaysWithItsSender(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		neighbour := w.login("prod.shop")
		neighbour.Want("SET k TOPSECRET", "+OK")
		for _, forged := range []string{`$100000\r\n`, `*9\r\n`, `-BUSY x\r\n+OK\r\n+OK`, `>2\r\n`, `?`, `+1\r\n+2\r\n+3`} {
			a, watcher := w.login("prod.auth"), w.login("prod.auth")
			a.Want("MULTI", "+OK") // Queued, the script needs nothing of the frozen backend.
			eval(a, "error({err='x\\r\\n"+forged+"'})", "0", "+QUEUED")
			w.backend.Freeze()
			a.Write(commands("EXEC", "GET k", "QUIT"))
			redistest.Eventually(t, "the commands to be sent", func() bool { return strings.Contains(watcher.Do("CLIENT", "LIST").Text, "cmd=quit") })
			neighbour.Send("GET", "k")
			w.backend.Thaw()
			neighbour.Expect(`"TOPSECRET"`)
			neighbour.Want("GET k", `"TOPSECRET"`)
			if heard, _ := io.ReadAll(a.Conn); strings.Contains(string(heard), "TOPSECRET") {
				t.Fatalf("%s: the sender got %q", forged, heard)
			}
		}
	}, func(s *setup) { s.Loops = 1 })
}

func TestTheWrapperLeavesValidScriptsAlone(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	a := w.login("prod.auth")
	eval(a, "local api = {f = redis.call} local function f() return 1, 2 end local function g() return f() end return {g()}", "0", "[:1 :2]")
	eval(a, "return "+strings.Repeat("=", 1<<20), "0", "-ERR Error compiling...")
	const failing = "return(redis.error_reply('ERR\\032Unexpected\\032state'))"
	pipeline(t, a, "EVAL "+failing+" 0", "-ERR Unexpected state", "EVALSHA "+digestOf(failing)+" 0", "-ERR Unexpected state")
	pipeline(t, a, "EVAL return(7) 0", ":7", "SCRIPT FLUSH", "+OK", "PING", "+PONG", "SCRIPT EXISTS "+digestOf("return(7)"), "[:0]")
}

func TestOnlyAnOverrunsOwnerIsHeldBack(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--busy-reply-threshold", "300"))
	innocent, app := w.login("prod.shop"), w.login("prod.billing")
	eval(app, "return redis.error_reply('ERR Script killed by user')", "1 t:a:k", "-ERR Script killed...")
	w.direct.Send("EVAL", "redis.call('set', 'k', 1) local t = redis.call('time')[1] + 2 while redis.call('time')[1] + 0 < t do end", "0")
	redistest.Eventually(t, "the script to overrun", func() bool { return innocent.Do("EVAL", "return 1", "0").IsError() })
	redistest.Eventually(t, "it to end", func() bool { return !innocent.Do("EVAL", "return 1", "0").IsError() })
	if strings.Contains(w.Log(), "script overran") {
		t.Fatal("somebody was blamed")
	}

	// An app login cannot get round the hold by naming a new tenant each time.
	for _, tenant := range []string{"a", "b", "c"} {
		eval(app, "while true do end", "1 t:"+tenant+":k", "-ERR Script killed...")
	}
	eval(app, "return 1", "1 t:d:k", "-BUSY a script of prod.billing overran...")
	eval(w.login("prod.billing.d"), "return 1", "0", ":1")
}

func TestAScriptWithNoPreludeKeepsToTheRules(t *testing.T) {
	const swap = "local key = KEYS[1]\nreturn redis.call('getset', key, ARGV[#ARGV])"
	eachWorld(t, func(t *testing.T, w *world) {
		app, auth := w.login("prod.billing"), w.login("prod.auth")
		before := number(w.direct, "total_net_input_bytes")
		const runs = 500
		auth.Write(strings.Repeat(string(resp.AppendCommand(nil, "EVAL", swap, "1", "k", "v")), runs))
		auth.Expect("nil")
		for range runs - 1 {
			auth.Expect(`"v"`)
		}
		if each := (number(w.direct, "total_net_input_bytes") - before) / runs; each > 1000 {
			t.Errorf("a run sent %d bytes", each)
		}
		eval(app, swap, "1 t:a:k v", "nil")
		eval(app, swap, "1 k v", "-NOPERM...")
		eval(app, "return redis.call('rename', KEYS[1], KEYS[2])", "2 t:a:k t:b:k", "-NOPERM...")
		w.wantClientKeys("prod:auth:k", "prod:billing:t:a:k")
		w.Reload(func(s *setup) { s.Apps["prod.auth"].Deny = []string{"GETSET"} })
		eval(auth, swap, "1 k v", "-NOPERM this app has no permissions to run the 'getset' command...")
	})
}

// Lua takes a NUL and a minus sign after a digit as part of the number. So in this script it
// finds a comment where other readers find a call, and the call's second line sets KEYS[1].
func TestAScriptCannotHideAChangeOfKeysInACall(t *testing.T) {
	const script = "local a, b = 1\x00--#[[\n\"]] a --\" redis.call('get'\n, KEYS[1], b = 1, ARGV[1], 2 return redis.call('get', KEYS[1])"
	eachWorld(t, func(t *testing.T, w *world) {
		w.login("prod.shop").Want("SET k theirs", "+OK")
		if got := w.login("prod.auth").Do("EVAL", script, "1", "k", "prod:shop:k"); got.Text == "theirs" {
			t.Error("the script has read a neighbour's key")
		}
	})
}
