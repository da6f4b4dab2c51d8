package server

import (
	"context"
	"errors"

	"github.com/sublet/sublet/internal/invalidation/inbox"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/server/config"
)

func inboxes(cfg *config.Config) map[string]inbox.Inbox {
	all := map[string]inbox.Inbox{}
	for _, app := range cfg.Apps {
		b := inbox.Inbox{App: app.Name, Tokens: app.EventTokens, Memory: app.Limits.Memory}
		if len(app.Streams) > 0 {
			b.Stream = app.Streams[0]
		}
		all[app.Name.String()] = b
	}
	return all
}

func (s *server) inboxOf(app string) inbox.Inbox { return (*s.inboxes.Load())[app] }

func (s *server) publish(ctx context.Context, to inbox.Inbox, events []source.Event) error {
	if phase(s.phase.Load()) == starting {
		return errors.New("the gateway is starting")
	}
	return to.Publish(ctx, s.operate, events)
}
