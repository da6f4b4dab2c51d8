package gateway

import (
	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/entry"
	"github.com/sublet/sublet/internal/script"
)

// libraryScript returns the cache library's script that a command runs, if it
// runs one. Those are short and known, so they run where other scripts are denied
// or held back, and no namespace needs to store them.
func libraryScript(spec *command.Spec, args [][]byte) *entry.Script {
	if spec.Syntax != command.Runs || spec.Group != "scripting" || spec.Parent != nil || spec.Name[0] != 'e' {
		return nil
	}
	bySHA := len(spec.Name) >= len("evalsha") && spec.Name[4] == 's'
	for _, known := range entry.Scripts().All() {
		if (bySHA && string(args[1]) == known.Digest) || (!bySHA && string(args[1]) == known.Body) {
			return known
		}
	}
	return nil
}

// wrapLibraryScript returns one of the library's scripts as the session's backend must see it.
func (s *session) wrapLibraryScript(known *entry.Script) script.Use {
	wrapped, globals := s.w.library[known], s.facts().Globals
	if wrapped == nil || wrapped.Globals != globals {
		wrapped, _ = script.New(known.Body, globals)
		s.w.library[known] = wrapped
	}
	return script.Use{Script: wrapped}
}

// refuseLibrary answers one of the library's scripts for a spread namespace. So that has
// no entries, and an operator nothing to outdate.
func (s *session) refuseLibrary() translation {
	if s.operator {
		return translation{reply: []byte(replyOK)}
	}
	return failure("ERR the cache library needs a tenant's keys in one slot, and this app has `placement: spread`")
}
