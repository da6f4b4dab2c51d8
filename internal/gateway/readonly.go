package gateway

import (
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// A read-only user may run only what the command table marks as Harmless. Some of those are
// harmless only in the form that this file gives them. Such a user also takes no part in the
// shield, gets no lease, and leaves no script behind.

// readOnlyRefusal returns the error for a command that a read-only user may not run.
func (c *call) readOnlyRefusal() string {
	refusal := "NOPERM User " + c.s.who().String() + " has no permissions to run the '" + c.spec.Name + "' command: it is read-only"
	if form := c.readOnlyForm(); form != nil {
		refusal += "; use " + form.Title()
	}
	return refusal
}

// readOnlyForm returns the command's twin that the backend keeps from writing, or nil.
func (c *call) readOnlyForm() *command.Spec { return c.s.thread.table.Named(c.spec.Name + "_ro") }

// disarm turns a command that could write into one that gives the same answer, and cannot.
func (c *call) disarm() {
	args := c.request.Args
	switch {
	case c.spec.Group == "scripting" && !c.spec.Is(command.ReadOnly):
		if form := c.readOnlyForm(); form != nil {
			c.spec = form
			c.request.Parse(form, args, c.db)
		}
	case c.spec.Name == "pfcount" && len(args) == 2: // Redis stores the count of one key in its value, but not that of a union.
		c.request.Parse(c.spec, [][]byte{args[0], args[1], args[1]}, c.db)
	}
}

// writesInScript reports whether a read-only user's script may not call a command. The backend would refuse
// it too, but a host may be laxer than Redis about PUBLISH and PFCOUNT, and NOPERM tells the user why.
func writesInScript(spec *command.Spec) bool {
	callable := spec.Class != command.Refused && spec.Class != command.Container && !spec.Is(command.NoScript)
	return callable && (!spec.Is(command.Harmless) || spec.Name == "pfcount")
}

// isNoPermission reports whether a script has failed for a call that its terms deny.
func isNoPermission(frame []byte) bool { return strings.Contains(string(frame), "NOPERM ") }
