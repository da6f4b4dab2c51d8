package audit

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

type written struct {
	Login, Detail string
	Keys, Times   int
}

func parse(t *testing.T, text []byte) (lines []written) {
	t.Helper()
	for line := range bytes.Lines(text) {
		w := written{Times: 1}
		if err := json.Unmarshal(line, &w); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		lines = append(lines, w)
	}
	return lines
}

func read(t *testing.T, file string) []written {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return parse(t, text)
}

func TestWritersShareAFileAndFollowItsRotation(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "audit.log")
	log := New(file, nil)
	log.Record(Entry{})
	if err := os.Rename(file, file+".1"); err != nil {
		t.Fatal(err)
	}
	var writers sync.WaitGroup
	for _, l := range []*Log{log, New(file, nil), New(file, nil)} {
		writers.Go(func() {
			for range 50 {
				l.Record(Entry{Detail: "\"}\n{\"login\":\"forged\"}\x1b" + strings.Repeat("x", 9000)})
			}
		})
	}
	writers.Wait()
	lines := read(t, file)
	if len(lines) != 150 || lines[0].Login != "" || strings.ContainsAny(lines[0].Detail, "\n\x1b") || len(lines[0].Detail) > 2*maxText {
		t.Fatalf("%d lines, such as %+v", len(lines), lines[0])
	}
	if info, _ := os.Stat(file); runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("its mode is %s", info.Mode())
	}
}

func TestLinesGoToTheLogAtAnyLevelWhenTheFileFails(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	file := filepath.Join(t.TempDir(), "missing", "audit.log")
	New(file, slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelError}))).Record(Entry{Action: "purge", Keys: new(3)})
	if !strings.Contains(out.String(), "msg=audit action=purge keys=3 result=ok") || Prepare(file) == nil {
		t.Fatal(out.String())
	}
}

// A stalledDisk takes nothing until it is released.
type stalledDisk struct {
	bytes.Buffer

	released chan struct{}
}

func (d *stalledDisk) Write(p []byte) (int, error) {
	<-d.released
	return d.Buffer.Write(p)
}

func TestAFloodIsCountedInFewLinesWhileTheDiskStalls(t *testing.T) {
	t.Parallel()
	const flood = 20_000
	disk := &stalledDisk{released: make(chan struct{})}
	log := New("", slog.New(slog.NewJSONHandler(disk, nil)))
	for i := range flood {
		log.Post(Entry{Actor: Actor{Login: "prod.auth", From: strconv.Itoa(i)}, Keys: new(2)})
		log.Post(Entry{Actor: Actor{Login: "prod.billing." + strconv.Itoa(i)}, Keys: new(2)})
	}
	log.Post(Entry{Actor: Actor{Login: "prod.shop"}})
	close(disk.released)
	log.Close()
	lines, times, keys := parse(t, disk.Bytes()), 0, 0
	for _, l := range lines {
		times += l.Times
		keys += l.Keys
	}
	if times != 2*flood+1 || keys != 4*flood || len(lines) > 2*(maxAppLines+ownLines+3) || lines[len(lines)-1].Login != "prod.shop" {
		t.Fatalf("%d lines count %d entries and %d keys", len(lines), times, keys)
	}
}
