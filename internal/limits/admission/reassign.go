package admission

import "github.com/sublet/sublet/internal/namespace/keyspace"

// maxReassigned is how many tenants wait for Reassigned, before the whole config is taken to have changed.
const maxReassigned = 16 << 10

// Reassign gives some of an app's tenants the limits that their assignments now say.
func (ctl *Controller) Reassign(app keyspace.Name, tenants []string) {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	a := ctl.apps[app]
	if a == nil || len(tenants) == 0 {
		return
	}
	for _, tenant := range tenants {
		if acct := a.accounts[tenant]; acct != nil {
			acct.configure()
		}
	}
	if len(ctl.reassigned)+len(tenants) > maxReassigned {
		ctl.reassigned = nil
		ctl.version++
	} else {
		for _, tenant := range tenants {
			ctl.reassigned = append(ctl.reassigned, keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant})
		}
	}
	ctl.changed()
	ctl.nudge()
}

// Reassigned returns the tenants that Reassign has been given since the last call.
func (ctl *Controller) Reassigned() []keyspace.Name {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	names := ctl.reassigned
	ctl.reassigned = nil
	return names
}
