package keyspace

// A Prefix turns the names in one database of one namespace into stored names.
type Prefix struct {
	start string
	// tenants, if set, takes the place of start for a tenant's name, which is then
	// spelled as in TaggedTenants. That makes the name just as long as start would.
	tenants string
}

// String returns what starts the namespace's own stored names.
func (p Prefix) String() string { return p.start }

// Len returns how much longer a stored name is than its bare form.
func (p Prefix) Len() int { return len(p.start) }

// Append appends the stored form of a key, channel or pattern to dst.
func (p Prefix) Append(dst, name []byte) []byte {
	if p.tenants != "" {
		if tenant, rest, ok := CutTenant(name); ok {
			return TaggedTenants().Append(append(dst, p.tenants...), tenant, rest)
		}
	}
	return append(append(dst, p.start...), name...)
}

// Join returns the stored form of a key, channel or pattern.
func (p Prefix) Join(name string) string {
	if p.tenants == "" {
		return p.start + name
	}
	return string(p.Append(nil, []byte(name)))
}

// Strip returns the bare form of a stored name, if it is the namespace's.
func (p Prefix) Strip(stored []byte) ([]byte, bool) {
	if starts(stored, p.start) {
		name := stored[len(p.start):]
		if p.tenants == "" {
			return name, true
		}
		_, _, misplaced := CutTenant(name)
		return name, !misplaced
	}
	if p.tenants == "" || !starts(stored, p.tenants) {
		return nil, false
	}
	tenant, key, ok := TaggedTenants().Cut(stored[len(p.tenants):])
	if !ok {
		return nil, false
	}
	return Tenants().Append(make([]byte, 0, len(stored)), tenant, key), true
}

func starts(name []byte, start string) bool {
	return len(name) >= len(start) && string(name[:len(start)]) == start
}
