package differential

import (
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

func publishTemplates() []template {
	return slices.Concat(
		compile(0,
			"PUBLISH $channel $value",
			"SPUBLISH $channel $value",
			"PUBSUB CHANNELS $glob",
			"PUBSUB SHARDCHANNELS $glob",
			"PUBSUB NUMSUB [{$channel}]",
			"PUBSUB SHARDNUMSUB [{$channel}]",
		),
		compile(crossTenant, "PUBSUB CHANNELS", "PUBSUB SHARDCHANNELS", "PUBSUB NUMPAT"),
	)
}

func connectionTemplates() []template {
	const untrack = " ; CLIENT GETREDIR ; CLIENT TRACKINGINFO ; CLIENT TRACKING OFF"
	return slices.Concat(
		compile(0,
			"SELECT $db",
			"SELECT ($db | 16 | -1)",
			"PING [$value]",
			"ECHO $value",
			"WATCH {$key}",
			"UNWATCH",
			"ACL WHOAMI",
			"CLIENT ID",
			"CLIENT SETNAME $label",
			"CLIENT GETNAME",
			"CLIENT SETINFO (LIB-NAME | LIB-VER) $label",
			"CLIENT NO-EVICT (ON | OFF)",
			"CLIENT NO-TOUCH (ON | OFF)",
			"CLIENT CAPA (REDIRECT | $member)",
			"CLIENT GETREDIR",
			"CLIENT TRACKINGINFO",
			"CLIENT CACHING (YES | NO)",
		),
		compile(fixed,
			"WAIT 0 $block",
			"WAITAOF 0 0 $block",
			"CLIENT INFO",
			"CLIENT LIST",
			"CLIENT REPLY ON",
			"CLIENT KILL ID $stranger",
			"CLIENT UNBLOCK $stranger [TIMEOUT | ERROR]",
			"HELLO [$protocol [AUTH $login $password] [SETNAME $label]]",
			"HELLO (2 | 3 | 4) ; HGETALL $hash ; HELLO $protocol",
		),
		// Tracking ends before any write, so that no invalidation comes between the replies.
		compile(fixed,
			"CLIENT TRACKING ON (OPTIN | OPTOUT) [NOLOOP] ; CLIENT CACHING YES ; CLIENT CACHING NO"+untrack,
			"CLIENT TRACKING ON [OPTIN] [OPTOUT] [REDIRECT $stranger] [PREFIX $plain] ; CLIENT TRACKING ON [OPTIN]"+untrack,
		),
		// A broadcast also tells of writes that came just before it in the same pipeline.
		// There is no third prefix: if it overlaps the second, Redis 7.0 answers twice.
		compile(solo|fixed, "CLIENT TRACKING ON BCAST PREFIX $channel [PREFIX $channel] [NOLOOP] [OPTIN]"+untrack),
		// In a pipeline, some servers leave a failed AUTH unanswered, and drop a client that RESET has logged out.
		compile(solo, "AUTH $login ($password | $password | $value)"),
		compile(solo|fixed, "RESET ; [GET $string ;] AUTH $login $password ; CLIENT GETNAME ; HELLO $protocol"),
		// In a transaction these would end it early. Here they are the error of having none.
		compile(noMulti, "EXEC", "DISCARD"),
	)
}

func serverTemplates() []template {
	return slices.Concat(
		compile(0,
			"TIME",
			"ROLE",
			"ACL CAT [geo | $member]",
			"ACL GENPASS [$count]",
			"COMMAND COUNT",
			"COMMAND GETKEYS (MSET {$string $value} | SORT $list STORE $list)",
			"COMMAND GETKEYSANDFLAGS LMOVE $list $list"+side+side,
			"ASKING",
			"READONLY",
			"READWRITE",
		),
		compile(fixed,
			"INFO [SERVER | REPLICATION | PERSISTENCE | ALL]",
			"CONFIG GET (databases | maxmemory-policy | no-such-setting)",
			"CONFIG SET notify-keyspace-events $nothing",
			"SLOWLOG RESET",
			"SLOWLOG LEN",
			"SLOWLOG GET [$count | -1 | -2 | $member]",
			"COMMANDLOG RESET (slow | large-reply | other)",
			"COMMANDLOG LEN (slow | large-request)",
			"COMMANDLOG GET (0 | -2) (slow | large-request)",
			"MODULE LIST",
			"LATENCY LATEST",
			"LATENCY HISTORY command",
			"LATENCY GRAPH command",
			"LATENCY RESET",
			"LATENCY HISTOGRAM no-such-command",
			"LATENCY DOCTOR",
			"MEMORY DOCTOR",
			"MEMORY STATS",
			"MEMORY MALLOC-STATS",
			"LASTSAVE",
			"LOLWUT",
			"ACL USERS",
			"ACL LIST",
			"ACL GETUSER no-such-user",
			"ACL LOG (0 | RESET)",
			"COMMAND",
			"COMMAND INFO {get | sort | xinfo-nothing}",
			"COMMAND DOCS (get | copy)",
			"COMMAND LIST FILTERBY PATTERN $match",
		),
	)
}

// tableTemplates cover the families whose members all behave alike: each HELP, and CLUSTER on a server without one.
func tableTemplates() []template {
	var sources []string
	for _, spec := range command.Builtin().All() {
		switch {
		case strings.HasPrefix(spec.Name, "cluster|"):
			sources = append(sources, spec.Title()+" [{$index}]")
		case strings.HasSuffix(spec.Name, "|help"):
			sources = append(sources, spec.Title())
		}
	}
	return compile(0, sources...)
}

// subscriberTemplates run on the connection that listens. RESP2 refuses the ordinary commands among them
// for as long as it has a subscription.
func subscriberTemplates() []template {
	return compile(0,
		"SUBSCRIBE {$channel}",
		"PSUBSCRIBE {$glob}",
		"SSUBSCRIBE {$channel}",
		"UNSUBSCRIBE [{$channel}]",
		"PUNSUBSCRIBE [{$glob}]",
		"SUNSUBSCRIBE [{$channel}]",
		"UNSUBSCRIBE ; PUNSUBSCRIBE ; SUNSUBSCRIBE",
		"PING [$value]",
		"SET $plain $value ; GET $plain",
		"SELECT $db",
	)
}

// wakeTemplates end in a command that waits for ever, and then the write that another client wakes it with.
func wakeTemplates() []template {
	const (
		lists   = "DEL $list $list ; "
		push    = " ; RPUSH $second $value"
		zsets   = "DEL $zset $zset ; "
		add     = " ; ZADD $second $float $member"
		streams = "DEL $stream ; XGROUP CREATE $same g 0 MKSTREAM ; "
		entry   = " ; XADD $same $newid f $value"
	)
	return compile(0,
		lists+"(BLPOP | BRPOP) $same $second 0"+push,
		lists+"BLMPOP 0 2 $same $second"+side+push,
		lists+"(BRPOPLPUSH $second $same | BLMOVE $second $same"+side+side+") 0"+push,
		zsets+"(BZPOPMIN | BZPOPMAX) $same $second 0"+add,
		zsets+"BZMPOP 0 2 $same $second MIN"+add,
		streams+"XREAD BLOCK 0 STREAMS $same 0"+entry,
		streams+"XREADGROUP GROUP g $consumer BLOCK 0 STREAMS $same >"+entry,
	)
}
