package server

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/server/admin"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

// export is an admin.Exporter.
func (s *server) export(ctx context.Context, tenant keyspace.Name, to io.Writer) error {
	if phase(s.phase.Load()) == starting {
		return errors.New("the gateway is starting")
	}
	n, err := migrate.Open(ctx, *s.settings.Load(), tenant)
	if err != nil {
		return fmt.Errorf("%w: %w", admin.ErrNoSuchTenant, err)
	}
	defer n.Close()
	saved, err := n.Backup(ctx, to)
	s.record(ctx, audit.Entry{Action: "export", Target: tenant.String(), Keys: &saved.Keys}, err)
	return err
}
