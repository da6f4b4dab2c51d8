package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/server/config"
)

// parseBeside parses a text in a directory whose file "secret" has the given content.
func parseBeside(t *testing.T, text, content string) (*config.Config, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "secret"), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Parse(filepath.Join(dir, "sublet.yaml"), []byte(text), func(string) (string, bool) { return "", false })
}

func TestASecretFileGivesItsLine(t *testing.T) {
	const want = "s3cret, ${NOT} #expanded"
	for _, content := range []string{want, want + "\n", want + "\r\n", "\ufeff" + want + "\r\n"} {
		c, err := parseBeside(t, "apps:\n  prod.auth:\n    password: ${file:secret}\n", content)
		if err != nil || c.Apps[0].Passwords[0] != want {
			t.Errorf("%q gave %+v, %v", content, c, err)
		}
	}
}

func TestFaultsOfSecretsAndUsersAreNamedAndShowNoSecret(t *testing.T) {
	const fromFile, users = "password: ${file:secret}", "password: s3cret\n    users: "
	for _, c := range []struct{ fields, content, cause string }{
		{"password: ${file:missing}", "", "missing\": no such file"},
		{"password: ${file:.}", "", "not a regular file"},
		{"password: ${file:}", "", "right after the colon"},
		{"password: ${file:${HOME}/secret}", "", "nothing is expanded"},
		{"password: ${file:secret", "", "file:PATH}"},
		{fromFile, "", "it is empty"},
		{fromFile, "\n", "it is empty"},
		{fromFile, "s3cret\n\n", "a second line"},
		{fromFile, "s3cret \r\n", "ends with a space"},
		{fromFile, "\xff\xfes\x003\x00", "not UTF-8"},
		{fromFile, strings.Repeat("s3cret", 20_000), "larger than 64 KiB"},
		{users + "{a: {password: s3cret-a}}", "", "`access` is missing"},
		{users + "{a: {password: s3cret-a, access: admin}}", "", "read or write"},
		{users + "{a.b: {password: s3cret-a, access: read}}", "", "a user's name is"},
		{users + "{a: {password: s3cret, access: read}}", "", "the app's password"},
		{users + "{a: {password: s3cret-a, access: write}, b: {password: s3cret-a, access: read}}", "", "the password of a"},
		{"password: s3cret\n    tenants:\n      secret: s3cret-new, s3cret-old", "", `secret: ["new", "old"]`},
		{"password: s3cret\n    tenants: {secret: []}", "", "has no value"},
	} {
		_, err := parseBeside(t, "apps:\n  prod.auth:\n    "+c.fields, c.content)
		if err == nil || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %v, want %q", c.fields, err, c.cause)
		}
	}
}
