// Package slowlog keeps each namespace's slow commands, for SLOWLOG. It knows nothing of sessions, or of how times are measured.
//
// A gateway keeps the commands that it ran. To read or reset a log, it asks the others too.
package slowlog

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// MaxLen is how many entries a namespace's log has at most.
	MaxLen = 128
	// Redis's own bounds on an entry.
	maxArgs, maxArgBytes = 32, 128
	// maxTenantBytes bounds the logs of all an app's tenants together.
	maxTenantBytes = 8 << 20
	// About what an entry and each of its arguments take beyond their text.
	entryOverhead, argOverhead = 384, 32
)

// An Entry is one slow command.
type Entry struct {
	// ID is when it was logged, in microseconds since 1970. So it orders the entries of
	// several gateways, and tells a namespace nothing of how many others have.
	ID     int64         `json:"id"`
	Took   time.Duration `json:"took"`
	Args   [][]byte      `json:"args"`
	Addr   string        `json:"addr"`
	Client string        `json:"client"` // its name
	// Tenant is whose data an entry of an app's log may show: a tenant's id, Several, or "" for none.
	Tenant string `json:"-"`
}

// Several stands for more than one tenant.
const Several = "*"

// Clip returns a copy of as much of a command as Redis would log.
func Clip(args [][]byte) [][]byte {
	clipped := make([][]byte, min(len(args), maxArgs))
	for i := range clipped {
		switch arg := args[i]; {
		case i == maxArgs-1 && len(args) > maxArgs:
			clipped[i] = fmt.Appendf(nil, "... (%d more arguments)", len(args)-i)
		case len(arg) > maxArgBytes:
			clipped[i] = fmt.Appendf(nil, "%s... (%d more bytes)", arg[:maxArgBytes], len(arg)-maxArgBytes)
		default:
			clipped[i] = slices.Clone(arg)
		}
	}
	return clipped
}

// AppendTo appends the entry as SLOWLOG GET gives it.
func (e *Entry) AppendTo(out []byte) []byte {
	out = resp.AppendArray(out, 6)
	out = resp.AppendInt(out, e.ID)
	out = resp.AppendInt(out, time.UnixMicro(e.ID).Unix())
	out = resp.AppendInt(out, e.Took.Microseconds())
	out = resp.AppendCommand(out, e.Args...)
	out = resp.AppendBulk(out, e.Addr)
	return resp.AppendBulk(out, e.Client)
}

func (e *Entry) size() int {
	size := entryOverhead + len(e.Addr) + len(e.Client)
	for _, arg := range e.Args {
		size += argOverhead + len(arg)
	}
	return size
}

// appLogs are the logs of one app and its tenants.
type appLogs struct {
	own     log
	tenants map[string]*list.Element
	recent  list.List // of the tenants' logs, from the one that was last added to
	bytes   int       // of the tenants' logs
}

type log struct {
	tenant  string
	entries []*Entry // oldest first
	bytes   int
}

func (l *log) add(e *Entry) {
	if len(l.entries) == MaxLen {
		l.bytes -= l.entries[0].size()
		l.entries = slices.Delete(l.entries, 0, 1)
	}
	l.entries = append(l.entries, e)
	l.bytes += e.size()
}

// add makes room by forgetting the tenants that have gone longest without a slow command.
func (a *appLogs) add(tenant string, e *Entry) {
	if tenant == "" {
		a.own.add(e)
		return
	}
	if a.tenants[tenant] == nil {
		a.tenants[tenant] = a.recent.PushFront(&log{tenant: tenant})
	}
	a.recent.MoveToFront(a.tenants[tenant])
	l := a.of(tenant)
	a.bytes -= l.bytes
	l.add(e)
	a.bytes += l.bytes
	for a.bytes > maxTenantBytes {
		oldest, _ := a.recent.Back().Value.(*log)
		a.reset(oldest.tenant)
	}
}

// of returns an empty log for a tenant that has none.
func (a *appLogs) of(tenant string) *log {
	if tenant == "" {
		return &a.own
	}
	if element := a.tenants[tenant]; element != nil {
		l, _ := element.Value.(*log)
		return l
	}
	return new(log)
}

func (a *appLogs) reset(tenant string) {
	if tenant == "" {
		a.own = log{}
	} else if element := a.tenants[tenant]; element != nil {
		a.bytes -= a.of(tenant).bytes
		a.recent.Remove(element)
		delete(a.tenants, tenant)
	}
}

// forget removes all that may show the data of some tenants.
func (a *appLogs) forget(tenants []string) {
	for _, tenant := range tenants {
		a.reset(tenant)
	}
	entries := a.own.entries
	a.own = log{}
	for _, e := range entries {
		if e.Tenant != Several && !slices.Contains(tenants, e.Tenant) {
			a.own.add(e)
		}
	}
}
