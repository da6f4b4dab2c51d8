package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	// The alternate screen, with no cursor and no wrapping of long lines.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"

	keyInterrupt = 3
	keyEscape    = 27
	keyDelete    = 127
)

// A screen is top on a terminal.
type screen struct {
	out      *os.File
	views    *report.Service
	search   stats.Search
	typing   bool // into the search
	snapshot snapshot
	failure  error
}

type refresh struct {
	snapshot snapshot
	err      error
}

func (s *screen) run(ctx context.Context, every time.Duration) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	keys := make(chan []byte)
	if before, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }()
		go readKeys(ctx, keys)
	}
	fmt.Fprint(s.out, enterScreen)
	defer fmt.Fprint(s.out, leaveScreen)

	due, refreshed := time.NewTimer(every), make(chan refresh, 1)
	defer due.Stop()
	var asked *stats.Search // while a refresh is under way
	for {
		if err := s.draw(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case typed := <-keys:
			if !s.press(typed) {
				return nil
			}
			if asked == nil {
				due.Reset(0)
			}
		case <-due.C:
			asked = new(s.search)
			go func(search stats.Search) {
				next, err := takeSnapshot(ctx, s.views, search)
				refreshed <- refresh{next, err}
			}(*asked)
		case r := <-refreshed:
			s.failure = r.err
			if r.err == nil {
				s.snapshot = r.snapshot
			}
			due.Reset(every)
			if *asked != s.search {
				due.Reset(0)
			}
			asked = nil
		}
	}
}

func readKeys(ctx context.Context, keys chan<- []byte) {
	for {
		typed := make([]byte, 64)
		n, err := os.Stdin.Read(typed)
		if err != nil {
			return
		}
		select {
		case keys <- typed[:n]:
		case <-ctx.Done():
			return
		}
	}
}

// press reports whether to go on.
func (s *screen) press(typed []byte) bool {
	if len(typed) > 1 && typed[0] == keyEscape { // An arrow, or the like.
		return true
	}
	for _, key := range typed {
		switch text, sorts := &s.search.Text, stats.Sorts(); {
		case key == keyInterrupt || (key == 'q' && !s.typing):
			return false
		case key == keyEscape:
			*text, s.typing = "", false
		case key == '\r' || key == '\n':
			s.typing = false
		case s.typing && (key == keyDelete || key == '\b'):
			*text = (*text)[:max(len(*text)-1, 0)]
		case s.typing && key > ' ' && key < keyDelete:
			*text += string(key)
		case key == '/':
			s.typing = true
		case key == 's':
			s.search.Sort = sorts[(slices.Index(sorts, s.search.Sort)+1)%len(sorts)]
		}
	}
	return true
}

func (s *screen) draw() error {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24
	}
	lines := s.snapshot.summary()
	lines = lines[:min(len(lines), max(height/3, 2))]
	if s.failure != nil {
		lines[0] = [2]string{sgrRed, "These figures are old: " + s.failure.Error()}
	}
	lines.add("", "")
	table := s.snapshot.table(width)
	for i, line := range table.lines() {
		lines.add(table.colours[i], "%s", line)
	}
	for lines = lines[:min(len(lines), height-1)]; len(lines) < height-1; {
		lines.add("", "")
	}
	if s.typing {
		lines.add(sgrBold, "Search: %s_  (Enter keeps it, Esc clears it)", s.search.Text)
	} else {
		lines.add(sgrFaint, "q quit   s sort: %s   / search: %s", s.search.Sort, s.search.Text)
	}

	p := newPage(s.out)
	p.Writer = bufio.NewWriterSize(s.out, 64<<10) // One write, so that nothing flickers.
	for row, line := range lines {
		text := []rune(cell(line[1]))
		shown := string(text[:min(len(text), width)])
		if line[0] != "" {
			shown = p.tint(line[0], shown)
		}
		fmt.Fprintf(p, "\x1b[%dH\x1b[K%s", row+1, shown)
	}
	return p.Flush()
}
