package keyspace

import (
	"bytes"
	"strconv"
	"strings"
)

// A Spelling is how a tenant is written at the start of its keys, channels and patterns,
// as its app sees them. No other code knows that. It is the text before and after the
// tenant's name: neither holds a pattern character, and the second starts with a byte that no name has.
type Spelling struct{ before, after string }

// Tenants returns the spelling that all apps have: t:<tenant>:.
func Tenants() Spelling { return Spelling{"t:", ":"} }

// CutTenant is Tenants().Cut.
func CutTenant(key []byte) (tenant, rest []byte, ok bool) { return Tenants().Cut(key) }

// TaggedTenants is Tenants with the tenant as a hash tag, as PinnedTenants stores it.
func TaggedTenants() Spelling { return Spelling{"t:{", "}:"} }

// Cut splits a key into its tenant and the rest, without allocating. If it has no tenant, rest is the key.
func (s Spelling) Cut(key []byte) (tenant, rest []byte, ok bool) {
	if !starts(key, s.before) {
		return nil, key, false
	}
	body := key[len(s.before):]
	end := bytes.IndexByte(body[:min(len(body), maxTenant+1)], s.after[0])
	if end < 0 || !valid(body[:end], maxTenant, true) || !starts(body[end:], s.after) {
		return nil, key, false
	}
	return body[:end], body[end+len(s.after):], true
}

// Join undoes Cut. With a pattern for rest it gives a pattern, and with a word such as
// <tenant> it gives the form to show in a message.
func (s Spelling) Join(tenant, rest string) string { return s.before + tenant + s.after + rest }

// Append appends what Join returns.
func (s Spelling) Append(dst, tenant, rest []byte) []byte {
	dst = append(append(dst, s.before...), tenant...)
	return append(append(dst, s.after...), rest...)
}

// Before returns what starts the keys of all tenants.
func (s Spelling) Before() string { return s.before }

// After returns what follows the tenant's name.
func (s Spelling) After() string { return s.after }

// Overlaps reports whether a key that starts with prefix may look like a tenant's.
func (s Spelling) Overlaps(prefix string) bool {
	return strings.HasPrefix(prefix, s.before) || strings.HasPrefix(s.before, prefix)
}

// Rule words the tenant rule, for a client that has broken it.
func (s Spelling) Rule() string {
	return "this app has tenants, so every key, channel and pattern must start with " + s.Join("<tenant>", "")
}

// Lua is Cut for scripts: a pattern that captures the tenant and the position of the
// rest, and the length above which that is no tenant.
func (s Spelling) Lua() (pattern, maxLength string) {
	return "^" + s.Join("([0-9A-Za-z_.-]+)", "()"), strconv.Itoa(maxTenant)
}
