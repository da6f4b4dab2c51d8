package term

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// A Progress says how a job is going, once it has proved long: on one line of a
// terminal, or elsewhere in a plain line every few seconds.
type Progress struct {
	out     io.Writer
	redraws bool
	stop    chan struct{}
	ticking sync.WaitGroup

	mu    sync.Mutex
	text  string
	drawn bool
}

// StartProgress starts a Progress, which must be ended.
func StartProgress(out io.Writer) *Progress {
	p := &Progress{out: out, redraws: takesEscapes(out), stop: make(chan struct{})}
	every := 5 * time.Second
	if p.redraws {
		every = 250 * time.Millisecond
	}
	p.ticking.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for began := time.Now(); ; {
			select {
			case <-p.stop:
				return
			case <-ticker.C:
				p.draw(time.Since(began))
			}
		}
	})
	return p
}

// Set changes what the line says.
func (p *Progress) Set(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = fmt.Sprintf(format, args...)
}

// Bar returns a bar and a space to put in the line, or nothing if the line is not redrawn.
func (p *Progress) Bar(done, total int) string {
	const width = 24
	if !p.redraws {
		return ""
	}
	filled := width * done / total
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "] "
}

func (p *Progress) draw(elapsed time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := units.Escape(p.text) + " (" + units.Seconds(int64(elapsed.Seconds())) + ")"
	switch {
	case p.text == "":
	case p.redraws:
		fmt.Fprint(p.out, "\r\x1b[K", line)
		p.drawn = true
	default:
		fmt.Fprintln(p.out, line)
	}
}

// Aside runs what prints to the same terminal, with the line out of its way.
func (p *Progress) Aside(write func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.drawn = false
	}
	return write()
}

// End removes the line.
func (p *Progress) End() {
	close(p.stop)
	p.ticking.Wait()
	_ = p.Aside(func() error { return nil })
}
