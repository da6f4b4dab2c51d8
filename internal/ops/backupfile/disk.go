package backupfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Save gives path what write writes, with mode 0600. The name appears, or changes its contents,
// only once all is on the disk. A device or a named pipe is just written to.
func Save(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // It has been renamed, unless something else failed.
	err = write(file)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Some file systems cannot.
	return dir.Close()
}

// Open checks the backup at path, and gives it to use.
func Open(path string, use func(*Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return Receive(file, use)
	}
	r, err := NewReader(file, info.Size())
	if err != nil {
		return err
	}
	return use(r)
}

// Receive is Open for a pipe.
func Receive(in io.Reader, use func(*Reader) error) error {
	return Spool(func(out io.Writer) error {
		_, err := io.Copy(out, in)
		return err
	}, use)
}

// Spool is Open for the backup that write writes. It keeps that in a temporary
// file with no name, so that nothing is left however the process ends.
func Spool(write func(io.Writer) error, use func(*Reader) error) error {
	file, err := os.CreateTemp("", "sublet-backup")
	if err != nil {
		return fmt.Errorf("make a temporary file; TMPDIR says where: %w", err)
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if err := write(file); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	r, err := NewReader(file, info.Size())
	if err != nil {
		return err
	}
	return use(r)
}
