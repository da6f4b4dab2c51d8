package source

// A Message is all that a producer sent, byte for byte.
type Message struct {
	Subject string // or topic; empty for an entry of a Redis Stream
	Key     []byte
	Value   []byte // nil for a tombstone, and for an entry
	// Fields are a message's headers, or an entry's fields.
	Fields []Field
}

// A Field is a header of a message, or a field of an entry.
type Field struct {
	Name  string
	Value []byte
}

// IsEntry reports whether the message is an entry of a Redis Stream, which has only fields.
func (m *Message) IsEntry() bool { return m.Subject == "" && m.Value == nil && m.Key == nil }
