package placement

import (
	"strconv"
	"strings"
)

// A gateway's connections are named sublet-gateway-<id>. The one on which it reads
// the records adds ,<move>.<step>.<answer> for each move that waits for it.
const nameStem = "sublet-gateway-"

// An answer is what a gateway says to a step.
type answer byte

const (
	silent answer = iota
	noTarget
	otherConfig
	ready
)

func stepOf(r Record) string { return "," + r.ID + "." + strconv.Itoa(r.Step) + "." }

func (a answer) to(r Record) string { return stepOf(r) + strconv.Itoa(int(a)) }

func parseName(name string) (id, answers string, ok bool) {
	rest, ok := strings.CutPrefix(name, nameStem)
	id, _, _ = strings.Cut(rest, ",")
	return id, rest[len(id):], ok
}

func answerTo(r Record, answers string) answer {
	for _, a := range []answer{noTarget, otherConfig, ready} {
		if strings.Contains(answers, a.to(r)) {
			return a
		}
	}
	return silent
}
