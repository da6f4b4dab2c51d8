//go:build !unix

package redistest

// Freeze skips the test: this system cannot stop a process.
func (s *Server) Freeze() { s.t.Skip("this system cannot freeze a process") }

// Thaw has nothing to undo.
func (s *Server) Thaw() {}
