// Command packaging builds the archives and Debian packages of a release. It runs at
// the root of a clone, and needs only Go and git: Go builds nfpm, which tools/go.mod pins.
// The same commit gives the same bytes.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const allPlatforms = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64"

// A release is what to build, and from where.
type release struct {
	source, out string
	version     string // such as v1.2.0
	date        time.Time
	// quick shares Go's build cache, by leaving paths and cgo as an ordinary build does.
	quick bool
}

type platform struct{ os, arch string }

// A file is a member of an archive. Its directories are implied.
type file struct {
	name string
	mode fs.FileMode
	body []byte
}

func main() {
	r := release{source: "."}
	flag.StringVar(&r.out, "out", "dist", "the `directory` to write to")
	flag.StringVar(&r.version, "version", "", "the `version`, such as v1.2.0 (default: from git)")
	platforms := flag.String("platforms", allPlatforms, "a `list` of OS/ARCH, with commas between")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := r.make(ctx, *platforms, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "packaging:", err)
		os.Exit(1)
	}
}

func (r *release) make(ctx context.Context, platforms string, log io.Writer) error {
	if err := r.identify(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	var sums bytes.Buffer
	for name := range strings.SplitSeq(platforms, ",") {
		var p platform
		p.os, p.arch, _ = strings.Cut(name, "/")
		if p.arch == "" {
			return fmt.Errorf("%q is not OS/ARCH, such as linux/amd64", name)
		}
		packages, err := r.packages(ctx, p)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, name := range slices.Sorted(maps.Keys(packages)) {
			if err := os.WriteFile(filepath.Join(r.out, name), packages[name], 0o644); err != nil {
				return err
			}
			fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(packages[name]), name)
			fmt.Fprintln(log, filepath.Join(r.out, name))
		}
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), sums.Bytes(), 0o644)
}

// packages returns one platform's packages, by name.
func (r *release) packages(ctx context.Context, p platform) (map[string][]byte, error) {
	c, err := r.gather(ctx, p)
	if err != nil {
		return nil, err
	}
	stem := fmt.Sprintf("sublet_%s_%s_%s", r.version[1:], p.os, p.arch)
	files := under(stem, slices.Concat(c.files, c.documents))
	packages := map[string][]byte{}
	if p.os == "windows" {
		packages[stem+".zip"], err = zipped(files, r.date)
		return packages, err
	}
	if p.os == "linux" {
		if packages[fmt.Sprintf("sublet_%s_%s.deb", r.version[1:], p.arch)], err = r.deb(ctx, p, c); err != nil {
			return nil, err
		}
	}
	packages[stem+".tar.gz"], err = tarred(files, r.date)
	return packages, err
}

func under(dir string, files []file) []file {
	moved := slices.Clone(files)
	for i := range moved {
		moved[i].name = dir + "/" + moved[i].name
	}
	return moved
}
