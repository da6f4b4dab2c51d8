// Package backupfile frames a backup: a line with the version, records that are each a
// RESP array of strings, and a line with the SHA-256 of all that. It does not know what
// the records mean. docs/backup.md has the whole format.
package backupfile

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	magic     = "sublet-backup "
	firstLine = magic + "1\n"
	// lastLineSize is that of what lastLine returns.
	lastLineSize = int64(len("sha256:\n") + 2*sha256.Size)
	bufferSize   = 256 << 10
)

// ErrDamaged is in the error for a backup that is not as it was written, or makes no sense.
var ErrDamaged = errors.New("the backup is damaged")

func lastLine(sum hash.Hash) string { return fmt.Sprintf("sha256:%x\n", sum.Sum(nil)) }

// A Writer writes a backup. Until Finish has returned, no reader accepts what it has written.
type Writer struct {
	out *bufio.Writer
	sum hash.Hash
}

// NewWriter writes nothing to out before it has many records, or is finished.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{sum: sha256.New()}
	w.out = bufio.NewWriterSize(io.MultiWriter(out, w.sum), bufferSize)
	_, _ = w.out.WriteString(firstLine)
	return w
}

// Write adds a record. After an error, every later call fails too.
func (w *Writer) Write(words ...string) error {
	_, err := w.out.Write(resp.AppendCommand(w.out.AvailableBuffer(), words...))
	return err
}

// Finish adds the checksum.
func (w *Writer) Finish() error {
	if err := w.out.Flush(); err != nil {
		return err
	}
	_, _ = w.out.WriteString(lastLine(w.sum))
	return w.out.Flush()
}

// A Reader is a backup whose checksum is right.
type Reader struct {
	from io.ReaderAt
	size int64 // of the records
}

// NewReader reads all of a backup, to check its version and its checksum.
func NewReader(from io.ReaderAt, size int64) (*Reader, error) {
	start, err := io.ReadAll(io.NewSectionReader(from, 0, min(size, 32)))
	if err != nil {
		return nil, err
	}
	line, _, whole := strings.Cut(string(start), "\n")
	version, ours := strings.CutPrefix(line, magic)
	switch {
	case !ours:
		return nil, errors.New("this is not a backup that `sublet backup` has made")
	case whole && line+"\n" != firstLine:
		return nil, fmt.Errorf("the backup has the format %q, and this sublet reads format 1: restore it with a newer sublet", version)
	case size < int64(len(firstLine))+lastLineSize:
		return nil, fmt.Errorf("%w: it is cut short", ErrDamaged)
	}
	sum, body := sha256.New(), size-lastLineSize
	if _, err := io.Copy(sum, io.NewSectionReader(from, 0, body)); err != nil {
		return nil, err
	}
	end, err := io.ReadAll(io.NewSectionReader(from, body, lastLineSize))
	switch {
	case err != nil:
		return nil, err
	case !bytes.HasPrefix(end, []byte("sha256:")):
		return nil, fmt.Errorf("%w: it does not end in a checksum, so it is cut short or was never finished", ErrDamaged)
	case string(end) != lastLine(sum):
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}
	return &Reader{from, body - int64(len(firstLine))}, nil
}

// Each gives visit every record, which has at least one word. The slice is reused, and its strings are not.
func (r *Reader) Each(visit func(words []string) error) error {
	in := io.NewSectionReader(r.from, int64(len(firstLine)), r.size)
	var parser resp.Parser
	var args [][]byte
	var words []string
	buf, start := make([]byte, 0, bufferSize), 0
	for {
		found, size, err := parser.Next(buf[start:], resp.LoggedIn(), args[:0])
		if err != nil || (size > 0 && (len(found) == 0 || buf[start] != '*')) {
			return fmt.Errorf("%w: a record is malformed", ErrDamaged)
		}
		if size == 0 {
			buf = buf[:copy(buf, buf[start:])]
			start = 0
			buf = slices.Grow(buf, bufferSize/2)
			n, err := in.Read(buf[len(buf):cap(buf)])
			buf = buf[:len(buf)+n]
			switch {
			case n > 0:
				continue
			case !errors.Is(err, io.EOF):
				return err
			case len(buf) > 0:
				return fmt.Errorf("%w: its last record is cut short", ErrDamaged)
			}
			return nil
		}
		args, words = found, words[:0]
		start += size
		for _, arg := range args {
			words = append(words, string(arg))
		}
		if err := visit(words); err != nil {
			return err
		}
	}
}
