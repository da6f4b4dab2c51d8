// Package tenants keeps what the API and the CLI set for tenants the same on every gateway, on
// the backends of each app, and on each gateway's disk. It knows nothing of what the settings do.
//
// No copy is the master. Each of a tenant's three settings has its own version, and wherever two
// copies meet, the higher one wins. So a copy that is lost or old is mended from any other, and
// a change of plan can never undo a suspension that its writer did not know of.
//
// backend.go has the format on a backend, and disk.go that of the files.
package tenants

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"
)

// A Change sets those of a tenant's settings that are not nil.
type Change struct {
	Plan      *string
	Suspended *bool
	Limits    *settings.Limits
}

// A setting is one value, which is empty for none. Its version is the time of its change in
// microseconds, or if a clock is behind, one more than the version before.
type setting struct {
	version int64
	value   string
}

// A record is one tenant's settings. As text, it is the version and the value of each, with spaces between.
type record [3]setting

const (
	planSetting = iota
	suspendedSetting
	limitsSetting // JSON, which is last since it may hold spaces

	versionBase = 36
	yes         = "1"
)

// parseRecord returns the zero record, and false, for a text that is none.
func parseRecord(text string) (r record, ok bool) {
	for i := range r {
		version, rest, found := strings.Cut(text, " ")
		number, err := strconv.ParseInt(version, versionBase, 64)
		if !found || err != nil || number < 0 {
			return record{}, false
		}
		r[i] = setting{number, rest}
		if i != limitsSetting {
			r[i].value, text, _ = strings.Cut(rest, " ")
		}
	}
	if limits := r[limitsSetting].value; limits != "" && (strings.Contains(limits, "\n") || json.Unmarshal([]byte(limits), new(settings.Limits)) != nil) {
		return record{}, false
	}
	return r, true
}

// readRecord reads what a backend has, which is "" for no record. One that is damaged may have
// been a suspension, and so is taken for one that any real setting outranks.
func readRecord(text string) record {
	r, ok := parseRecord(text)
	if !ok && text != "" {
		r[suspendedSetting] = setting{1, yes}
	}
	return r
}

func (r record) text() string {
	text := make([]byte, 0, 64)
	for _, s := range r {
		text = append(strconv.AppendInt(text, s.version, versionBase), ' ')
		text = append(append(text, s.value...), ' ')
	}
	return string(text[:len(text)-1])
}

func (r record) merge(other record) record {
	for i, s := range other {
		if cmp.Or(cmp.Compare(s.version, r[i].version), cmp.Compare(s.value, r[i].value)) > 0 {
			r[i] = s
		}
	}
	return r
}

func (r record) newest() int64 { return max(r[0].version, r[1].version, r[2].version) }

func (r record) with(change Change) record {
	version := max(time.Now().UnixMicro(), r.newest()+1)
	if change.Plan != nil {
		r[planSetting] = setting{version, *change.Plan}
	}
	if change.Suspended != nil {
		r[suspendedSetting] = setting{version: version}
		if *change.Suspended {
			r[suspendedSetting].value = yes
		}
	}
	if change.Limits != nil {
		r[limitsSetting] = setting{version: version}
		if !reflect.ValueOf(*change.Limits).IsZero() {
			text, _ := json.Marshal(change.Limits)
			r[limitsSetting].value = string(text)
		}
	}
	return r
}

func (r record) assignment() settings.Assignment {
	assigned := settings.Assignment{Plan: r[planSetting].value, Suspended: r[suspendedSetting].value != ""}
	if limits := r[limitsSetting].value; limits != "" {
		assigned.Limits = new(settings.Limits)
		_ = json.Unmarshal([]byte(limits), assigned.Limits) // parseRecord has checked it.
	}
	return assigned
}
