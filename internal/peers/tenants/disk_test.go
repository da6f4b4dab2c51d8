package tenants

import (
	"fmt"
	"os"
	"reflect"
	"sync"
	"testing"

	"github.com/sublet/sublet/internal/namespace/settings"
)

func TestEachSettingKeepsItsLatestValue(t *testing.T) {
	t.Parallel()
	planned := record{}.with(Change{Plan: new("free"), Limits: &settings.Limits{Keep: []string{"a b\n*"}}})
	suspended := planned.with(Change{Suspended: new(true)})
	unaware := record{planSetting: {suspended.newest() + 1, "pro"}}
	want := settings.Assignment{Plan: "pro", Suspended: true, Limits: &settings.Limits{Keep: []string{"a b\n*"}}}
	for _, merged := range []record{unaware.merge(suspended).merge(planned), planned.merge(suspended).merge(unaware)} {
		if got := readRecord(merged.text()).assignment(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	}
	if !readRecord("junk").assignment().Suspended {
		t.Error("a damaged record lets its tenant in")
	}
}

func TestGatewaysThatShareAFolderLoseNothing(t *testing.T) {
	t.Parallel()
	const gateways, saves = 3, 40
	folder := t.TempDir()
	var saving sync.WaitGroup
	for gateway := range gateways {
		saving.Go(func() {
			for i := range saves {
				records := map[string]record{fmt.Sprint(gateway, "-", i): record{}.with(Change{Suspended: new(true)})}
				if err := save(folder, records, func() map[string]record { return records }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	saving.Wait()
	files, _ := listFiles(folder)
	if records, damage := load([]string{folder}); len(records) != gateways*saves || damage != nil || len(files) > 2*mostFiles {
		t.Fatalf("%d records in %d files, and the damage %v", len(records), len(files), damage)
	}
	content, _ := os.ReadFile(files[0].path)
	content[len(header)+1] ^= 1
	if err := os.WriteFile(files[0].path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, damage := load([]string{folder}); damage == nil {
		t.Error("a changed bit was not noticed")
	}
}
