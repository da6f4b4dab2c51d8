package tenants

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/retry"
)

const (
	// InForceWithin is how long a change may take to reach every gateway that reaches the backend.
	InForceWithin = time.Second

	readEvery  = 250 * time.Millisecond
	retryEvery = 50 * time.Millisecond
	// repairFor is how long records are put back before changes are looked for again.
	repairFor = 100 * time.Millisecond
)

// A poller keeps one backend and this process in step.
type poller struct {
	store  *Store
	life   context.Context
	stop   context.CancelFunc
	rounds chan chan struct{} // each is closed once a round that began later has ended

	reader  link
	copies  map[*app]*followed
	failure string

	writing sync.Mutex
	writer  link
}

// followed is a poller's part in one app.
type followed struct {
	*backendCopy

	head    mark
	repairs []swap // that are still to be sent
}

func (p *poller) run(ctx context.Context) {
	defer func() {
		p.reader.close()
		for a, c := range p.copies {
			a.unfollow(c.backendCopy)
		}
	}()
	select {
	case <-p.reader.backend.Probed():
	case <-ctx.Done():
	}
	for pause := time.Duration(0); ; {
		var asked chan struct{}
		select {
		case asked = <-p.rounds:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		pause = p.round(ctx, asked)
	}
}

// round reads what has changed, closes asked if that is not nil, and puts back what the backend lacks.
// It returns when the next is due.
func (p *poller) round(ctx context.Context, asked chan struct{}) time.Duration {
	p.followApps()
	var err error
	if len(p.copies) > 0 {
		err = p.reader.use(ctx, p.read)
	}
	if asked != nil {
		close(asked)
	}
	pause := retry.UntilNext(readEvery)
	for a, c := range p.copies {
		_ = a.save() // It is logged, and tried again.
		if err == nil && p.store.options.Mode == Keep {
			err = p.repair(a, c)
			if len(c.repairs) > 0 {
				pause = 0
			}
		}
	}
	switch {
	case err == nil:
		p.failure = ""
		return pause
	case client.ErrorCode(err) == "":
		return retryEvery // The backend's own log lines say that it is down.
	case err.Error() != p.failure:
		p.failure = err.Error()
		p.store.options.Logger.Warn("tenants' settings cannot be kept on a backend", "backend", p.reader.backend.Name(), "error", err)
	}
	return readEvery
}

// followApps brings copies in line with where the apps live.
func (p *poller) followApps() {
	apps := slices.DeleteFunc(p.store.inForce(), func(a *app) bool {
		return !slices.Contains(p.store.options.Host.Holders(a.name), p.reader.backend)
	})
	for a, c := range p.copies {
		if !slices.Contains(apps, a) {
			a.unfollow(c.backendCopy)
			delete(p.copies, a)
		}
	}
	for _, a := range apps {
		if p.copies[a] == nil {
			p.copies[a] = &followed{backendCopy: a.follow(p.reader.backend)}
		}
	}
}

func (p *poller) read(conn *client.Conn) error {
	var batch client.Batch
	for a, c := range p.copies {
		batch.Add("", func(frame []byte) { c.head = parseMark(resp.Decode(frame).Text) }, "HGET", Key(a.name), headField)
	}
	if err := batch.Run(conn); err != nil {
		return err
	}
	for a, c := range p.copies {
		if err := c.catchUp(conn, a); err != nil {
			return err
		}
	}
	return nil
}

func (c *followed) catchUp(conn *client.Conn, a *app) (err error) {
	if len(c.marks) == 1 && c.marks[0] == c.head {
		if a.assigned.Fault() != nil { // The operator may have deleted the damaged files.
			a.learn(nil, c.backendCopy, false)
		}
		return nil
	}
	var found *reading
	if c.marks != nil {
		if found, err = readSince(conn.Call, Key(a.name), c.marks, c.head); err != nil {
			return err
		}
	}
	whole := found == nil
	if whole {
		if found, err = readAll(conn.Call, Key(a.name), c.head); err != nil {
			return err
		}
		c.repairs = nil
	}
	c.marks = slices.Compact(found.marks)
	a.learn(found.texts, c.backendCopy, whole)
	return nil
}

// repair puts records back for a while. Each swap that comes too late changes nothing.
func (p *poller) repair(a *app, c *followed) error {
	if len(c.repairs) == 0 {
		c.repairs = a.repairs(c.backendCopy)
	}
	for began := time.Now(); len(c.repairs) > 0 && time.Since(began) < repairFor; {
		some := c.repairs[:min(len(c.repairs), perCommand)]
		found, err := write(p.reader.conn.Call, Key(a.name), some)
		if err != nil {
			p.reader.close()
			return err
		}
		c.repairs, c.marks = c.repairs[len(some):], append(c.marks, found.marks...)
		a.learn(found.texts, c.backendCopy, false)
	}
	return nil
}
