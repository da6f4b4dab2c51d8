package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

//go:embed sublet.service
var unit []byte

//go:embed debian
var debian embed.FS

// deb has nfpm build the package that debian/nfpm.yaml describes.
func (r *release) deb(ctx context.Context, p platform, c contents) ([]byte, error) {
	nfpm, err := r.output(ctx, nil, "go", "tool", "-C", "packaging/tools", "-n", "nfpm")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "sublet-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := errors.Join(os.CopyFS(dir, debian), os.CopyFS(dir, tree(slices.Concat(c.files, under("doc", c.documents)), r.date))); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, nfpm, "package", "--config", "debian/nfpm.yaml", "--target", "sublet.deb")
	cmd.Dir = dir
	cmd.Env = []string{"VERSION=" + debianVersion(r.version), "ARCH=" + p.arch, fmt.Sprint("SOURCE_DATE_EPOCH=", r.date.Unix())}
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("nfpm: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, "sublet.deb"))
}
