package differential

import (
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// monitor makes one worker a monitor for good, and compares its lines while the other plays some data commands.
func (g *game) monitor() {
	const templates, marker = 40, "end of lines"
	watcher, worker := g.workers[0], g.workers[1]
	watcher.do(literal("MONITOR"))
	worker.do(literal("SELECT", g.drawText("db")))
	for range templates {
		t := pick(g.generator, g.templates)
		calls := g.deal(t, false)
		if t.traits == 0 && !slices.ContainsFunc(calls, func(c call) bool { return lookup(c.words()).Class != command.Data }) {
			g.oneByOne(worker, calls)
		}
	}
	worker.do(literal("ECHO", marker))
	want, got := linesUntil(watcher.private, worker.private, marker), linesUntil(watcher.under, worker.under, marker)
	if !equal(want, got, 0) {
		watcher.differ("the monitor's lines", want, got)
	}
}

// linesUntil returns a monitor's lines about one client, without their times and its address.
func linesUntil(monitor, client *redistest.Client, marker string) resp.Value {
	var lines []resp.Value
	for {
		line := monitor.Receive()
		_, text, _ := strings.Cut(line.Text, " ")
		db, args, ok := strings.Cut(text, " "+client.Conn.LocalAddr().String()+"]")
		if !ok {
			continue
		}
		line.Text = db + args
		lines = append(lines, line)
		if strings.Contains(args, marker) {
			return array(lines)
		}
	}
}
