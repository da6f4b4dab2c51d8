package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Log writes audit lines to a file, or else to the process's log. A nil one writes nothing.
type Log struct {
	logger *slog.Logger
	file   atomic.Pointer[string]

	mu      sync.Mutex // never held while writing
	waiting batch
	writing bool
	closed  chan struct{}
	writer  sync.WaitGroup
}

// New returns a Log that appends to file. Where that is empty or fails, it writes to logger.
func New(file string, logger *slog.Logger) *Log {
	l := &Log{logger: logger, closed: make(chan struct{})}
	l.SetFile(file)
	return l
}

// SetFile changes where the next lines go.
func (l *Log) SetFile(file string) { l.file.Store(&file) }

// Prepare creates file, unless it is empty, and says why lines could not be written to it.
func Prepare(file string) error {
	if file == "" {
		return nil
	}
	if err := appendTo(file, nil); err != nil {
		return fmt.Errorf("cannot write audit.file; give this user access, or name another: %w", err)
	}
	return nil
}

// Record writes a line, and waits for that.
func (l *Log) Record(e Entry) {
	if l != nil {
		l.write([]*line{{Entry: e, at: time.Now()}})
	}
}

// Post is Record for I/O threads, and for whatever a client can repeat at will. It never
// waits, and in a flood one line stands for many entries.
func (l *Log) Post(e Entry) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Keys != nil { // The caller may go on counting.
		e.Keys = new(*e.Keys)
	}
	l.waiting.add(e, time.Now())
	if !l.writing {
		l.writing = true
		l.writer.Go(l.writeBatches)
	}
}

// Close waits for the lines that were posted. No call of Post may overlap it.
func (l *Log) Close() {
	if l != nil {
		close(l.closed)
		l.writer.Wait()
	}
}

func (l *Log) writeBatches() {
	for lines := l.take(); len(lines) > 0; lines = l.take() {
		l.write(lines)
		select {
		case <-time.After(batchPeriod):
		case <-l.closed:
		}
	}
}

func (l *Log) take() []*line {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := l.waiting.lines
	l.waiting = batch{}
	l.writing = len(lines) > 0
	return lines
}

func (l *Log) write(lines []*line) {
	if file := *l.file.Load(); file != "" {
		var text bytes.Buffer
		emit(slog.NewJSONHandler(&text, nil), lines)
		err := appendTo(file, text.Bytes())
		if err == nil {
			return
		}
		l.logger.Error("cannot write audit.file, so its lines follow here", "error", err)
	}
	emit(l.logger.Handler(), lines)
}

// emit goes straight to the handler, so that no log level hides a line.
func emit(handler slog.Handler, lines []*line) {
	for _, l := range lines {
		_ = handler.Handle(context.Background(), l.record())
	}
}

// appendTo opens the file each time, and so follows its rotation. It writes once, so the
// lines of several processes do not mix.
func appendTo(file string, text []byte) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Close())
}
