// Package audit records who removed, moved or reconfigured what. A line holds names and
// counts: never a value, a secret, or an error's text, which could quote either.
package audit

import (
	"context"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// maxText bounds each field of a line.
const maxText = 512

// An Actor is who did something, and from where. Fields that do not apply are left zero.
type Actor struct {
	Login  string // of a client
	User   string // a client's named user
	OSUser string // who ran a command
	// SudoUser is who, by sudo's word, became OSUser.
	SudoUser string
	Token    int    // the admin token's place in the config, from 1
	Signal   string // such as SIGHUP, whose sender is not known
	From     string // a client's address, or a command's host
}

// An Entry is one thing that was done or tried.
type Entry struct {
	Actor

	Action string // such as flushdb or purge
	Target string // the login of the namespace, if there is one
	Detail string // such as "db 3" or "to backend eu"
	Keys   *int   // nil where keys are not its subject, or cannot be counted
	Failed bool
}

// Command returns the actor of this process, when that is a command of the CLI.
func Command() Actor {
	actor := Actor{OSUser: strconv.Itoa(os.Getuid()), SudoUser: os.Getenv("SUDO_USER")}
	if current, err := user.Current(); err == nil {
		actor.OSUser = current.Username
	}
	actor.From, _ = os.Hostname()
	return actor
}

type actorKey struct{}

// WithActor returns a context that says who is asking.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// ActorOf returns what WithActor was given.
func ActorOf(ctx context.Context) Actor {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	return actor
}

// A line stands for one entry, or in a flood for several.
type line struct {
	Entry

	at    time.Time
	times int
}

func (l *line) record() slog.Record {
	r := slog.NewRecord(l.at, slog.LevelInfo, "audit", 0)
	text := func(name, value string) {
		if value != "" {
			r.AddAttrs(slog.String(name, units.Escape(units.Shorten(value, maxText))))
		}
	}
	text("action", strings.ToLower(l.Action))
	text("target", l.Target)
	text("detail", l.Detail)
	if l.Keys != nil {
		r.AddAttrs(slog.Int("keys", *l.Keys))
	}
	if l.Failed {
		text("result", "failed")
	} else {
		text("result", "ok")
	}
	if l.times > 1 {
		r.AddAttrs(slog.Int("times", l.times))
	}
	text("login", l.Login)
	text("user", l.User)
	text("os_user", l.OSUser)
	text("sudo_user", l.SudoUser)
	if l.Token > 0 {
		r.AddAttrs(slog.Int("token", l.Token))
	}
	text("signal", l.Signal)
	text("from", l.From)
	return r
}
