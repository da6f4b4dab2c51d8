package migrate

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// canaries is how many of the first keys are looked up after every step. Being the coldest, they are evicted first.
const canaries = 32

// A manifest is the keys that must be at a target in the end. There may be millions, so it
// is compressed, and kept in a temporary file if one can be made.
type manifest struct {
	file   *os.File
	packed bytes.Buffer
	packer *flate.Writer
	count  int
	first  []*keyInfo
}

func newManifest() *manifest {
	r := new(manifest)
	out := io.Writer(&r.packed)
	if file, err := os.CreateTemp("", "sublet-adopt"); err == nil {
		_ = os.Remove(file.Name()) // Where an open file can be removed, it then goes however the process ends.
		r.file = file
		out = file
	}
	r.packer, _ = flate.NewWriter(out, flate.BestSpeed) // The level is valid.
	return r
}

func (r *manifest) close() {
	if r.file != nil {
		_ = r.file.Close()
		_ = os.Remove(r.file.Name())
	}
}

// add takes a key's name at the target, and the time from which it may be gone, or 0.
func (r *manifest) add(name string, deadline int64) {
	record := binary.AppendVarint(binary.AppendUvarint(nil, uint64(len(name))), deadline)
	_, _ = r.packer.Write(append(record, name...)) // Close gives the error again.
	r.count++
	if len(r.first) < canaries {
		r.first = append(r.first, &keyInfo{name: name, deadline: deadline})
	}
}

// each gives visit all keys, some at a time. It ends the manifest.
func (r *manifest) each(step func() int, visit func([]*keyInfo) error) error {
	if err := r.packer.Close(); err != nil {
		return fmt.Errorf("keep the keys' names for the last check; set TMPDIR to a place with room: %w", err)
	}
	in := io.Reader(&r.packed)
	if r.file != nil {
		in = io.NewSectionReader(r.file, 0, math.MaxInt64)
	}
	records := bufio.NewReader(flate.NewReader(in))
	for left := r.count; left > 0; {
		items := make([]*keyInfo, min(left, step()))
		left -= len(items)
		for i := range items {
			length, lengthErr := binary.ReadUvarint(records)
			deadline, deadlineErr := binary.ReadVarint(records)
			name := make([]byte, length)
			_, nameErr := io.ReadFull(records, name)
			if err := cmp.Or(lengthErr, deadlineErr, nameErr); err != nil {
				return fmt.Errorf("read the keys' names for the last check: %w", err)
			}
			items[i] = &keyInfo{name: string(name), deadline: deadline}
		}
		if err := visit(items); err != nil {
			return err
		}
	}
	return nil
}

// absent returns the keys that an endpoint lacks, although they have not expired.
func (s *endpoint) absent(items []*keyInfo) (absent []*keyInfo, err error) {
	has, err := s.exist(len(items), func(i int) string { return items[i].name })
	if err != nil {
		return nil, err
	}
	for i, it := range items {
		if !has[i] && !it.gone() {
			absent = append(absent, it)
		}
	}
	return absent, nil
}

// firstExpiries returns a time before which each key cannot expire, or 0. A hash goes with the last of its fields, so any one tells.
func (s *endpoint) firstExpiries(items []*keyInfo) (map[*keyInfo]int64, error) {
	times, picks, reads := make(map[*keyInfo]int64, len(items)), s.batch(), s.batch()
	for _, it := range items {
		times[it] = it.deadline
		if it.kind != kindHash || !s.fieldTTLs {
			continue
		}
		picks.try(it.name, func(frame []byte) bool {
			reads.try(it.name, func(frame []byte) bool {
				for _, e := range resp.Decode(frame).Elems {
					switch when := int64(e.Int()); {
					case when > 0:
						times[it] = earlier(it.deadline, when-s.skew(it.name))
					case when == -2: // It is losing its fields now.
						times[it] = 1
					}
				}
				return replaced(frame)
			}, "HPEXPIRETIME", it.name, "FIELDS", "1", resp.Decode(frame).Text)
			return replaced(frame)
		}, "HRANDFIELD", it.name)
	}
	if err := picks.run(); err != nil {
		return nil, err
	}
	return times, reads.run()
}

// earlier is min for deadlines, of which 0 is never.
func earlier(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// checkCanaries stops an adoption whose keys something removes as they come.
func (a *adopter) checkCanaries() error {
	absent, err := a.to.absent(a.manifest.first)
	if err == nil && len(absent) > 0 {
		return a.lost(absent, "adopted keys are going")
	}
	return err
}

// checkManifest looks every adopted key up again.
func (a *adopter) checkManifest() error {
	var first []*keyInfo
	done, missing := 0, 0
	err := a.manifest.each(a.guard.keysPerStep, func(items []*keyInfo) error {
		absent, err := a.to.absent(items)
		if missing == 0 {
			first = absent
		}
		done += len(items)
		missing += len(absent)
		a.Report(Progress{Checking, done})
		return cmp.Or(err, a.checkpoint())
	})
	if err == nil && missing > 0 {
		return a.lost(first, fmt.Sprintf("%s of %s went missing", units.Number(missing), units.Count(done, "key")))
	}
	return err
}

func (a *adopter) lost(some []*keyInfo, what string) error {
	var names []string
	for _, it := range some[:min(len(some), 3)] {
		names = append(names, fmt.Sprintf("%.100q", it.name))
	}
	err := fmt.Errorf("%s from %s, such as %s: a client has deleted them, or a gateway has evicted them. "+
		"Stop the app, and compare this config's limits with the running gateways'", what, a.name, strings.Join(names, ", "))
	return cmp.Or(a.guard.read(), err)
}
