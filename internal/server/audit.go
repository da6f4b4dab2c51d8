package server

import (
	"context"

	"github.com/sublet/sublet/internal/server/local"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

func auditService(configName string) string { return "audit " + configName }

// LogAudit has a process on this machine that reads a file record a command's entry, since a
// command has no log that lasts. It reports whether one did.
func LogAudit(path string, entry audit.Entry) bool {
	var processes []*local.Conn
	for _, name := range configNames(path) {
		processes = append(processes, local.DialAll(auditService(name))...)
	}
	defer local.CloseAll(processes)
	for _, conn := range processes {
		if conn.Send(entry) == nil && conn.Receive(new(verdict), silentPatience) == nil {
			return true
		}
	}
	return false
}

func (s *server) answerAudit(conn *local.Conn) {
	var entry audit.Entry
	if conn.Receive(&entry, longestPatience) == nil {
		s.audit.Record(entry)
		_ = conn.Send(verdict{})
	}
}

// record writes the audit line of something that ctx's actor asked for, and that ended with err.
func (s *server) record(ctx context.Context, entry audit.Entry, err error) {
	entry.Actor = audit.ActorOf(ctx)
	entry.Failed = err != nil
	s.audit.Record(entry)
}
