package term

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
)

// A Query is what the user can change with keys.
type Query struct{ Sort, Search string }

// Content is what a Screen shows at one time.
type Content interface {
	Summary() []Line // at least one
	Table(width int) *Table
}

// A Screen fills a terminal with a summary above a table, and keeps them fresh.
type Screen struct {
	Content  Content // to show first
	Query    Query
	Sorts    []string
	Interval time.Duration
	Fetch    func(context.Context, Query) (Content, error)
}

// Run shows the screen until the user quits, a signal comes or ctx ends.
func (s Screen) Run(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if !IsTerminal(in) {
		in = nil
	}
	_, err := tea.NewProgram(&model{Screen: s, ctx: ctx, printer: NewPrinter(out)}, tea.WithContext(ctx), tea.WithoutSignalHandler(),
		tea.WithInput(in), tea.WithOutput(out), tea.WithColorProfile(colorprofile.ANSI)).Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// A model is a Screen that is running. It has one fetch under way at most.
type model struct {
	Screen

	ctx     context.Context
	printer Printer
	size    tea.WindowSizeMsg
	typing  bool // into the search

	fetching bool
	fetches  int   // that have been started
	failure  error // of the last
}

// due asks for a fetch, unless a key has started another since its timer was set.
type due struct{ fetches int }

type fetched struct {
	query   Query
	content Content
	err     error
}

func (m *model) Init() tea.Cmd { return m.wait() }

func (m *model) wait() tea.Cmd {
	msg := due{m.fetches}
	return tea.Tick(m.Interval, func(time.Time) tea.Msg { return msg })
}

func (m *model) fetch() tea.Cmd {
	m.fetching = true
	m.fetches++
	query := m.Query
	return func() tea.Msg {
		content, err := m.Fetch(m.ctx, query)
		return fetched{query, content, err}
	}
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.size = msg
	case tea.KeyPressMsg:
		if m.press(msg.String()) {
			return m, tea.Quit
		}
		if !m.fetching {
			return m, m.fetch()
		}
	case due:
		if msg.fetches == m.fetches {
			return m, m.fetch()
		}
	case fetched:
		m.fetching = false
		m.failure = msg.err
		if msg.err == nil {
			m.Content = msg.content
		}
		if msg.query != m.Query {
			return m, m.fetch()
		}
		return m, m.wait()
	}
	return m, nil
}

func (m *model) press(key string) (quit bool) {
	switch q := &m.Query; {
	case key == "ctrl+c" || (key == "q" && !m.typing):
		return true
	case key == "esc":
		q.Search = ""
		m.typing = false
	case key == "enter" || key == "ctrl+j":
		m.typing = false
	case m.typing && (key == "backspace" || key == "ctrl+h"):
		q.Search = q.Search[:max(len(q.Search)-1, 0)]
	case m.typing && len(key) == 1: // Other keys have longer names, and are in no login.
		q.Search += key
	case key == "/":
		m.typing = true
	case key == "s":
		q.Sort = m.Sorts[(slices.Index(m.Sorts, q.Sort)+1)%len(m.Sorts)]
	}
	return false
}

func (m *model) View() tea.View {
	summary := m.Content.Summary()
	if m.failure != nil {
		summary[0] = Line{Red, "These figures are old: " + m.failure.Error()}
	}
	summary = summary[:min(len(summary), max(m.size.Height/3, 2))]
	lines := make([]Line, max(m.size.Height, 1))
	copy(lines, slices.Concat(summary, []Line{{}}, m.Content.Table(m.size.Width).Lines()))
	lines[len(lines)-1] = Line{Faint, fmt.Sprintf("q quit   s sort: %s   / search: %s", m.Query.Sort, m.Query.Search)}
	if m.typing {
		lines[len(lines)-1] = Line{Bold, "Search: " + m.Query.Search + "_  (Enter keeps it, Esc clears it)"}
	}
	rows := make([]string, len(lines))
	for i, line := range lines {
		rows[i] = m.printer.Styled(line.Style, line.Text)
	}
	return tea.View{Content: strings.Join(rows, "\n"), AltScreen: true, DisableBracketedPasteMode: true}
}
