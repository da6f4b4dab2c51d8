package admission

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

func TestAnAppIsSentAsReleasedGatewaysReadItAndWithoutSecrets(t *testing.T) {
	const released = `{"limits":{"memory":9,"eviction":"noeviction","keep":["q:*"]},"tenanted":true,"tenants":{"ops":5},` +
		`"overrides":{"acme":{"connections":2}},"needs":{"persistence":true,"version":"7.2"},` +
		`"invalidates":true,"streams":["events"],"layout":2,"absent":true,"except":["acme"]}`
	app := settings.App{
		Passwords: []string{"secret"}, Invalidates: true, Streams: []string{"events"},
		Limits: settings.Limits{Memory: 9, Eviction: settings.NoEviction, Keep: []string{"q:*"}},
		Needs:  settings.Needs{Persistence: true, Version: "7.2"},
		Tenants: &settings.Tenants{Secret: "secret", Limits: settings.Limits{Ops: 5}, Overrides: map[string]settings.Override{
			"acme":    {Passwords: []string{"secret"}, Limits: settings.Limits{Connections: 2}},
			"initech": {Disabled: true},
		}},
	}
	sent := App{AppLimits: app.AllLimits(), Layout: keyspace.PinnedTenants, Absent: true, Except: []string{"acme"}}
	if text, err := json.Marshal(sent); err != nil || string(text) != released {
		t.Errorf("sent %s, %v", text, err)
	}
	var received App
	if err := json.Unmarshal([]byte(released), &received); err != nil || !reflect.DeepEqual(received, sent) {
		t.Errorf("received %+v, %v", received, err)
	}
}
