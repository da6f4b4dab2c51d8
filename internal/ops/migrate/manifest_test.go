package migrate

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
)

func TestAManifestGivesItsKeysBackWithOrWithoutAFile(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		t.Setenv("TMPDIR", dir)
		m := newManifest()
		var want, got []keyInfo
		for i := range 1000 {
			want = append(want, keyInfo{name: fmt.Sprint("\xff\x00", i), deadline: int64(i) << 32})
			m.add(want[i].name, want[i].deadline)
		}
		err := m.each(func() int { return 64 }, func(keys []*keyInfo) error {
			for _, key := range keys {
				got = append(got, *key)
			}
			return nil
		})
		m.close()
		if err != nil || !slices.Equal(got, want) || len(m.first) != canaries {
			t.Errorf("in %s: got %d keys, %d canaries and %v", dir, len(got), len(m.first), err)
		}
	}
}
