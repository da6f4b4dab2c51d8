//go:build chaos && unix

package chaos

import (
	"context"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// sublet runs `sublet move`, and kills it once its time is up.
func (w *world) sublet(within time.Duration, login string, args ...string) (said string, ok bool) {
	ctx, cancel := context.WithTimeout(w.Context(), within)
	defer cancel()
	mover := proctest.Start(w, exec.CommandContext(ctx, w.program, append([]string{"move", login, "--yes", "--config", w.gateways[0].config}, args...)...))
	err := mover.Wait()
	return strings.TrimSpace(mover.Log()), err == nil
}

// insist runs it until it works, or says that it has nothing to do.
func (w *world) insist(login string, args ...string) {
	for deadline := time.Now().Add(redistest.Patience); !w.Failed(); time.Sleep(100 * time.Millisecond) {
		said, ok := w.sublet(redistest.Patience, login, args...)
		if ok || strings.Contains(said, "already switched") || strings.Contains(said, "no move to roll back") {
			return
		}
		w.note("command repeated", login, args, said)
		if time.Now().After(deadline) {
			w.Errorf("sublet move %s %v never worked", login, args)
		}
	}
}

// away returns the backend on which a namespace does not live.
func (w *world) away(login string) string {
	cfg, err := config.Load(w.gateways[0].config)
	name, _ := keyspace.Parse(login)
	var n *migrate.Namespace
	if err == nil {
		n, err = migrate.Open(w.Context(), migrate.Settings{Directory: cfg.Directory, Backends: cfg.Backends, Timeout: cfg.Timeouts.Backend}, name)
	}
	if err != nil {
		w.Error(err)
		return ""
	}
	defer n.Close()
	return map[string]string{"main": "side", "side": "main"}[n.Home()]
}

func (w *world) moveNamespaces(ctx context.Context) {
	for r := random(-3); rest(ctx, r, 300*time.Millisecond) && !w.Failed(); {
		w.moveOne(r, []string{"prod.auth", "prod.shop", "prod.billing", "prod.billing." + tenantName(r.IntN(4)), "prod.billing." + tenantName(r.IntN(4))}[r.IntN(5)])
	}
}

func (w *world) moveOne(r *rand.Rand, login string) {
	to := w.away(login)
	move := []string{"--to", to, "--delete-old"}
	if fate, within := r.IntN(4), time.Duration(r.Int64N(int64(400*time.Millisecond))); fate < 2 {
		if _, done := w.sublet(within, login, move...); !done {
			w.note("mover killed", login, within)
		}
		if fate == 0 {
			w.insist(login, "--rollback")
			w.note("rollback tried", login)
			if w.away(login) == to {
				return
			}
		}
	}
	w.insist(login, "--to", to)
	w.note("namespace moved", login, to)
	w.insist(login, "--delete-old", "--from", w.away(login))
}
