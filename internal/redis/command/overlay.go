package command

import "strings"

// unclassed is the reason of a command that the overlay has missed.
const unclassed = "the gateway cannot confine it to a namespace"

// classify adds what servers do not report. A command whose key specs are
// complete is Data; every other must be named here.
func (t *Table) classify() {
	for _, spec := range t.all {
		switch {
		case spec.subs != nil:
			spec.Class = Container
		case spec.Runs != nil:
			spec.Class = Data
		case strings.HasSuffix(spec.Name, "|help"):
			spec.Class = Plain
		case spec.Is(Admin):
			spec.Reason = "it administers the server, which is shared"
		default:
			spec.Reason = unclassed
		}
	}
	t.classifyNames()
	t.classifyReplies()
	t.classifyAnswered()
	t.classifyRefused()
	t.classifyGrowth()
	t.classifyEffects()
	t.classifyLeases()
	t.classifyHarmless()
}

// classifyHarmless is an allow-list: a new command is closed to read-only users until a server
// calls it read-only, or it is named here. The gateway keeps scripts, PFCOUNT and CACHE.GET from writing.
func (t *Table) classifyHarmless() {
	for _, spec := range t.all {
		if (spec.Is(ReadOnly) && !spec.Is(Write)) || strings.HasSuffix(spec.Name, "|help") {
			spec.Flags |= Harmless
		}
	}
	t.each(subscriptions+` pubsub|* eval evalsha fcall script|exists script|show function|list function|stats cache.get
		auth hello quit reset select ping echo time multi exec discard watch unwatch asking readonly readwrite
		client|id client|getname client|setname client|setinfo client|info client|list client|reply client|no-evict
		client|no-touch client|capa client|tracking client|caching client|getredir client|trackinginfo
		command command|* acl|cat acl|genpass acl|whoami acl|list acl|users acl|getuser acl|log config|get info role lastsave module|list
		monitor slowlog|get slowlog|len commandlog|get commandlog|len memory|doctor memory|stats memory|malloc-stats
		latency|latest latency|history latency|histogram latency|doctor latency|graph
		cluster|info cluster|keyslot cluster|myid cluster|nodes cluster|shards cluster|slots`, func(s *Spec) { s.Flags |= Harmless })
}

func (t *Table) classifyLeases() {
	t.class(Lease, "cache.get cache.fill cache.renew cache.release cache.deltag")
	t.each("cache.get", func(s *Spec) { s.Flags |= Alone | Returns })
	t.each("cache.fill cache.renew cache.release cache.deltag", func(s *Spec) { s.Flags &^= Returns })
	t.each("cache.deltag", func(s *Spec) { s.Flags |= NamesTags })
}

func (t *Table) classifyEffects() {
	flag := func(flags Flags, names string) { t.each(names, func(s *Spec) { s.Flags |= flags }) }
	flag(Splits, "mget mset del unlink exists touch")
	flag(Fills, "set setex psetex setnx mset msetnx msetex")
	flag(Deletes, "del unlink getdel delex delifeq rename renamenx move eval evalsha fcall")
	flag(Expires, "expire pexpire expireat pexpireat getex")
	flag(Extends, "append setrange")
	flag(Costly, `exec keys scan dbsize flushdb flushall lcs lpos lrem linsert lindex lset ltrim lmovem blmovem
		bitop bitcount bitpos pfcount pfmerge copy restore dump xtrim vsim vadd
		hgetall hkeys hvals hrandfield hscan smembers srandmember spop sscan zrandmember zscan zpopmin zpopmax zmpop lmpop
		xread xreadgroup xpending xautoclaim xinfo|stream memory|usage`)
	for _, spec := range t.all {
		for part := range strings.FieldsSeq("eval fcall sort union inter diff range geosearch georadius") {
			if strings.Contains(spec.Name, part) {
				spec.Flags |= Costly
			}
		}
	}
}

func (t *Table) classifyGrowth() {
	for _, spec := range t.all {
		if spec.Is(DenyOOM) {
			spec.Flags |= Grows
		}
		if spec.Is(DenyOOM) && strings.HasSuffix(spec.Name, "store") {
			spec.Flags |= Opaque
		}
		if spec.Class == Data && spec.Group != "keyspace" && !spec.Is(DenyOOM) {
			spec.Flags |= Returns
		}
	}
	t.each("dump lmovem blmovem sort sort_ro georadius georadiusbymember eval eval_ro evalsha evalsha_ro fcall fcall_ro", func(s *Spec) { s.Flags |= Returns })
	t.each("lmove blmove lmovem blmovem rpoplpush brpoplpush smove rename renamenx move", func(s *Spec) { s.Flags |= Grows | Moves })
	t.each("eval evalsha fcall restore bitop sort georadius georadiusbymember pfadd pfmerge", func(s *Spec) { s.Flags |= Grows | Opaque })
}

// each applies set to the commands named. "parent|*" names all subcommands.
func (t *Table) each(names string, set func(*Spec)) {
	for name := range strings.FieldsSeq(names) {
		parent, all := strings.CutSuffix(name, "|*")
		spec := t.Named(parent)
		if spec == nil {
			panic("command: the overlay names " + name + ", which is not in the table")
		}
		if !all {
			set(spec)
			continue
		}
		for _, sub := range spec.subs {
			set(sub)
		}
	}
}

func (t *Table) class(class Class, names string) {
	t.each(names, func(s *Spec) { s.Class, s.Reason = class, "" })
}

func (t *Table) classifyNames() {
	syntax := func(class Class, syntax Syntax, names string, runs ...Run) {
		t.class(class, names)
		t.each(names, func(s *Spec) { s.Syntax, s.Runs = syntax, runs })
	}
	syntax(Data, Sort, "sort sort_ro")
	syntax(Data, GeoRadius, "georadius")
	syntax(Data, GeoRadiusByMember, "georadiusbymember")
	syntax(Data, Streams, "xread xreadgroup")
	syntax(Data, Copy, "copy")
	syntax(Data, Move, "move")
	syntax(Scoped, Scan, "scan")
	syntax(Scoped, OnePattern, "keys")
	syntax(Channel, OnePattern, "pubsub|channels pubsub|shardchannels")
	syntax(Channel, Runs, "publish spublish", Run{First: 1, Last: 1, Step: 1})
	syntax(Channel, Runs, "pubsub|numsub pubsub|shardnumsub", Run{First: 2, Last: -1, Step: 1})
	syntax(Channel, Runs, subscriptions, Run{First: 1, Last: -1, Step: 1})
}

const subscriptions = "subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe"

func (t *Table) classifyReplies() {
	reply := func(shape Shape, names string) { t.each(names, func(s *Spec) { s.Reply = shape }) }
	reply(FirstName, "blpop brpop bzpopmin bzpopmax lmpop blmpop zmpop bzmpop")
	reply(StreamNames, "xread xreadgroup")
	reply(ScanPage, "scan")
	reply(NameList, "keys")
	reply(NameList, "pubsub|channels pubsub|shardchannels")
	reply(NamePairs, "pubsub|numsub pubsub|shardnumsub")
	t.each("get getex getdel hget", func(s *Spec) { s.Flags |= Lookup })
	t.each("mget", func(s *Spec) { s.Flags |= LookupEach })
}

func (t *Table) classifyAnswered() {
	t.class(Plain, "ping echo time command command|* acl|cat acl|genpass")
	t.class(Scoped, "dbsize randomkey flushdb flushall pubsub|numpat")
	t.class(Scoped, `eval evalsha eval_ro evalsha_ro fcall fcall_ro
		script|load script|exists script|flush script|kill script|show
		function|load function|list function|delete function|flush function|kill function|stats`)
	t.class(Local, "config|set client|tracking client|caching client|getredir client|trackinginfo")
	t.each("function|load function|flush config|set", func(s *Spec) { s.Flags |= Alone })
	t.class(Local, `auth hello quit reset select multi exec discard unwatch info role wait waitaof
		acl|whoami config|get asking readonly readwrite cluster|*
		client|id client|getname client|setname client|setinfo client|info client|list client|kill
		client|unblock client|reply client|no-evict client|no-touch client|capa`)
	const debugging = "monitor slowlog|get slowlog|len slowlog|reset commandlog|get commandlog|len commandlog|reset"
	t.class(Local, debugging)
	t.each(debugging, func(s *Spec) { s.Flags |= Alone })
	t.class(Local, `module|list lastsave lolwut memory|doctor memory|stats memory|malloc-stats
		latency|latest latency|history latency|reset latency|histogram latency|graph latency|doctor
		acl|users acl|list acl|getuser acl|log`)
	t.class(Plain, "cluster|keyslot cluster|help")
	t.each(subscriptions+` pubsub|numpat auth hello
		client|reply client|unblock client|no-touch client|list client|kill`, func(s *Spec) { s.Flags |= Alone })
}

func (t *Table) classifyRefused() {
	refuse := func(reason, names string) { t.each(names, func(s *Spec) { s.Class, s.Reason = Refused, reason }) }
	refuse("it administers the server, which is shared",
		"client|import-source trimslots pfdebug memory|purge script|debug restore-asking backup backup|*")
	refuse("its fieldsets belong to a connection to the backend, which clients share; use HSET", "himport himport|*")
	refuse("it needs a cluster", "clusterscan")
	refuse("it would swap every namespace's databases", "swapdb")
	refuse("it makes the server connect to another; use DUMP and RESTORE", "migrate")
	refuse("its payload holds every namespace's libraries; use FUNCTION LIST WITHCODE and FUNCTION LOAD",
		"function|dump function|restore")
}
