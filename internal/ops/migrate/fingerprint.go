package migrate

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A fingerprint stands for a stream's groups and counters, whose changes the feed misses,
// at a time before it was last copied. Whatever a consumer does sets the time at which it
// was seen, or changes a count. The zero one matches nothing.
type fingerprint struct {
	sum       uint64
	groupless bool
}

func (m *mirror) fingerprint(names []string, visit func(name string, f fingerprint)) error {
	b := m.from.batch()
	for step := range slices.Chunk(names, keysPerStep) {
		for _, name := range step {
			b.try(name, func(frame []byte) bool {
				var f fingerprint
				if !resp.IsError(frame) {
					f = fingerprint{maphash.Bytes(m.seed, frame), lacksGroups(frame)}
				}
				visit(name, f)
				return replaced(frame)
			}, "XINFO", "STREAM", name, "FULL", "COUNT", "1")
		}
		if err := cmp.Or(b.run(), m.betweenExchanges()); err != nil {
			return err
		}
	}
	return nil
}

// lacksGroups reads the reply to XINFO STREAM FULL.
func lacksGroups(frame []byte) bool {
	for _, fields := resp.Elements(frame); len(fields) > 0; {
		var name, value []byte
		name, fields = resp.Cut(fields)
		value, fields = resp.Cut(fields)
		if string(name) == "$6\r\ngroups\r\n" {
			return string(value) == "*0\r\n"
		}
	}
	return false
}

// countRareCalls returns "" if a server keeps no such counts.
func (m *mirror) countRareCalls() (string, error) {
	var counts strings.Builder
	for _, p := range m.source.Servers().Primaries {
		stats, err := m.source.InfoAt(p.Address, "commandstats")
		if err != nil || stats["cmdstat_scan"] == "" {
			return "", err
		}
		for _, command := range []string{"xgroup|create", "xsetid", "xcfgset", "xidmprecord"} {
			counts.WriteString(stats["cmdstat_"+command] + ";")
		}
	}
	return counts.String(), nil
}

// findChangedStreams marks the streams that have changed as dirty, and returns them. Those without
// groups, of which an app may have one for each tenant, seldom need a look.
func (m *mirror) findChangedStreams() (changed []string, err error) {
	if len(m.streams) == 0 {
		return nil, nil
	}
	calls, err := m.countRareCalls()
	if err != nil {
		return nil, err
	}
	var names []string
	for name, f := range m.streams {
		if !f.groupless || calls == "" || calls != m.rareCalls {
			names = append(names, name)
		}
	}
	err = m.fingerprint(names, func(name string, f fingerprint) {
		if f.sum == 0 || f.sum != m.streams[name].sum {
			m.changed(name)
			changed = append(changed, name)
		}
		m.streams[name] = f
	})
	if err == nil {
		m.rareCalls = calls
	}
	return changed, err
}
