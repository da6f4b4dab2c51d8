package lua

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Tag starts the stored name of each library and function of one namespace.
// Those names are global on a server, hold only letters, digits and _, and are
// compared in any letter case.
type Tag string

// TagOf returns a namespace's tag. The 1 is the version of the library format.
// Every _ in it but the last two is followed by hex, so no tag starts another.
func TagOf(name keyspace.Name) Tag {
	tag := []byte("sublet1_")
	for _, c := range []byte(name.String()) {
		if c-'a' <= 'z'-'a' || c-'0' <= 9 {
			tag = append(tag, c)
		} else {
			tag = fmt.Appendf(tag, "_%02x", c)
		}
	}
	return Tag(append(tag, "__"...))
}

// PatternOfApp matches the libraries of an app and of its tenants, and some others.
func PatternOfApp(app keyspace.Name) string { return strings.TrimSuffix(string(TagOf(app)), "_") + "*" }

// OwnerOfLibrary returns the namespace whose tag starts a stored name.
func OwnerOfLibrary(stored string) (keyspace.Name, bool) {
	tag, _, _ := strings.Cut(stored, "__")
	var login []byte
	for i, part := range strings.Split(tag, "_")[1:] {
		if i > 0 {
			escaped, _ := hex.DecodeString(part[:min(2, len(part))])
			login, part = append(login, escaped...), part[min(2, len(part)):]
		}
		login = append(login, part...)
	}
	owner, err := keyspace.Parse(string(login))
	return owner, err == nil && strings.HasPrefix(stored, string(TagOf(owner)))
}

// Tenants returns the pattern of the libraries of an app's tenants, given the app's tag.
func (t Tag) Tenants() string { return strings.TrimSuffix(string(t), "_") + "2e*" }

// Join returns the stored form of a name or pattern.
func (t Tag) Join(name string) string { return string(t) + name }

// Strip takes the tag out of a name, or out of an error that quotes names.
func (t Tag) Strip(text string) string { return strings.ReplaceAll(text, string(t), "") }

// A stored library holds the client's code in a comment on its second line.
const sourceStart, sourceEnd = "\n--[[", "]]"

// WrapLibrary confines a function library, and returns it with its bare name.
func WrapLibrary(code string, tag Tag, globals string) (wrapped, name string, err error) {
	if len(code) > MaxSize {
		return "", "", errTooLarge
	}
	_, body, _ := strings.Cut(code, "\n")
	name, err = NameOfLibrary(code)
	if err != nil {
		return "", "", err
	}
	p := newPrelude(body, globals)
	block := fill("library", "TAG", "'"+string(tag)+"'", "ENTER", builtin().lua["enter"], "STAND_INS", p.standIns(), "GENERAL", p.general())
	return "#!lua name=" + tag.Join(name) + sourceStart + base64.StdEncoding.EncodeToString([]byte(code)) + sourceEnd +
		p.around(block+p.alias()), name, nil
}

// RewrapLibrary confines a stored library again, for a server with other globals.
func RewrapLibrary(stored string, tag Tag, globals string) (string, error) {
	wrapped, _, err := WrapLibrary(LibrarySource(stored), tag, globals)
	return wrapped, err
}

// NameOfLibrary returns the name that a library's code gives it.
func NameOfLibrary(code string) (string, error) {
	shebang, _, whole := strings.Cut(code, "\n")
	if !strings.HasPrefix(code, "#!") {
		return "", errors.New("ERR Missing library metadata")
	}
	return libraryName(shebang, whole)
}

// libraryName reads a shebang line as the server would, with the server's errors.
func libraryName(shebang string, whole bool) (string, error) {
	words, size, err := new(resp.Parser).Next([]byte(shebang+"\n"), resp.LoggedIn(), nil)
	if !whole || size == 0 || err != nil || strings.Contains(shebang, "\x00") {
		return "", errors.New("ERR Invalid library metadata")
	}
	name, given := "", false
	for _, word := range words[1:] {
		switch {
		case !strings.HasPrefix(strings.ToLower(string(word)), "name="):
			return "", fmt.Errorf("ERR Invalid metadata value given: %s", word)
		case given:
			return "", errors.New("ERR Invalid metadata value, name argument was given multiple times")
		}
		name, given = string(word[len("name="):]), true
	}
	switch {
	case !given:
		return "", errors.New("ERR Library name was not given")
	case name == "" || strings.ContainsFunc(name, func(r rune) bool { return r > 'z' || !isWordByte(byte(r)) }):
		return "", errors.New("ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long")
	case !strings.EqualFold(string(words[0]), "#!lua"):
		return "", fmt.Errorf("ERR Engine '%s' not found", words[0][2:])
	}
	return name, nil
}

// LibrarySource returns the code that a client gave for a stored library.
func LibrarySource(wrapped string) string {
	_, rest, _ := strings.Cut(wrapped, sourceStart)
	encoded, _, _ := strings.Cut(rest, sourceEnd)
	code, _ := base64.StdEncoding.DecodeString(encoded)
	return string(code)
}

// AppendListing appends the reply to FUNCTION LIST, or a list of functions in
// it, with bare names and the client's own code.
func (t Tag) AppendListing(dst, frame []byte) []byte {
	_, records := resp.Elements(frame)
	dst = append(dst, frame[:len(frame)-len(records)]...)
	for len(records) > 0 {
		var record []byte
		record, records = resp.Cut(records)
		_, fields := resp.Elements(record)
		dst = append(dst, record[:len(record)-len(fields)]...)
		for len(fields) > 0 {
			var name, value []byte
			name, fields = resp.Cut(fields)
			value, fields = resp.Cut(fields)
			dst = t.appendField(append(dst, name...), resp.Decode(name).Text, value)
		}
	}
	return dst
}

func (t Tag) appendField(dst []byte, name string, value []byte) []byte {
	text, _, _ := resp.CutBulk(value)
	switch name {
	case "library_name", "name":
		return resp.AppendBulk(dst, strings.TrimPrefix(string(text), string(t)))
	case "library_code":
		return resp.AppendBulk(dst, LibrarySource(string(text)))
	case "functions":
		return t.AppendListing(dst, value)
	}
	return append(dst, value...)
}
