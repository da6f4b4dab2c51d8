package main

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/cli"
)

const versionVariable = "github.com/sublet/sublet/internal/cli.release"

// contents are what every kind of package holds.
type contents struct {
	files     []file // the program, its completions and, on Linux, its unit
	documents []file
}

func (r *release) gather(ctx context.Context, p platform) (c contents, err error) {
	env := []string{"GOOS=" + p.os, "GOARCH=" + p.arch}
	if !r.quick {
		env = append(env, "CGO_ENABLED=0", "GOFLAGS=-trimpath")
	}
	program, err := r.compile(ctx, p, env)
	if err != nil {
		return c, err
	}
	c.files = []file{program}
	if p.os == "linux" {
		c.files = append(c.files, file{"sublet.service", 0o644, unit})
	}
	if c.documents, err = r.documents(); err != nil {
		return c, err
	}
	licences, err := r.licences(ctx, env)
	if err != nil {
		return c, err
	}
	c.documents = append(c.documents, licences)
	for shell, name := range map[string]string{"bash": "sublet.bash", "zsh": "_sublet", "fish": "sublet.fish", "powershell": "sublet.ps1"} {
		var script, complaint bytes.Buffer
		if cli.Main(ctx, []string{"completion", shell}, &script, &complaint) != 0 {
			return c, fmt.Errorf("completion for %s: %s", shell, &complaint)
		}
		c.files = append(c.files, file{"completions/" + name, 0o644, script.Bytes()})
	}
	return c, nil
}

func (r *release) compile(ctx context.Context, p platform, env []string) (file, error) {
	program := file{name: "sublet", mode: 0o755}
	if p.os == "windows" {
		program.name += ".exe"
	}
	dir, err := os.MkdirTemp("", "sublet-dist-")
	if err != nil {
		return program, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, program.name)
	if _, err := r.output(ctx, env, "go", "build", "-ldflags", "-s -w -X "+versionVariable+"="+r.version, "-o", path, "./cmd/sublet"); err != nil {
		return program, err
	}
	program.body, err = os.ReadFile(path)
	return program, err
}

// documents returns the manual, and the files for Prometheus and Grafana that it names.
func (r *release) documents() (files []file, err error) {
	source := os.DirFS(r.source)
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE*", "docs", "deploy"} {
		matches, _ := fs.Glob(source, pattern)
		for _, match := range matches {
			err := fs.WalkDir(source, match, func(name string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				body, err := fs.ReadFile(source, name)
				files = append(files, file{name, 0o644, body})
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}

// licences collects the notices that Go, each linked module and the dashboard's libraries ask to be passed on.
func (r *release) licences(ctx context.Context, env []string) (file, error) {
	notices := file{name: "THIRD-PARTY-LICENSES", mode: 0o644}
	goroot, err := r.output(ctx, env, "go", "env", "GOROOT")
	if err != nil {
		return notices, err
	}
	list, err := r.output(ctx, env, "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}={{.Dir}}{{end}}{{end}}", "./cmd/sublet")
	if err != nil {
		return notices, err
	}
	for _, module := range slices.Compact(slices.Sorted(strings.SplitSeq("Go="+goroot+"\ndashboard="+filepath.Join(r.source, "internal/server/dashboard/web/lib")+"\n"+list, "\n"))) {
		name, dir, found := strings.Cut(module, "=")
		for _, pattern := range []string{"LICEN[CS]E*", "COPYING*", "NOTICE*", "*-LICENSE.txt"} {
			matches, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, match := range matches {
				if text, err := os.ReadFile(filepath.Join(dir, match)); found && err == nil {
					notices.body = fmt.Appendf(notices.body, "==== %s: %s\n\n%s\n", name, match, text)
				}
			}
		}
	}
	return notices, nil
}
