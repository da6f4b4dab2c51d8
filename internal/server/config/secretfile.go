package config

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxSecretSize = 64 << 10

// secretFile returns what ${file:PATH} stands for. Each file is read once, so that one
// which is replaced meanwhile cannot give the settings and their digest different values.
func (v value) secretFile(path string) (string, error) {
	switch {
	case path == "" || path != strings.TrimSpace(path):
		return "", v.errorf("write the path right after the colon, with no space around it, as in ${file:/run/secrets/billing}")
	case strings.Contains(path, "${") || strings.HasPrefix(path, "~/"):
		return "", v.errorf("nothing is expanded inside ${file:PATH}; write the path out, whole or from %s", v.doc.dir)
	}
	path = v.doc.resolve(path)
	if secret, read := v.doc.secrets[path]; read {
		return secret, nil
	}
	secret, err := readSecret(path)
	if err != nil {
		return "", v.errorf("cannot use the file %q: %v", path, err)
	}
	v.doc.secrets[path] = secret
	return secret, nil
}

// readSecret returns a file's only line. Its errors show nothing of that.
func readSecret(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", withoutPath(err)
	case !info.Mode().IsRegular(): // A pipe would hold up a reload for good.
		return "", errors.New("it is not a regular file")
	case info.Size() > maxSecretSize:
		return "", fmt.Errorf("it is larger than %d KiB, and must hold only the value", maxSecretSize>>10)
	}
	content, err := readBounded(path)
	if err != nil {
		return "", err
	}
	secret := strings.TrimPrefix(string(content), "\ufeff")
	secret = strings.TrimSuffix(strings.TrimSuffix(secret, "\n"), "\r")
	switch {
	case strings.TrimSpace(secret) == "":
		return "", errors.New("it is empty")
	case !utf8.ValidString(secret) || strings.Contains(secret, "\x00"):
		return "", errors.New("it is not UTF-8 text; save it as that, and write random bytes as hex")
	case strings.ContainsFunc(secret, unicode.IsControl):
		return "", errors.New("it holds a second line, a tab or another control character; leave only the value, on one line")
	case strings.TrimFunc(secret, func(r rune) bool { return r == ' ' || invisible(r) }) != secret:
		return "", errors.New("its value starts or ends with a space or an invisible character; remove that")
	}
	return secret, nil
}
