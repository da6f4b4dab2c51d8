package tenants

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// On disk an app has a folder of files that never change. Each holds the records of one save, and
// small ones are joined now and then. As records merge in any order, gateways need no lock to share it.
//
// In format 1 a file is the header, a line for each tenant with its id, a space and its record, and
// a line with the SHA-256 of all that. Its name starts with the highest version in it.
const (
	header    = "sublet tenants 1\n"
	fileEnd   = ".tenants"
	partEnd   = ".part"
	sumLength = 2*sha256.Size + 1
	mostFiles = 24
)

var errDamaged = errors.New("it is damaged, or was written by a newer sublet")

// A file is one of a folder's.
type file struct {
	path   string
	newest int64
}

func listFiles(folder string) (files []file, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		switch filepath.Ext(path) {
		case fileEnd:
			version, _, _ := strings.Cut(entry.Name(), "-")
			newest, _ := strconv.ParseInt(version, 10, 64)
			files = append(files, file{path, newest})
		case partEnd:
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour { // Its writer was killed.
				_ = os.Remove(path)
			}
		}
	}
	return files, err
}

// readFile merges a file's records into some others.
func readFile(path string, into map[string]record) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	end := max(len(content)-sumLength, 0)
	lines, ok := strings.CutPrefix(string(content[:end]), header)
	if !ok || string(content[end:]) != sumOf(content[:end]) {
		return errDamaged
	}
	for line := range strings.Lines(lines) {
		tenant, text, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		r, ok := parseRecord(text)
		if !ok {
			return errDamaged
		}
		into[tenant] = into[tenant].merge(r)
	}
	return nil
}

func sumOf(content []byte) string { return fmt.Sprintf("%x\n", sha256.Sum256(content)) }

// A damage is the files that could not be read.
type damage struct {
	paths []string
	cause error
	// newest is the highest version that was ever saved. A backend that has it lacks nothing that those files had.
	newest int64
}

// load returns the records in some folders, and what could not be read, if anything.
func load(folders []string) (map[string]record, *damage) {
	records, found := map[string]record{}, damage{}
	for _, folder := range folders {
		if _, err := os.Stat(folder); err != nil {
			continue
		}
		for seen, again := map[string]bool{}, true; again; {
			files, err := listFiles(folder)
			if err != nil {
				found = damage{append(found.paths, folder), err, math.MaxInt64}
			}
			// Another gateway may be joining files into one that this listing lacks.
			files = slices.DeleteFunc(files, func(f file) bool { return seen[f.path] })
			again = len(files) > 0
			for _, f := range files {
				seen[f.path] = true
				found.newest = max(found.newest, f.newest)
				if err := readFile(f.path, records); err != nil && !errors.Is(err, fs.ErrNotExist) {
					found.paths, found.cause = append(found.paths, f.path), err
				}
			}
		}
	}
	if found.paths == nil {
		return records, nil
	}
	return records, &found
}

// removed reports whether none of the damaged files is left.
func (d *damage) removed() bool {
	return !slices.ContainsFunc(d.paths, func(path string) bool {
		_, err := os.Lstat(path)
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// setAside keeps damaged files from being read again.
func setAside(paths []string) {
	for _, path := range paths {
		_ = os.Rename(path, path+".damaged") // If it stays, the next start checks it against the backend again.
	}
}

// writeFile adds a file to a folder. It is there whole or not at all, even after a power cut.
func writeFile(folder string, records map[string]record) error {
	content, newest := []byte(header), int64(0)
	for tenant, r := range records {
		content = fmt.Appendf(content, "%s %s\n", tenant, r.text())
		newest = max(newest, r.newest())
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	part, err := os.CreateTemp(folder, "*"+partEnd) // with mode 0600
	if err != nil {
		return err
	}
	_, err = part.Write(append(content, sumOf(content)...))
	if err = errors.Join(err, part.Sync(), part.Close()); err == nil {
		err = os.Rename(part.Name(), filepath.Join(folder, fmt.Sprintf("%d-%s%s", newest, rand.Text()[:12], fileEnd)))
	}
	if err != nil {
		_ = os.Remove(part.Name())
		return err
	}
	if dir, err := os.Open(folder); err == nil {
		_ = dir.Sync() // Not every system can.
		dir.Close()
	}
	return nil
}

// save adds some records to a folder. all returns every record, for a folder that has lost its files.
func save(folder string, records map[string]record, all func() map[string]record) error {
	files, _ := listFiles(folder)
	if len(files) == 0 {
		return writeFile(folder, all())
	}
	var joined, damaged []string
	for _, path := range toJoin(files) {
		switch err := readFile(path, records); {
		case err == nil:
			joined = append(joined, path)
		case !errors.Is(err, fs.ErrNotExist):
			damaged = append(damaged, path)
		}
	}
	if damaged != nil {
		for tenant, r := range all() {
			records[tenant] = records[tenant].merge(r)
		}
	}
	if err := writeFile(folder, records); err != nil {
		return err
	}
	setAside(damaged)
	for _, path := range joined {
		_ = os.Remove(path) // Another gateway may have joined it too.
	}
	return nil
}

// toJoin picks the smallest files, if there are too many. It takes a large one only
// with as much of others, so that each record is rewritten just a few times.
func toJoin(files []file) (paths []string) {
	if len(files) < mostFiles {
		return nil
	}
	sizes, total := map[string]int64{}, int64(0)
	for _, f := range files {
		if info, err := os.Stat(f.path); err == nil {
			sizes[f.path] = info.Size()
		}
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(sizes[a.path], sizes[b.path]) })
	for i, f := range files {
		if i >= 2 && sizes[f.path] > total {
			break
		}
		paths, total = append(paths, f.path), total+sizes[f.path]
	}
	return paths
}
