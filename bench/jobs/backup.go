package jobs

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/sublet/sublet/bench/internal/stat"
)

// backupTarget is a number of SCAN passes, for a backup and for a restore.
const backupTarget = 10

func backup(s *site) {
	s.serve(s.backend)
	var report struct{ Keys int }
	s.timeSublet(&report, "backup", app, "-o", filepath.Join(s.TempDir(), "backup"))
	s.expect("saved", report.Keys, s.keys)
	s.noteBackupTarget()
}

// restore times the way back from a backend that has lost everything.
func restore(s *site) {
	s.serve(s.backend)
	file := filepath.Join(s.TempDir(), "backup")
	if said, err := exec.Command(s.Sublet, "backup", app, "-o", file, "--config", s.gateways[0].Config).CombinedOutput(); err != nil {
		s.Fatalf("%v: %s", err, said)
	}
	s.direct.Do("FLUSHALL", "SYNC")
	s.timeSublet(new(struct{}), "restore", app, file)
	s.expect("restored", s.appKeysOn(s.backend), s.keys)
	s.noteBackupTarget()
}

func (s *site) noteBackupTarget() {
	passes := s.result.ratio()
	s.result.note = fmt.Sprintf("%.1f SCAN passes; the target is under %d: %s", passes, backupTarget, stat.Verdict(passes < backupTarget))
}
