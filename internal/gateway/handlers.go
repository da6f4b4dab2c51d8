package gateway

import (
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// An answer appends a command's reply at once, so it also works in a transaction.
type answer func(s *session, out []byte, args [][]byte) []byte

// A handler is how the gateway runs one command. With no function, the command is forwarded as it is.
type handler struct {
	// answer is for a command that the gateway answers by itself.
	answer answer
	// translate is for one that is forwarded as one other command.
	translate func(*call) translation
	// queued may have something to take its place in a transaction.
	queued func(*call) translation
	// run takes the place of sending. It picks its connection itself, unless there is a plan.
	run func(*call) outcome
	// plan is a command's own part of the stage of that name. The later stages are those of a forwarded command.
	plan func(*call) outcome

	beforeLogin     bool
	inMulti         bool // runs at once in a transaction
	queuedAsIs      bool // is forwarded in a transaction, though it has run
	whileSubscribed bool // allowed to a RESP2 subscriber
	readsScripts    bool // needs the namespace's scripts
	evaluates       bool // runs a client's script
	checksNames     bool // applies the login's rules itself
	cached          bool // the read cache may answer it
	exec            bool
}

// local reports whether the command needs no backend.
func (h *handler) local() bool { return h.beforeLogin || h.answer != nil }

// handlers has one for each command, by its ID, and last one for unknown commands.
type handlers []handler

func (all handlers) of(spec *command.Spec) *handler {
	if spec == nil {
		return &all[len(all)-1]
	}
	return &all[spec.ID]
}

// handlerTable has the commands that are not simply forwarded, by their names in the command table.
func handlerTable() map[string]handler {
	return map[string]handler{
		"auth":               {run: cmdAuth, beforeLogin: true},
		"hello":              {run: cmdHello, beforeLogin: true},
		"quit":               {run: cmdQuit, beforeLogin: true, inMulti: true, whileSubscribed: true},
		"reset":              {run: cmdReset, beforeLogin: true, inMulti: true, whileSubscribed: true},
		"ping":               {run: cmdPing, plan: planPing, whileSubscribed: true},
		"select":             {answer: cmdSelect},
		"acl|whoami":         {answer: cmdWhoAmI},
		"info":               {run: cmdInfo, answer: answerInfo, queued: queuedInfo},
		"config|get":         {answer: cmdConfigGet},
		"config|set":         {run: cmdConfigSet},
		"role":               {answer: cmdRole},
		"asking":             {answer: cmdNoCluster},
		"readonly readwrite": {answer: cmdReadMode},
		"wait waitaof":       {run: cmdWait, queuedAsIs: true},

		"monitor":       {run: cmdMonitor},
		"slowlog|get":   {run: cmdSlowLogGet},
		"slowlog|len":   {run: cmdSlowLogLen},
		"slowlog|reset": {run: cmdSlowLogReset},

		"commandlog|get commandlog|len commandlog|reset": {run: cmdCommandLog},

		"module|list latency|latest latency|history": {answer: cmdNone},

		"latency|reset":       {answer: cmdZero},
		"latency|histogram":   {answer: cmdLatencyHistogram},
		"latency|graph":       {answer: cmdLatencyGraph},
		"latency|doctor":      {answer: says("No latency events are kept here. The operator sees this namespace's latency in `sublet top`.")},
		"memory|doctor":       {answer: says("No memory advice is kept here. The operator sees it in `sublet usage`.")},
		"memory|malloc-stats": {answer: says("Stats not supported for the current allocator")},
		"memory|stats":        {answer: cmdMemoryStats},
		"lastsave":            {answer: cmdLastSave},
		"lolwut":              {answer: cmdLolwut},
		"acl|users":           {answer: cmdACLUsers},
		"acl|list":            {answer: cmdACLList},
		"acl|getuser":         {answer: cmdACLGetUser},
		"acl|log":             {answer: cmdACLLog},

		"get mget": {cached: true},

		"cluster|help cluster|keyslot": {plan: planClusterCommand},

		"client|id":       {answer: cmdClientID},
		"client|getname":  {answer: cmdClientGetName},
		"client|setname":  {answer: cmdClientSetName},
		"client|setinfo":  {answer: cmdClientSetInfo},
		"client|capa":     {answer: cmdOK},
		"client|no-evict": {answer: cmdClientNoEvict},
		"client|no-touch": {run: cmdClientNoTouch},
		"client|reply":    {run: cmdClientReply},
		"client|info":     {answer: cmdClientInfo},
		"client|list":     {run: cmdClientList},
		"client|kill":     {run: cmdClientKill},
		"client|unblock":  {run: cmdClientUnblock},

		"client|tracking":     {run: cmdClientTracking, queued: queuedClientTracking},
		"client|caching":      {run: cmdClientCaching, answer: answerCaching, queued: queuedAboutTracking},
		"client|getredir":     {answer: cmdClientGetRedirect, queued: queuedAboutTracking},
		"client|trackinginfo": {answer: cmdClientTrackingInfo, queued: queuedAboutTracking},

		"multi":   {run: cmdMulti, inMulti: true},
		"exec":    {run: cmdExec, plan: planExec, inMulti: true, exec: true},
		"discard": {run: cmdDiscard, inMulti: true},
		"watch":   {run: cmdWatch, plan: planWatch, inMulti: true},
		"unwatch": {run: cmdUnwatch, answer: cmdOK},

		"subscribe psubscribe ssubscribe":       {run: cmdSubscribe, whileSubscribed: true, checksNames: true},
		"unsubscribe punsubscribe sunsubscribe": {run: cmdUnsubscribe, whileSubscribed: true, checksNames: true},
		"pubsub|numpat":                         {run: cmdNumPat},

		"scan":             {run: cmdScan, queued: queuedListing},
		"keys":             {run: cmdKeys, queued: queuedListing},
		"dbsize":           {run: cmdDBSize, queued: queuedListing},
		"randomkey":        {run: cmdRandomKey, queued: queuedListing},
		"flushdb flushall": {run: cmdFlush, queued: queuedListing},

		"eval evalsha eval_ro evalsha_ro": {translate: cmdEval, readsScripts: true, evaluates: true},
		"script|load":                     {translate: cmdScriptLoad, readsScripts: true},
		"script|exists":                   {translate: cmdScriptExists, readsScripts: true},
		"script|show":                     {translate: cmdScriptShow, readsScripts: true},
		"script|flush":                    {translate: cmdScriptFlush},
		"script|kill function|kill":       {answer: cmdScriptKill},

		"fcall fcall_ro":  {translate: cmdFCall},
		"function|load":   {run: cmdFunctionLoad},
		"function|flush":  {run: cmdFunctionFlush},
		"function|delete": {translate: cmdFunctionDelete},
		"function|list":   {translate: cmdFunctionList},
		"function|stats":  {translate: cmdFunctionStats},

		"cache.get":     {translate: cmdCacheGet},
		"cache.fill":    {translate: cmdCacheFill},
		"cache.renew":   {translate: cmdCacheRenew},
		"cache.release": {translate: cmdCacheRelease},
		"cache.deltag":  {translate: cmdCacheDelTag},
	}
}

func newHandlers() handlers {
	table := command.Builtin()
	all := make(handlers, len(table.All())+1)
	for names, h := range handlerTable() {
		for name := range strings.FieldsSeq(names) {
			all[table.Named(name).ID] = h
		}
	}
	for _, spec := range table.All() {
		h := all.of(spec)
		switch {
		case spec.Class == command.Local && spec.Parent == table.Named("cluster"):
			*h = handler{answer: cmdNoCluster}
		case spec.Class != command.Local && spec.Class != command.Scoped:
		case h.answer != nil || h.translate != nil:
		case h.run == nil || (!h.inMulti && h.queued == nil && !h.queuedAsIs && !spec.Is(command.Alone)):
			panic("gateway: " + spec.Name + " has no handler, and would be forwarded")
		}
	}
	return all
}
