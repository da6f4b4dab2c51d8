package supervisor

import (
	"bytes"
	"log/slog"
)

// serverLog passes the server's output to the logger, line by line.
type serverLog struct {
	logger  *slog.Logger
	partial []byte
	last    []string // the latest lines, which explain a failure
}

func (l *serverLog) Write(p []byte) (int, error) {
	l.partial = append(l.partial, p...)
	for {
		line, rest, complete := bytes.Cut(l.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		l.partial = rest
		if text := string(bytes.TrimSpace(line)); text != "" {
			l.logger.Info("private Redis says", "line", text)
			l.last = append(l.last[max(0, len(l.last)+1-keptLines):], text)
		}
	}
}
