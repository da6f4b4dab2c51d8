package main

import (
	"bytes"
	"crypto/md5"
	"embed"
	"fmt"
	"slices"
	"text/template"
)

//go:embed sublet.service
var unit []byte

//go:embed debian
var debian embed.FS

func (r *release) deb(p platform, c contents) ([]byte, error) {
	if p.arch != "amd64" && p.arch != "arm64" {
		return nil, fmt.Errorf("no Debian name is known for %s", p.arch)
	}
	files := slices.Concat(under("usr/share/doc/sublet", c.documents), []file{
		{"etc/sublet/", 0o755, nil},
		{"usr/bin/sublet", 0o755, c.program.body},
		{"usr/lib/systemd/system/sublet.service", 0o644, unit},
		{"usr/lib/sysusers.d/sublet.conf", 0o644, []byte("u sublet - - /var/lib/sublet\n")},
		{"usr/lib/tmpfiles.d/sublet.conf", 0o644, []byte("z /etc/sublet/sublet.yaml 0640 root sublet\n")},
		{"usr/share/bash-completion/completions/sublet", 0o644, c.completions["bash"].body},
		{"usr/share/fish/vendor_completions.d/sublet.fish", 0o644, c.completions["fish"].body},
		{"usr/share/zsh/vendor-completions/_sublet", 0o644, c.completions["zsh"].body},
	})
	metadata, err := r.controlFiles(p, files)
	if err != nil {
		return nil, err
	}
	control, err := tarred(under(".", metadata), r.date)
	if err != nil {
		return nil, err
	}
	data, err := tarred(under(".", files), r.date)
	if err != nil {
		return nil, err
	}
	// The container is ar's: a header of fixed columns, and members padded to an even size.
	out := []byte("!<arch>\n")
	for _, member := range []file{{"debian-binary", 0o644, []byte("2.0\n")}, {"control.tar.gz", 0o644, control}, {"data.tar.gz", 0o644, data}} {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", member.name, r.date.Unix(), 0, 0, 0o100000|member.mode, len(member.body))
		out = append(out, member.body...)
		if len(out)%2 == 1 {
			out = append(out, '\n')
		}
	}
	return out, nil
}

func (r *release) controlFiles(p platform, files []file) ([]file, error) {
	var control, sums bytes.Buffer
	kib := 0
	for _, f := range withDirectories(files) {
		kib += 1 + len(f.body)/1024
		if !f.isDir() {
			fmt.Fprintf(&sums, "%x  %s\n", md5.Sum(f.body), f.name)
		}
	}
	t, err := template.ParseFS(debian, "debian/control")
	if err != nil {
		return nil, err
	}
	if err := t.Execute(&control, map[string]any{"Version": debianVersion(r.version), "Arch": p.arch, "KiB": kib}); err != nil {
		return nil, err
	}
	metadata := []file{{"control", 0o644, control.Bytes()}, {"md5sums", 0o644, sums.Bytes()}}
	for _, name := range []string{"postinst", "prerm", "postrm"} {
		script, err := debian.ReadFile("debian/" + name)
		if err != nil {
			return nil, err
		}
		metadata = append(metadata, file{name, 0o755, script})
	}
	return metadata, nil
}
