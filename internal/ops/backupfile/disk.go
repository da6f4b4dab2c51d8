package backupfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Save gives path what write writes, with mode 0600. The name appears, or changes its contents, only once
// all is on the disk. It replaces only an empty file, or a backup whose first record mayReplace accepts.
func Save(path string, mayReplace func(first []string) error, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path, mayReplace); err != nil {
		return err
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
	if err := checkReplaceable(path, mayReplace); err != nil { // Writing may have taken long.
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

func checkReplaceable(path string, mayReplace func(first []string) error) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory: name a file in it", path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file: for a pipe or a device, use -o - and redirect that", path)
	case info.Size() == 0:
		return nil
	}
	first, err := firstRecord(path)
	if err == nil {
		err = mayReplace(first)
	}
	if err != nil {
		return fmt.Errorf("%s exists, and %w: choose another name, or delete it first", path, err)
	}
	return nil
}

// firstRecord does not check the rest, so that a damaged backup can be replaced by a good one.
func firstRecord(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot be read (%w)", err)
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, bufferSize))
	if err != nil {
		return nil, fmt.Errorf("cannot be read (%w)", err)
	}
	var first []string
	if bytes.HasPrefix(start, []byte(firstLine)) {
		r := Reader{bytes.NewReader(start), int64(len(start) - len(firstLine))}
		_ = r.Each(func(words []string) error { // With any other error, there is no record.
			first = words
			return io.EOF
		})
	}
	if first == nil {
		return nil, errors.New("is not a backup that this sublet can read")
	}
	return first, nil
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
