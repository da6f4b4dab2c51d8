package cli

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// interactive reports whether a stream is a terminal.
func interactive(stream any) bool {
	f, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// takesEscapes reports whether a stream is a terminal that can colour and redraw.
// Windows's old console would print the codes.
func takesEscapes(stream any) bool {
	return interactive(stream) && os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
}

// A progress says how a job is going, once it has proved long: on one line of a
// terminal, or elsewhere in a plain line every few seconds.
type progress struct {
	out     io.Writer
	redraws bool
	stop    chan struct{}
	ticking sync.WaitGroup

	mu    sync.Mutex
	text  string
	drawn bool
}

func startProgress(out io.Writer) *progress {
	p := &progress{out: out, redraws: takesEscapes(out), stop: make(chan struct{})}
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

func (p *progress) set(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = fmt.Sprintf(format, args...)
}

func (p *progress) draw(elapsed time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := cell(p.text) + " (" + units.Seconds(int64(elapsed.Seconds())) + ")"
	switch {
	case p.text == "":
	case p.redraws:
		fmt.Fprint(p.out, "\r\x1b[K", line)
		p.drawn = true
	default:
		fmt.Fprintln(p.out, line)
	}
}

// aside runs what prints to the same terminal, with the line out of its way.
func (p *progress) aside(write func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.drawn = false
	}
	return write()
}

func (p *progress) end() {
	close(p.stop)
	p.ticking.Wait()
	_ = p.aside(func() error { return nil })
}
