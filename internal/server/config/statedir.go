package config

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// StateDirs returns where a gateway that reads the file at path keeps what must outlive its backends' data,
// best first. Unless a place is named, it is beside the file, or where that cannot be written, among the user's own.
func (c *Config) StateDirs(path string) []string {
	if c.StateDir != "" {
		return []string{c.StateDir}
	}
	path, _ = filepath.Abs(path)
	dirs := []string{filepath.Join(filepath.Dir(path), defaultPrivateDir)}
	if unit := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(unit) > 0 { // systemd sets it.
		return []string{unit[0], dirs[0]}
	}
	own := os.Getenv("XDG_STATE_HOME")
	if home, err := os.UserHomeDir(); own == "" && err == nil {
		own = filepath.Join(home, ".local", "state")
	}
	if own == "" {
		return dirs
	}
	// Another of the user's files may have apps of the same names.
	digest := sha256.Sum256([]byte(path))
	return append(dirs, filepath.Join(own, "sublet", fmt.Sprintf("%x", digest[:8])))
}
