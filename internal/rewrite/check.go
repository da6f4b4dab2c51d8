package rewrite

import (
	"bytes"
	"errors"

	"github.com/sublet/sublet/internal/glob"
	"github.com/sublet/sublet/internal/tenant"
)

var errTwoTenants = errors.New("one command may touch only one tenant")

// Check applies a login's rules to every name in the request. It returns the
// tenant whose keys a pooled login touches, if any.
func (r *Request) Check(rules *tenant.Rules) (owner []byte, err error) {
	for _, n := range r.names {
		text := r.Args[n.at]
		switch n.role {
		case stray:
			continue
		case keyPattern, channelPattern:
			text, _ = glob.Literal(text)
		case sortPattern:
			var reads bool
			if text, reads = sortStem(text); !reads {
				continue
			}
		case key, channel:
		}
		next, err := rules.Tenant(text)
		if err == nil && (n.role == key || n.role == sortPattern) {
			err = rules.CheckContext(text, n.role == sortPattern)
		}
		switch {
		case err != nil:
			return nil, err
		case owner != nil && next != nil && !bytes.Equal(owner, next):
			return nil, errTwoTenants
		case next != nil:
			owner = next
		}
	}
	return owner, nil
}
