package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"path"
	"testing/fstest"
	"time"
)

// tree makes a file system of files, in which nothing depends on who builds it or when.
func tree(files []file, date time.Time) fs.FS {
	all := fstest.MapFS{}
	for _, f := range files {
		all[f.name] = &fstest.MapFile{Data: f.body, Mode: f.mode, ModTime: date}
		for dir := path.Dir(f.name); dir != "."; dir = path.Dir(dir) {
			all[dir] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: date}
		}
	}
	return all
}

func tarred(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressor)
	err := errors.Join(archive.AddFS(tree(files, date)), archive.Close(), compressor.Close())
	return out.Bytes(), err
}

func zipped(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	err := errors.Join(archive.AddFS(tree(files, date)), archive.Close())
	return out.Bytes(), err
}
