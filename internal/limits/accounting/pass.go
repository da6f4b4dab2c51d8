package accounting

import (
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
)

// passFor is how long room stays set aside for a write that no report has shown.
const passFor = time.Second

// A pass is room that was set aside for one gateway's large writes. Until they arrive the
// backend looks as if that room were free. Their own gateway knows better, and no other does.
type pass struct {
	bytes int64
	until time.Time
}

// passes are by gateway.
type passes map[string]pass

func (l *leader) notePasses(reports []*message) {
	for _, m := range reports {
		for _, w := range m.Report {
			if w.Need == 0 || len(l.peers) == 0 {
				continue
			}
			if acct := l.accountOf(w.Login); acct != nil && acct.want.Need > 0 {
				l.passes[m.From] = pass{l.passes[m.From].bytes + w.Need - w.Buffer, l.at.Add(passFor)}
			}
		}
	}
}

func (all passes) use(gateway string, w admission.Written) {
	p := all[gateway]
	p.bytes -= w.Bytes
	if p.bytes > 0 && w.Runs == 0 && w.Need == 0 {
		all[gateway] = p
	} else {
		delete(all, gateway) // If it wants more, it allows for its own.
	}
}

func (all passes) outstanding(now time.Time) (bytes int64) {
	for gateway, p := range all {
		if now.After(p.until) {
			delete(all, gateway)
		} else {
			bytes += p.bytes
		}
	}
	return bytes
}
