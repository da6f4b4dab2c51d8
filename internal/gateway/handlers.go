package gateway

import (
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// An action runs a command. It reports false, having done nothing, if the
// command must wait for the replies that are pending.
type action func(s *session, spec *command.Spec, args [][]byte) bool

// An answer appends a command's reply at once, so it also works in a transaction.
type answer func(s *session, out []byte, args [][]byte) []byte

// A handler is how the gateway runs one command. With no function, the command
// is forwarded.
type handler struct {
	act       action
	answer    answer
	translate translator

	readsScripts    bool // needs the namespace's scripts
	queuedAsIs      bool // is forwarded in a transaction, though it has an action
	open            bool // allowed before login
	steers          bool // runs at once in a transaction
	whileSubscribed bool // allowed to a RESP2 subscriber
}

func newHandlers() []handler {
	table := command.Builtin()
	handlers := make([]handler, len(table.All()))
	each := func(names string, set func(*handler)) {
		for name := range strings.FieldsSeq(names) {
			set(&handlers[table.Named(name).ID])
		}
	}
	for names, act := range actions() {
		each(names, func(h *handler) { h.act = act })
	}
	for names, answer := range answers() {
		each(names, func(h *handler) { h.answer = answer })
	}
	for names, translate := range translators() {
		each(names, func(h *handler) { h.translate = translate })
	}
	each("eval evalsha eval_ro evalsha_ro script|load script|exists script|show", func(h *handler) { h.readsScripts = true })
	each("scan wait waitaof", func(h *handler) { h.queuedAsIs = true })
	each("auth hello quit reset", func(h *handler) { h.open = true })
	each("multi exec discard watch quit reset", func(h *handler) { h.steers = true })
	each(subscribing+" "+unsubscribing+" ping quit reset", func(h *handler) { h.whileSubscribed = true })
	for _, spec := range table.All() {
		h := &handlers[spec.ID]
		switch {
		case spec.Class == command.Local && spec.Parent == table.Named("cluster"):
			h.answer = (*session).noCluster
		case spec.Class != command.Local && spec.Class != command.Scoped:
		case h.answer != nil || h.translate != nil:
		case h.act == nil || (!h.steers && !h.queuedAsIs && !spec.Is(command.Alone)):
			panic("gateway: " + spec.Name + " has no handler, and would be forwarded")
		}
	}
	return handlers
}

func actions() map[string]action {
	return map[string]action{
		"auth":             (*session).auth,
		"hello":            (*session).hello,
		"quit":             (*session).quitCommand,
		"reset":            (*session).reset,
		"multi":            (*session).multi,
		"exec":             (*session).exec,
		"discard":          (*session).discard,
		"watch":            (*session).watch,
		"unwatch":          (*session).unwatch,
		"wait waitaof":     (*session).wait,
		subscribing:        (*session).subscribe,
		unsubscribing:      (*session).unsubscribe,
		"pubsub|numpat":    (*session).countPatterns,
		"scan":             (*session).scan,
		"keys":             (*session).keys,
		"dbsize":           (*session).dbSize,
		"randomkey":        (*session).randomKey,
		"flushdb flushall": (*session).flush,
		"client|tracking":  (*session).clientTracking,
		"client|caching":   (*session).clientCaching,
		"config|set":       (*session).configSet,
		"function|load":    (*session).functionLoad,
		"function|flush":   (*session).functionFlush,
		"client|list":      (*session).clientList,
		"client|kill":      (*session).clientKill,
		"client|unblock":   (*session).clientUnblock,
		"client|reply":     (*session).clientReply,
		"client|no-touch":  (*session).clientNoTouch,
	}
}

func answers() map[string]answer {
	return map[string]answer{
		"select":                    (*session).selectDB,
		"unwatch":                   (*session).justOK,
		"client|capa":               (*session).justOK,
		"client|id":                 (*session).clientID,
		"client|getname":            (*session).clientGetName,
		"client|setname":            (*session).clientSetName,
		"client|setinfo":            (*session).clientSetInfo,
		"client|no-evict":           (*session).clientNoEvict,
		"client|caching":            (*session).cachingReply,
		"client|getredir":           (*session).clientGetRedirect,
		"client|trackinginfo":       (*session).clientTrackingInfo,
		"script|kill function|kill": (*session).killScript,
		"client|info":               (*session).clientInfo,
		"acl|whoami":                (*session).whoAmI,
		"info":                      (*session).info,
		"config|get":                (*session).configGet,
		"role":                      (*session).role,
		"asking":                    (*session).noCluster,
		"readonly readwrite":        (*session).readMode,
	}
}

func translators() map[string]translator {
	return map[string]translator{
		"eval evalsha eval_ro evalsha_ro": (*session).eval,
		"script|load":                     (*session).scriptLoad,
		"script|exists":                   (*session).scriptExists,
		"script|show":                     (*session).scriptShow,
		"script|flush":                    (*session).scriptFlush,
		"fcall fcall_ro":                  (*session).fcall,
		"function|delete":                 (*session).functionDelete,
		"function|list":                   (*session).functionList,
		"function|stats":                  (*session).functionStats,
	}
}
