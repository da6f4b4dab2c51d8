package gateway

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
)

// The bounds on one namespace's libraries, as they are stored.
const (
	maxLibraries    = 256
	maxLibraryBytes = 32 << 20
	// minLibraryRoom is what they may take of the backend under any memory limit.
	minLibraryRoom = 1 << 20
)

// quoteLast is quote for an argument that ends its error, from which Redis trims line ends.
func quoteLast(arg []byte) string { return strings.TrimRight(quote(arg, 64<<10), "\r\n") }

// untagging handles a reply whose only names are in errors.
func (ns *namespace) untagging() replyHandler {
	return replyHandler{onlyErrors: true, onReply: func(frame []byte) []byte {
		return []byte(ns.tag.Strip(string(frame)))
	}}
}

func cmdFCall(c *call) translation {
	s, spec, args := c.s, c.spec, c.args
	if refusal := c.banRefusal(); refusal != "" {
		return failure(refusal)
	}
	s.thread.gateway.lua.watch(s.ns.name, true)
	name := s.ns.tag.Join(string(args[1]))
	if keyCountError(args) != "" { // It stays wrong without the arguments, and the backend has the error for it.
		return translation{request: resp.AppendCommand(nil, spec.Name, name, string(args[2])), replyHandler: s.ns.untagging()}
	}
	owner := c.scriptOwner()
	return translation{request: c.newRun().command(s.thread, spec.Name, []byte(name)), replyHandler: s.ns.untagging(), owner: &owner}
}

func cmdFunctionDelete(c *call) translation {
	s, args := c.s, c.args
	s.thread.gateway.lua.watch(s.ns.name, true)
	return translation{request: resp.AppendCommand(nil, "FUNCTION", "DELETE", s.ns.tag.Join(string(args[2]))), everywhere: true}
}

const errNoLibrary = "-ERR Library not found\r\n"

// otherServers returns all that must have the namespace's libraries, but for the one that decides.
func (ns *namespace) otherServers(first *upstream.Pool) []*upstream.Pool {
	if ns.direct != nil {
		return nil
	}
	return slices.DeleteFunc(routing.Pools(ns.locations.Servers(true)), func(p *upstream.Pool) bool { return p == first })
}

// sendEverywhere changes a library on the namespace's own server, and if that works, on all
// others: a Cluster keeps functions for each shard, and slots move.
func sendEverywhere(s *session, first, others []byte, then onReply) {
	s.backend.sendAndWait(s.ns.locations.Home.Route(upstream.Keyless), first, func(frame []byte) []byte {
		pools := s.ns.otherServers(s.backend.current.Served())
		if resp.IsError(frame) || len(pools) == 0 {
			return then(frame)
		}
		reply := bytes.Clone(frame)
		s.backend.sendToAll(pools, 0, others, func(frame []byte) []byte {
			if resp.IsError(frame) && string(frame) != errNoLibrary {
				return then(frame)
			}
			return then(reply)
		})
		return nil
	})
}

// repeatEverywhere is sendEverywhere for a transaction, whose answer cannot wait for the others.
func repeatEverywhere(s *session, t translation) translation {
	if t.everywhere && s.ns.direct == nil {
		t.onReply = func(frame []byte) []byte {
			for _, pool := range s.ns.otherServers(s.backend.current.Served()) {
				if !resp.IsError(frame) {
					sendAndForget(pool.Route(0), s.proto, t.request)
				}
			}
			return frame
		}
	}
	return t
}

func (ns *namespace) listLibraries(pattern string, withCode bool) []byte {
	words := []string{"FUNCTION", "LIST", "LIBRARYNAME", ns.tag.Join(pattern)}
	if withCode {
		words = append(words, "WITHCODE")
	}
	return resp.AppendCommand(nil, words...)
}

func cmdFunctionList(c *call) translation {
	s, args := c.s, c.args
	pattern, named, withCode := "*", false, false
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case !withCode && resp.IsKeyword(rest[0], "withcode"):
			withCode = true
		case named || !resp.IsKeyword(rest[0], "libraryname"):
			return failure("ERR Unknown argument " + quoteLast(rest[0]))
		case len(rest) == 1:
			return failure("ERR library name argument was not given")
		default:
			rest = rest[1:]
			pattern, named = string(rest[0]), true
		}
	}
	t := translation{request: s.ns.listLibraries(pattern, withCode)}
	t.onReply = func(frame []byte) []byte { return s.ns.tag.AppendListing(nil, frame) }
	return t
}

func cmdFunctionStats(c *call) translation {
	s := c.s
	t := translation{request: s.ns.listLibraries("*", false)}
	t.onReply = func(frame []byte) []byte {
		if resp.IsError(frame) {
			return frame
		}
		libraries, functions := resp.Decode(frame).Elems, 0
		for _, library := range libraries {
			functions += len(library.Field("functions").Elems)
		}
		out := s.proto.AppendNull(resp.AppendBulk(s.proto.AppendMap(nil, 2), "running_script"))
		out = resp.AppendBulk(s.proto.AppendMap(resp.AppendBulk(out, "engines"), 1), "LUA")
		out = resp.AppendInt(resp.AppendBulk(s.proto.AppendMap(out, 2), "libraries_count"), int64(len(libraries)))
		return resp.AppendInt(resp.AppendBulk(out, "functions_count"), int64(functions))
	}
	return t
}

// withLibraries gives next the namespace's libraries. That returns the reply, or sends more.
func withLibraries(s *session, withCode bool, failed onReply, next func(libraries []resp.Value) []byte) {
	s.backend.sendAndWait(s.ns.locations.Home.Route(upstream.Keyless|upstream.Reads), s.ns.listLibraries("*", withCode), func(frame []byte) []byte {
		if resp.IsError(frame) {
			return failed(frame)
		}
		return next(resp.Decode(frame).Elems)
	})
}

func cmdFunctionLoad(c *call) outcome {
	s, args := c.s, c.args
	words := []string{"FUNCTION", "LOAD"}
	for _, option := range args[2 : len(args)-1] {
		if !resp.IsKeyword(option, "replace") {
			return c.fail("ERR Unknown option given: " + quoteLast(option))
		}
		words = append(words[:2], "REPLACE")
	}
	if !s.backend.use(true) { // The listing may be long.
		return s.suspend(waitReplies)
	}
	var globals []string
	for _, at := range s.ns.locations.All { // One text goes to them all, and they may differ in version.
		globals = append(globals, at.Pools.Info().Globals)
	}
	wrapped, name, err := lua.WrapLibrary(string(args[len(args)-1]), s.ns.tag, strings.Join(globals, " "))
	if err != nil {
		return c.fail(err.Error())
	}
	withLibraries(s, true, passOn, func(libraries []resp.Value) []byte {
		s.ns.setLibraries(libraries)
		stored := s.ns.tag.Join(name)
		if refusal := s.ns.reserveLibrary(stored, len(wrapped)); refusal != "" {
			return resp.AppendError(nil, refusal)
		}
		sendEverywhere(s, resp.AppendCommand(nil, append(words, wrapped)...), resp.AppendCommand(nil, "FUNCTION", "LOAD", "REPLACE", wrapped), func(frame []byte) []byte {
			s.ns.settleLibrary(stored, len(wrapped), !resp.IsError(frame))
			if resp.IsError(frame) {
				return []byte(s.ns.tag.Strip(string(frame)))
			}
			return resp.AppendBulk(nil, name)
		})
		return nil
	})
	return done
}

func cmdFunctionFlush(c *call) outcome {
	s, args := c.s, c.args
	switch {
	case len(args) > 3:
		return c.fail("ERR unknown subcommand or wrong number of arguments for '" + quote(args[1], 128) + "'. Try FUNCTION HELP.")
	case !isFlushMode(args[2:]):
		return c.fail("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")
	case !s.backend.use(false):
		return s.suspend(waitReplies)
	}
	flush := c.beginFlush()
	withLibraries(s, false, flush.end, func(libraries []resp.Value) []byte {
		var batch []byte
		for _, library := range libraries {
			batch = resp.AppendCommand(batch, "FUNCTION", "DELETE", library.Field("library_name").Text)
		}
		if len(batch) == 0 {
			return flush.end([]byte(replyOK))
		}
		pools := routing.Pools(s.ns.locations.Servers(true))
		reply, left := []byte(replyOK), len(libraries)*len(pools)
		s.suspend(waitCommand)
		then := func(frame []byte) []byte {
			if resp.IsError(frame) && string(frame) != errNoLibrary {
				reply = append(reply[:0], frame...)
			}
			left--
			if left > 0 {
				return nil
			}
			s.resume(waitCommand)
			if !resp.IsError(reply) {
				s.ns.setLibraries(nil)
			}
			return flush.end(reply)
		}
		for _, pool := range pools {
			s.backend.sendInternal(pool.Route(upstream.Keyless|upstream.Apart), batch, len(libraries), then)
		}
		return nil
	})
	return done
}
