package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// identify settles the version, and the date that every file gets.
func (r *release) identify(ctx context.Context) error {
	commit, err := r.output(ctx, nil, "git", "log", "-1", "--format=%ct %h")
	stamp, hash, _ := strings.Cut(commit, " ")
	seconds, _ := strconv.ParseInt(stamp, 10, 64)
	r.date = time.Unix(seconds, 0).UTC()
	if err != nil {
		r.date = time.Now().UTC()
	}
	if r.version == "" && err != nil {
		return fmt.Errorf("outside a clone, give the version, as in `make dist VERSION=v1.2.0`: %w", err)
	}
	if r.version == "" {
		r.version = r.describe(ctx, hash)
	}
	r.version = "v" + strings.TrimPrefix(r.version, "v")
	if !regexp.MustCompile(`^v\d+\.\d+\.\d+(-[\w.]+)?(\+[\w.]+)?$`).MatchString(r.version) || strings.Contains(r.version, "_") {
		return errors.New("a version is like v1.2.0 or v1.2.0-rc.1")
	}
	return nil
}

// describe names a commit so that dpkg sorts it after its last tag, and before the next.
func (r *release) describe(ctx context.Context, hash string) string {
	tag, err := r.output(ctx, nil, "git", "describe", "--tags", "--abbrev=0", "--match", "v[0-9]*")
	if err != nil {
		tag = "v0.0.0"
	}
	var marks []string
	if exact, _ := r.output(ctx, nil, "git", "describe", "--tags", "--exact-match", "--match", tag); exact == "" {
		marks = []string{r.date.Format("20060102150405"), hash}
	}
	if changes, _ := r.output(ctx, nil, "git", "status", "--porcelain"); changes != "" {
		marks = append(marks, "dirty")
	}
	return strings.TrimSuffix(tag+"+"+strings.Join(marks, "."), "+")
}

// debianVersion sorts a pre-release before its release.
func debianVersion(version string) string { return strings.Replace(version[1:], "-", "~", 1) }

// output runs a program in the source directory.
func (r *release) output(ctx context.Context, env []string, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = r.source, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
