package gateway

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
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

// untagging treats a reply whose only names are in errors.
func (s *session) untagging() treatment {
	return treatment{onlyErrors: true, then: func(frame []byte) []byte {
		return []byte(s.ns.tag.Strip(string(frame)))
	}}
}

func (s *session) fcall(spec *command.Spec, args [][]byte) translation {
	if refusal := s.scriptsHeldBack(); refusal != "" {
		return failure(refusal)
	}
	s.w.g.lua.watch(s.ns.name, true)
	name := s.ns.tag.Join(string(args[1]))
	if keyCountError(args) != "" { // It stays wrong without the arguments, and the backend has the error for it.
		return translation{request: resp.AppendCommand(nil, spec.Name, name, string(args[2])), treatment: s.untagging()}
	}
	owner := s.scriptOwner()
	return translation{request: s.newRun().command(spec.Name, []byte(name)), treatment: s.untagging(), owner: owner}
}

func (s *session) functionDelete(_ *command.Spec, args [][]byte) translation {
	s.w.g.lua.watch(s.ns.name, true)
	return translation{request: resp.AppendCommand(nil, "FUNCTION", "DELETE", s.ns.tag.Join(string(args[2]))), everywhere: true}
}

const errNoLibrary = "-ERR Library not found\r\n"

// otherServers returns all that must have the namespace's libraries, but for the one that decides.
func (s *session) otherServers(first *upstream.Pool) []*upstream.Pool {
	if s.ns.direct != nil {
		return nil
	}
	return slices.DeleteFunc(poolsOf(s.ns.reach(true)), func(p *upstream.Pool) bool { return p == first })
}

// askEverywhere changes a library on the namespace's own server, and if that works, on all
// others: a Cluster keeps functions for each shard, and slots move.
func (s *session) askEverywhere(first, others []byte, then func(frame []byte) []byte) {
	s.held, s.aim = true, s.ns.home.aimAt(upstream.Keyless)
	s.ask(first, 1, func(frame []byte) []byte {
		pools := s.otherServers(s.link.Served())
		s.held = false
		if resp.IsError(frame) || len(pools) == 0 {
			return then(frame)
		}
		reply := bytes.Clone(frame)
		s.askAll(pools, 0, others, func(frame []byte) []byte {
			if resp.IsError(frame) && string(frame) != errNoLibrary {
				return then(frame)
			}
			return then(reply)
		})
		return nil
	})
}

// repeatEverywhere is askEverywhere for a transaction, whose answer cannot wait for the others.
func (s *session) repeatEverywhere(t translation) translation {
	if t.everywhere && s.ns.direct == nil {
		t.then = func(frame []byte) []byte {
			for _, pool := range s.otherServers(s.link.Served()) {
				if !resp.IsError(frame) {
					s.tell(pool.Route(0), t.request)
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

func (s *session) functionList(_ *command.Spec, args [][]byte) translation {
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
	t.then = func(frame []byte) []byte { return s.ns.tag.AppendListing(nil, frame) }
	return t
}

func (s *session) functionStats(*command.Spec, [][]byte) translation {
	t := translation{request: s.ns.listLibraries("*", false)}
	t.then = func(frame []byte) []byte {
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

// withLibraries holds the session, and gives next the namespace's libraries.
// next returns the reply, or asks for more and releases the session itself.
func (s *session) withLibraries(withCode bool, next func(libraries []resp.Value) []byte) {
	s.held = true
	s.ask(s.ns.listLibraries("*", withCode), 1, func(frame []byte) []byte {
		s.held = false
		if resp.IsError(frame) {
			return frame
		}
		return next(resp.Decode(frame).Elems)
	})
}

func (s *session) functionLoad(_ *command.Spec, args [][]byte) bool {
	words := []string{"FUNCTION", "LOAD"}
	for _, option := range args[2 : len(args)-1] {
		if !resp.IsKeyword(option, "replace") {
			s.fail("ERR Unknown option given: " + quoteLast(option))
			return true
		}
		words = append(words[:2], "REPLACE")
	}
	if !s.route(true) { // The listing may be long.
		return false
	}
	var globals []string
	for _, at := range s.ns.places { // One text goes to them all, and they may differ in version.
		globals = append(globals, at.Info().Globals)
	}
	wrapped, name, err := lua.WrapLibrary(string(args[len(args)-1]), s.ns.tag, strings.Join(globals, " "))
	if err != nil {
		s.fail(err.Error())
		return true
	}
	s.withLibraries(true, func(libraries []resp.Value) []byte {
		s.ns.setLibraries(libraries)
		stored := s.ns.tag.Join(name)
		if refusal := s.ns.reserveLibrary(stored, len(wrapped)); refusal != "" {
			return resp.AppendError(nil, refusal)
		}
		s.askEverywhere(resp.AppendCommand(nil, append(words, wrapped)...), resp.AppendCommand(nil, "FUNCTION", "LOAD", "REPLACE", wrapped), func(frame []byte) []byte {
			s.ns.settleLibrary(stored, len(wrapped), !resp.IsError(frame))
			if resp.IsError(frame) {
				return []byte(s.ns.tag.Strip(string(frame)))
			}
			return resp.AppendBulk(nil, name)
		})
		return nil
	})
	return true
}

func (s *session) functionFlush(_ *command.Spec, args [][]byte) bool {
	switch {
	case len(args) > 3:
		s.fail("ERR unknown subcommand or wrong number of arguments for '" + quote(args[1], 128) + "'. Try FUNCTION HELP.")
		return true
	case !isFlushMode(args[2:]):
		s.fail("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")
		return true
	case !s.route(false):
		return false
	}
	s.withLibraries(false, func(libraries []resp.Value) []byte {
		var batch []byte
		for _, library := range libraries {
			batch = resp.AppendCommand(batch, "FUNCTION", "DELETE", library.Field("library_name").Text)
		}
		if len(batch) == 0 {
			return []byte(replyOK)
		}
		pools := poolsOf(s.ns.reach(true))
		reply, left := []byte(replyOK), len(libraries)*len(pools)
		s.held = true
		then := func(frame []byte) []byte {
			if resp.IsError(frame) && string(frame) != errNoLibrary {
				reply = append(reply[:0], frame...)
			}
			left--
			if left > 0 {
				return nil
			}
			s.held = false
			if !resp.IsError(reply) {
				s.ns.setLibraries(nil)
			}
			return reply
		}
		for _, pool := range pools {
			s.aim = pool.Route(upstream.Keyless | upstream.Apart)
			s.ask(batch, len(libraries), then)
		}
		return nil
	})
	return true
}
