package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"
)

// withDirectories returns files in order, each after its directories.
func withDirectories(files []file) []file {
	byName := map[string]file{}
	for _, f := range files {
		for end, c := range f.name {
			if c == '/' {
				byName[f.name[:end+1]] = file{name: f.name[:end+1], mode: 0o755}
			}
		}
		byName[f.name] = f
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b file) int { return strings.Compare(a.name, b.name) })
}

func (f file) isDir() bool { return strings.HasSuffix(f.name, "/") }

func tarred(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressor)
	for _, f := range withDirectories(files) {
		// dpkg reads no PAX headers.
		header := &tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.body)), ModTime: date, Uname: "root", Gname: "root", Format: tar.FormatGNU}
		if f.isDir() {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.body); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return out.Bytes(), err
}

func zipped(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, f := range slices.DeleteFunc(withDirectories(files), file.isDir) {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: date}
		header.SetMode(fs.FileMode(f.mode))
		w, err := archive.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := w.Write(f.body); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
