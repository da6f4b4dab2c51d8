package lua

import "testing"

func TestAScriptThatOnlyPassesItsKeysOnNeedsNoPrelude(t *testing.T) {
	for body, want := range map[string]int{
		"return 1":                          0,
		"return redis.call('get', KEYS[1])": 1,
		"redis.pcall(\"SET\", KEYS[2],\n ARGV[1] .. 'x') return redis.status_reply('OK')": 2,
		"return redis.call('mget', KEYS[3], KEYS[1])":                                     3,
		"local a = KEYS[1]; local b = KEYS[2]\nreturn redis.call('smove', a, b, 'm')":     2,
	} {
		if text, keys, ok := unwrap(body, ""); !ok || keys != want || text != body {
			t.Errorf("%s: got %q, %d keys, %v", body, text, keys, ok)
		}
	}
	if text, _, _ := unwrap(`return redis.call("DEL", KEYS[1])`, ""); text != "return redis.call('unlink', KEYS[1])" {
		t.Errorf("DEL is sent as %s", text)
	}
}

func TestAnyOtherScriptKeepsItsPrelude(t *testing.T) {
	for _, body := range []string{
		"return KEYS[1]", "return #KEYS", "return redis.call('get', 'k')", "return redis.call('get', ARGV[1])",
		"return redis.call('get', KEYS[1] .. 'x')", "return redis.call('get', KEYS[1] and 'k')", "return redis.call('get', KEYS[1]:sub(9))",
		"return redis.call('get', KEYS[0])", "return redis.call('get' .. 'del', KEYS[1])", "return redis.call('ge\\116', KEYS[1])",
		"return redis.call('mget', KEYS[1], 'k')", "return redis.call('mget', KEYS[1], unpack(ARGV))", "return redis.call('rename', KEYS[1], 'k')",
		"return redis.call('mset', KEYS[1], 1, 'k', 2)", "return redis.call('sort', KEYS[1], 'get', '*')", "return redis.call('keys', KEYS[1])",
		"return redis.call('xread', KEYS[1])", "return redis.call('publish', KEYS[1], 1)", "return redis.call('copy', KEYS[1], KEYS[2], 'db', 1)",
		"return redis.call('none', KEYS[1])", "return redis.call('get', _VERSION)", "return server.call('get', KEYS[1])",
		"KEYS[1] = 'k' return redis.call('get', KEYS[1])", "local KEYS = {'k'} return redis.call('get', KEYS[1])",
		"local call = redis.call return call('get', 'k')", "return redis.call('set', KEYS[1], redis.call('get', 'k'))",
		"return _G['red' .. 'is']", "return loadstring(ARGV[1])()", "return novel", "math.randomseed(1)", "return getmetatable('')",
		"local k = KEYS[1]; k = 'k' return redis.call('get', k)", "local k = KEYS[1]\nand 'k' return redis.call('get', k)",
		"local k = KEYS[1]; for _, k in ipairs(ARGV) do redis.call('get', k) end", "local k = KEYS[1]; return k",
		"local self = KEYS[1]; local t = {} function t:f() return redis.call('get', self) end return t.f('k')",
		"do local _VERSION = KEYS[1]; end return redis.call('get', _VERSION)",
		"return [[redis.call('del', KEYS[1])]]", "return t.redis.call('get', KEYS[1])", "function redis.sha1hex() end",
		"return redis.call('get', --[[ KEYS[1]) ]] 'k')", "return redis.call('get', KEYS[1] --[[)]] and 'k')",
		"return redis.call('get'\n, KEYS[1])", "return redis.call('get',\rKEYS[1])", "return redis.call(\n'get', KEYS[1])", "return 1\x00",
	} {
		if _, _, ok := unwrap(body, "novel"); ok {
			t.Errorf("it would run with no prelude: %s", body)
		}
	}
}
