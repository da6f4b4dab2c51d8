package config

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// No error in this file repeats the value: any of them may be a misplaced secret.

// text returns a scalar as it was written, with ${NAME} expanded. It is never empty.
func (v value) text() (string, error) {
	if v.node.Kind != yaml.ScalarNode {
		return "", v.errorf("must be a single value; quote it if it starts with [ or {")
	}
	if isNull(v.node) {
		return "", v.errorf("has no value; quote one that is null or starts with #, & or ~")
	}
	if v.node.Style == 0 && strings.TrimFunc(v.node.Value, pasted) != v.node.Value {
		return "", v.errorf("starts or ends with a curly quote or an invisible character; remove it, or put the value in straight quotes")
	}
	s, err := v.expand(v.node.Value)
	switch {
	case err != nil:
		return "", err
	case s == "":
		return "", v.errorf("is empty")
	case strings.ContainsFunc(s, unicode.IsControl):
		return "", v.errorf("holds a line break or another control character")
	}
	return s, nil
}

// pasted reports whether r is what a web page or a word processor leaves around
// a value. YAML would make it part of a password.
func pasted(r rune) bool { return invisible(r) || unicode.In(r, unicode.Pi, unicode.Pf) }

func invisible(r rune) bool { return r != ' ' && unicode.In(r, unicode.Zs, unicode.Cf) }

// expand replaces each ${NAME} and ${file:PATH}, and turns $${ into ${. What those hold is
// not read again, either for variables or as YAML.
func (v value) expand(s string) (string, error) {
	if v.doc.literal {
		return s, nil
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(s, "${")
		if err := v.checkUnexpanded(before); err != nil {
			return "", err
		}
		out.WriteString(before)
		if !found {
			return out.String(), nil
		}
		if strings.HasSuffix(before, "$") {
			out.WriteByte('{')
			s = after
			continue
		}
		reference, rest, closed := strings.Cut(after, "}")
		if !closed {
			return "", v.errorf(badReference)
		}
		content, err := v.lookUp(reference)
		if err != nil {
			return "", err
		}
		v.doc.budget -= len(content)
		if v.doc.budget < 0 {
			return "", v.errorf("the file is too large once its variables are expanded")
		}
		out.WriteString(content)
		s = rest
	}
}

const badReference = "${ must be followed by a variable's name and }, or by file:PATH}; write $${ for a literal ${"

// lookUp returns what the text between ${ and } stands for.
func (v value) lookUp(reference string) (string, error) {
	if path, isFile := strings.CutPrefix(reference, "file:"); isFile {
		return v.secretFile(path)
	}
	if reference == "" || strings.ContainsFunc(reference, func(r rune) bool { return !isWordChar(r) }) {
		return "", v.errorf(badReference)
	}
	content, ok := v.doc.env(reference)
	if !ok {
		return "", v.errorf("the environment variable %s is not set", reference)
	}
	return content, nil
}

// checkUnexpanded refuses text that names a variable as a shell, Kubernetes or Windows would.
// Taken as written, it would make a password that anyone can guess. Only a variable that
// is set counts, since a real password may hold a $. Shells always set the one named _.
func (v value) checkUnexpanded(text string) error {
	if !strings.ContainsAny(text, "$%") {
		return nil
	}
	for _, match := range regexp.MustCompile(`\$(\w+)|\$\((\w+)\)|%(\w{3,})%`).FindAllStringSubmatch(text, -1) {
		name := cmp.Or(match[1], match[2], match[3])
		if _, set := v.doc.env(name); set && name != "_" {
			return v.errorf(`an environment variable is read only in the form "${%s}"; if the text is meant as written, put it in a variable and read that`, name)
		}
	}
	return nil
}

func (v value) filePath() (string, error) {
	s, err := v.text()
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(s, "~/") {
		return "", v.errorf("~ is not expanded here; write ${HOME}")
	}
	return v.doc.resolve(s), nil
}

func (v value) boolean() (bool, error) {
	s, err := v.text()
	if err != nil {
		return false, err
	}
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, v.errorf("must be true or false")
}

func (v value) integer() (int, error) {
	s, err := v.text()
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(s)
	if err != nil {
		return 0, v.errorf("must be a whole number")
	}
	return n, nil
}

func between(low, high int) func(value) (int, error) {
	return func(v value) (int, error) {
		n, err := v.integer()
		if err == nil && (n < low || n > high) {
			return 0, v.errorf("must be from %d to %d", low, high)
		}
		return n, err
	}
}

func (v value) duration() (time.Duration, error) {
	s, err := v.text()
	if err != nil {
		return 0, err
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, v.errorf("must be a duration above zero with a unit, such as 500ms, 10s or 2m")
	}
	return d, nil
}

// sizeFrom reads a size of at least low, a whole number of kb or mb. As in
// redis.conf, k, m and g count in thousands, and kb, mb and gb in 1024s.
func sizeFrom(low int64) func(value) (int64, error) {
	units := map[string]int64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}
	return func(v value) (int64, error) {
		s, err := v.text()
		if err != nil {
			return 0, err
		}
		suffix := strings.TrimLeft(s, "0123456789")
		n, err := strconv.ParseInt(strings.TrimSuffix(s, suffix), 10, 64)
		unit, known := units[strings.ToLower(strings.TrimSpace(suffix))]
		if err != nil || !known || n > math.MaxInt64/unit {
			return 0, v.errorf("must be a size such as 256mb: a whole number, then k, kb, m, mb, g or gb")
		}
		if n*unit < low {
			if low < 1<<20 {
				return 0, v.errorf("must be at least %dkb", low>>10)
			}
			return 0, v.errorf("must be at least %dmb", low>>20)
		}
		return n * unit, nil
	}
}
