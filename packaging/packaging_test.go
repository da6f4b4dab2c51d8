//go:build linux

package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin") // dpkg insists on those.
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q is missing from:\n%s", want, text)
	}
}

// dpkg works on a root of the test's own, and leaves the system alone.
func dpkg(t *testing.T, root string, args ...string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Join(root, "var/lib/dpkg/updates"), 0o755))
	run(t, root, "dpkg", append([]string{"--root", root, "--log", os.DevNull, "--force-script-chrootless", "--force-not-root", "--force-depends"}, args...)...)
}

func TestThePackagesInstallAndServe(t *testing.T) {
	if _, err := exec.LookPath("dpkg"); err != nil {
		t.Skip("dpkg is not installed")
	}
	r := release{source: "..", out: t.TempDir(), version: "1.2.0-rc.1", quick: true}
	must(t, r.make(t.Context(), "linux/"+runtime.GOARCH, io.Discard))
	if sums := run(t, r.out, "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, ": OK") != 2 {
		t.Errorf("the checksums cover:\n%s", sums)
	}
	stem := "sublet_1.2.0-rc.1_linux_" + runtime.GOARCH
	run(t, r.out, "tar", "xzf", stem+".tar.gz")
	contains(t, run(t, r.out, "./"+stem+"/sublet", "version"), "sublet v1.2.0-rc.1 ")
	contains(t, read(t, filepath.Join(r.out, stem, "THIRD-PARTY-LICENSES")), "github.com/spf13/cobra")
	contains(t, read(t, filepath.Join(r.out, stem, "THIRD-PARTY-LICENSES")), "uplot-LICENSE.txt")

	deb := filepath.Join(r.out, "sublet_1.2.0-rc.1_"+runtime.GOARCH+".deb")
	contains(t, run(t, r.out, "dpkg-deb", "--field", deb, "Version"), "1.2.0~rc.1")
	root := t.TempDir()
	config := filepath.Join(root, "etc/sublet/sublet.yaml")
	dpkg(t, root, "--install", deb)
	first := read(t, config)
	if info, err := os.Stat(config); err != nil || info.Mode().Perm()&0o007 != 0 {
		t.Errorf("the config is open to all: %v", err)
	}
	contains(t, read(t, filepath.Join(root, "usr/share/bash-completion/completions/sublet")), "__start_sublet")
	dpkg(t, root, "--install", deb)
	if read(t, config) != first {
		t.Error("an upgrade changed the config")
	}
	serve(t, root)
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		run(t, root, "systemd-analyze", "security", "--offline=true", "--threshold=15", filepath.Join(root, "usr/lib/systemd/system/sublet.service"))
	}

	dpkg(t, root, "--purge", "sublet")
	if _, err := os.Stat(config); err == nil {
		t.Error("a purge left the secrets")
	}
	must(t, os.Remove(filepath.Join(root, "var/lib/sublet/redis/lock"))) // The data stays.
	dpkg(t, root, "--install", deb)
	if read(t, config) == first {
		t.Error("two installations have the same secrets")
	}
}

// serve runs the unit's own command, with its paths under root and on free ports.
func serve(t *testing.T, root string) {
	config := filepath.Join(root, "etc/sublet/sublet.yaml")
	text := strings.ReplaceAll(read(t, config), `"/var/lib/sublet"`, `"`+root+`/var/lib/sublet"`)
	text = regexp.MustCompile(`"127.0.0.1:\d+"`).ReplaceAllString(text, `"127.0.0.1:0"`)
	contains(t, text, root)
	if t.Failed() {
		t.FailNow()
	}
	must(t, os.WriteFile(config, []byte(text), 0o600))
	start := regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(read(t, filepath.Join(root, "usr/lib/systemd/system/sublet.service")))[1]
	words := strings.Fields(start)
	for i, word := range words {
		if filepath.IsAbs(word) {
			words[i] = root + word
		}
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = root, []string{"PATH=" + filepath.Dir(redistest.Default(t).Path)}
	gateway := proctest.Start(t, cmd)
	gateway.AwaitLog("msg=serving")
	c := redistest.Dial(t, regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(gateway.Log())[1])
	c.Want("AUTH prod.app "+regexp.MustCompile(`password: "(\w+)"`).FindStringSubmatch(text)[1], "+OK")
	c.Want("SET k v", "+OK")
	c.Want("GET k", `"v"`)
	gateway.Signal(syscall.SIGTERM)
	must(t, gateway.Wait())
}

func TestTheSameContentsGiveTheSameBytes(t *testing.T) {
	r := release{source: "..", version: "v1.2.0", date: time.Unix(1e9, 0)}
	c := contents{documents: []file{{"README.md", 0o644, nil}, {"docs/a.md", 0o644, nil}}}
	for _, name := range []string{"sublet", "sublet.service", "completions/sublet.bash", "completions/sublet.fish", "completions/_sublet"} {
		c.files = append(c.files, file{name, 0o644, []byte(name)})
	}
	build := func(umask int) [][]byte {
		defer syscall.Umask(syscall.Umask(umask))
		deb, debErr := r.deb(t.Context(), platform{"linux", "arm64"}, c)
		tarball, tarErr := tarred(c.files, r.date)
		archive, zipErr := zipped(c.files, r.date)
		must(t, errors.Join(debErr, tarErr, zipErr))
		return [][]byte{deb, tarball, archive}
	}
	first := build(0o022)
	time.Sleep(time.Second) // The formats count whole seconds.
	slices.Reverse(c.files)
	if !slices.EqualFunc(first, build(0o077), bytes.Equal) {
		t.Error("the time, the umask or the order of the files changed a package")
	}
}

func TestVersionsFollowTheHistory(t *testing.T) {
	dir := t.TempDir()
	git := func(args ...string) {
		run(t, dir, "git", append([]string{"-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"}, args...)...)
	}
	wantVersion := func(pattern string) {
		t.Helper()
		r := release{source: dir}
		if err := r.identify(t.Context()); err != nil || !regexp.MustCompile("^"+pattern+"$").MatchString(r.version) {
			t.Errorf("got %s and %v, want %s", r.version, err, pattern)
		}
	}
	git("init")
	git("commit", "--allow-empty", "-m", "one")
	wantVersion(`v0\.0\.0\+\d{14}\.\w+`)
	git("tag", "v1.2.0")
	wantVersion(`v1\.2\.0`)
	must(t, os.WriteFile(filepath.Join(dir, "new"), nil, 0o600))
	wantVersion(`v1\.2\.0\+dirty`)
	git("commit", "--allow-empty", "-m", "two")
	wantVersion(`v1\.2\.0\+\d{14}\.\w+\.dirty`)
	if err := (&release{source: dir, version: "1.2 -X"}).identify(t.Context()); err == nil {
		t.Error("a bad version was taken")
	}
}

func TestZip(t *testing.T) {
	data, err := zipped([]file{{"sublet/sublet.exe", 0o755, []byte("program")}}, time.Now())
	must(t, err)
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	f, err := archive.Open("sublet/sublet.exe")
	must(t, err)
	body, err := io.ReadAll(f)
	must(t, err)
	contains(t, string(body), "program")
}
