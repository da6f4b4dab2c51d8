package audit

import (
	"strings"
	"time"
)

const (
	// batchPeriod is the least time between two batches.
	batchPeriod = time.Second
	// ownLines is how many entries of one kind have a line to themselves in a batch.
	ownLines = 10
	// maxAppLines is how many lines an app and its tenants have in a batch, before their names are left out.
	maxAppLines = 1000
	// several stands in a field whose entries differ.
	several = "*"
)

// A batch is the lines that wait for the disk. Every entry is counted in one of them, and
// their number is bounded for each app, so that a flood cannot hide a neighbour's entry.
type batch struct {
	lines  []*line
	byKind map[kind][]*line
	byApp  map[string]int
}

// Entries of one kind may share a line.
type kind struct {
	login, user, action string
	failed              bool
}

func (b *batch) add(e Entry, now time.Time) {
	if b.byKind == nil {
		b.byKind = map[kind][]*line{}
		b.byApp = map[string]int{}
	}
	app := appOf(e.Login)
	k := kind{e.Login, e.User, e.Action, e.Failed}
	room := ownLines + 1
	if b.byApp[app] >= maxAppLines {
		room = 1
		if b.byKind[k] == nil {
			k = kind{app + "." + several, "", e.Action, e.Failed}
		}
	}
	if alike := b.byKind[k]; len(alike) >= room {
		alike[len(alike)-1].absorb(e, k.login)
		return
	}
	l := &line{Entry: e, at: now, times: 1}
	b.lines = append(b.lines, l)
	b.byKind[k] = append(b.byKind[k], l)
	b.byApp[app]++
}

// appOf returns the ENV.APP with which a login starts.
func appOf(login string) string {
	env, rest, _ := strings.Cut(login, ".")
	app, _, _ := strings.Cut(rest, ".")
	return env + "." + app
}

func (l *line) absorb(e Entry, login string) {
	l.times++
	l.Login = login
	l.User = common(l.User, e.User)
	l.From = common(l.From, e.From)
	l.Target = common(l.Target, e.Target)
	l.Detail = common(l.Detail, e.Detail)
	switch {
	case l.Keys == nil:
		l.Keys = e.Keys
	case e.Keys != nil:
		l.Keys = new(*l.Keys + *e.Keys)
	}
}

func common(a, b string) string {
	if a != b {
		return several
	}
	return a
}
