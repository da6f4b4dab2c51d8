package differential

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
)

// scriptTemplates cover the commands that keep and run Lua.
func scriptTemplates() []template {
	const (
		operands = " (0 | {# $string}) [{$value}]"
		loaded   = "FUNCTION LOAD REPLACE $library ; "
	)
	return slices.Concat(
		compile(0,
			"EVAL $script"+operands,
			"EVAL_RO $script"+operands,
			"EVAL $badscript 0",
			"SCRIPT LOAD ($script | $script | $badscript)",
			"(ECHO $script | EVAL $script 0) ; EVALSHA $sha"+operands,
			"SCRIPT LOAD $script ; EVALSHA $sha"+operands,
			"SCRIPT LOAD $script ; EVALSHA_RO $sha"+operands,
			"SCRIPT LOAD $script ; SCRIPT SHOW $sha",
			"(ECHO | SCRIPT LOAD) $script ; SCRIPT EXISTS {$sha | $value}",
			"SCRIPT FLUSH [SYNC | ASYNC]",
			"SCRIPT KILL",
			"FCALL $function"+operands,
			"FUNCTION LOAD [REPLACE] ($library | $library | $badlibrary)",
			"FUNCTION LIST [LIBRARYNAME $match] [WITHCODE]",
			"FUNCTION STATS",
			"FUNCTION FLUSH [SYNC | ASYNC]",
			"FUNCTION KILL",
		),
		compile(noMulti,
			loaded+"FCALL $function"+operands,
			loaded+"FCALL_RO (show | $function)"+operands,
			loaded+"FUNCTION DELETE (a | $member)",
		),
	)
}

func scripts() []string {
	return []string{
		"return {KEYS, ARGV}",
		"return {#KEYS, #ARGV, redis.sha1hex(ARGV[1] or '')}",
		"return KEYS[1] and redis.call('GET', KEYS[1])",
		"for _, key in ipairs(KEYS) do\n  redis.call('append', key, ARGV[1] or key)\nend\nreturn #KEYS",
		"#!lua flags=no-writes\nreturn #KEYS > 0 and redis.call('MGET', unpack(KEYS))",
		"local key = KEYS[1]\nif redis.call('GET', key) == ARGV[1] then return redis.call('del', KEYS[1]) end\nreturn redis.pcall('incr', key)",
		"return {#ARGV, redis.call('exists', KEYS[1], KEYS[2]), redis.call('rename', KEYS[2], KEYS[1])}",
		"-- The second line fails without an argument.\nreturn ARGV[1] .. '!'",
	}
}

// listingScripts list keys after they have written. Their order is each server's own.
func listingScripts() []string {
	const write = "redis.call('SET', KEYS[1], 1) redis.call('SET', KEYS[1] .. ':made', 1)\n"
	return []string{
		write + "local keys = redis.call('KEYS', ARGV[1]) table.sort(keys) return keys",
		write + "local size = redis.call('DBSIZE') redis.call('DEL', KEYS[1]) return {size, redis.call('dbsize')}",
		write + "return string.match(redis.call('INFO', 'keyspace'), 'db0:keys=%d+')",
		write + "return redis.call('EXISTS', redis.call('RANDOMKEY'))",
		"redis.call('SELECT', 5) redis.call('FLUSHDB')\n" + write + "return {redis.call('DBSIZE'), redis.call('FLUSHDB'), redis.call('RANDOMKEY')}",
		write + `local cursor, deleted = 0, 0
			repeat
			  local page = redis.call('SCAN', cursor, 'MATCH', '*:made', 'COUNT', 100)
			  cursor = page[1]
			  if #page[2] > 0 then deleted = deleted + redis.call('DEL', unpack(page[2])) end
			until cursor == '0'
			return deleted`,
	}
}

func badScripts() []string {
	return []string{"return (", "\nend", "#!lua flags=none\nreturn 1", "return redis.error_reply('MINE own')", "return nothing"}
}

// libraries share names, and names of functions, so that some clash.
func libraries() []string {
	const show = "redis.register_function{function_name='show', callback=function(k, a) return {k, a} end, flags={'no-writes'}}\n"
	const put = "redis.register_function('put', function(k, a) return redis.call('SET', k[1], a[1]) end)"
	return []string{"#!lua name=a\n" + show, "#!lua name=a\n" + show + put, "#!lua name=b\n" + put}
}

func badLibraries() []string {
	return []string{"return 1", "#!lua\nreturn 1", "#!lua name=a-b\n", "#!lua name=c\nlocal unused", "#!lua name=c\nreturn ("}
}

func digest(script string) string {
	sum := sha1.Sum([]byte(script))
	return hex.EncodeToString(sum[:])
}
