// Package accounting keeps namespaces within their memory on a stock server. It knows
// nothing of client connections: it meets the gateway only in an admission.Controller.
//
// Each gateway runs an agent for each backend, and they talk on one channel there,
// through a peers.Transport. One holds a lease and leads. In each round the leader
//
//  1. waits until its feed of changed keys has caught up,
//  2. measures those keys, and updates its ledger,
//  3. evicts for whoever is over a limit or a fair share, and
//  4. grants the room that is left.
//
// On a host with no feed, the gateways' reports name the keys, and a sweep finds the rest.
// Nothing is stored but the lease: a new leader builds its ledger by scanning.
package accounting

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// beatEvery is how often an agent shows that it lives, and renews or tries for the lease.
	beatEvery = 250 * time.Millisecond
	// deadAfter is how many of an agent's own beats another may miss.
	deadAfter = 8
	// reportEvery is how long written bytes wait to be reported while there is room to spare.
	reportEvery = 50 * time.Millisecond
	// restAtLeast is the shortest time between two reports.
	restAtLeast = time.Millisecond
	sweepBeats  = 40
	// coastAfter is how long a report waits for its answer, beyond some round trips, before the agent goes on without.
	coastAfter = 100 * time.Millisecond
	// joinWithin is how long a gateway's start waits for the figures of a whole ledger.
	joinWithin = 300 * time.Millisecond
)

// An agent is one gateway's presence on one backend, for the life of its connections.
type agent struct {
	node       Node
	controller *admission.Controller
	registry   *counter.Registry
	logger     *slog.Logger

	channel   string
	tag       string // see localTag
	name      string // also that of a channel that only it hears
	conn      *client.Conn
	transport *peers.Transport
	peers     peers.Roster[peer] // by the clock of beats
	leader    *leader
	clientID  int // the backend's, for the transport's subscription, or 0

	abilities
	stated client.Stated
	// ttlOverhead is what a TTL takes there, beyond MEMORY USAGE.
	ttlOverhead int64
	fault       string // the exposure that follows from what it lacks

	version      int  // of the config that the others have
	resendConfig bool // they need it again
	unintroduced int  // subscribers that have yet to give theirs
	changes      int  // counts changes to anyone's config
	beats        int64
	lastBeat     time.Time
	renewed      time.Time
	serial       int64
	asked        time.Time // when the last report went out, if it has no answer
	// unanswered is when the first report went out that has had none since.
	unanswered time.Time
	grantedBy  string
	grantedAt  time.Time
	informed   bool      // a grant has come from a whole ledger
	activeAt   time.Time // when any gateway's clients last did anything
	resting    bool
}

// Run runs an agent until ctx ends. It calls ready once the first attempt to
// join the others has succeeded or failed. N lets it stand for a function of the caller's own type of node.
func Run[N Node](ctx context.Context, node N, controller *admission.Controller, registry *counter.Registry, logger *slog.Logger, ready func()) {
	logger = logger.With(node.LogAttrs()...)
	last := ""
	retry.Loop(ctx, func() time.Duration {
		a := &agent{node: node, controller: controller, registry: registry, logger: logger, channel: channel(), peers: peers.Roster[peer]{}}
		if node.Clustered() && !controller.Front() { // A Cluster passes every message to every node.
			a.channel += ":" + node.ClusterID()
		}
		a.name = a.channel + ":" + rand.Text()
		err := a.run(ctx, func() {
			last = ""
			ready()
		})
		controller.Reads.Enable(false)
		if errors.Is(err, errStartOver) || errors.Is(err, client.ErrFlushed) || errors.Is(err, client.ErrOverflow) || ctx.Err() != nil {
			return 0
		}
		controller.Down()
		ready()
		if err.Error() != last && node.Ready() == nil && !errors.Is(err, errNoSlots) {
			last = err.Error()
			logger.Warn("memory cannot be accounted for", "error", err)
		}
		return retryAfter(err)
	})
}

// errStartOver drops the connections, and with them the feed and the lease.
var errStartOver = errors.New("the ledger must be built anew")

func retryAfter(err error) time.Duration {
	if errors.As(err, new(*UnfitError)) {
		return 5 * time.Second
	}
	if errors.Is(err, errTooFull) {
		return beatEvery
	}
	return 50 * time.Millisecond
}

func (a *agent) run(ctx context.Context, joined func()) (err error) {
	if a.tag, err = localTag(a.node); err != nil {
		return err
	}
	config, version := a.controller.Config()
	a.stated = a.node.Stated()
	server, err := examine(func() (*client.Conn, error) { return a.node.Open(ctx) }, a.stated, a.tag)
	if errors.Is(err, errTooFull) && !a.controller.Front() {
		a.expose(err.Error())
	}
	if err != nil {
		return err
	}
	unfit := server.lacks(config)
	a.abilities = server.abilities()
	a.fault = server.exposure()
	a.ttlOverhead = share.TTLOverhead(server.info)
	if a.fault != "" && !a.controller.Front() {
		a.expose(a.fault)
	}
	if server.leaseFault != "" {
		a.controller.Expect(firstGrant(server.memory, false))
		return errors.Join(unfit, &UnfitError{Reason: server.leaseFault})
	}
	server.warn(a.logger, config, unfit)
	if a.conn, err = a.node.Open(ctx); err != nil {
		return err
	}
	defer a.conn.Close()
	subscriber, err := a.node.Open(ctx)
	if err != nil {
		return err
	}
	a.clientID = subscriber.ID()
	a.transport, err = peers.Subscribe(a.conn, subscriber, peers.Channels{Shared: a.channel, Own: a.name, ChangeFeed: a.hasFeed})
	if err != nil {
		return err
	}
	defer a.transport.Close()
	first := firstGrant(server.memory, server.memory.MaxMemory > 0 && a.canMeasure && !a.controller.Front())
	first.Naming = !a.hasFeed && a.canMeasure && !a.controller.Front()
	a.controller.Expect(first)
	a.version, a.resendConfig = version, true
	return a.loop(ctx, joined)
}

func (a *agent) loop(ctx context.Context, joined func()) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for began := time.Now(); ; {
		start := time.Now()
		pause, err := a.step()
		if err != nil {
			return err
		}
		if joined != nil && (a.informed || a.controller.Front() || time.Since(began) > joinWithin) {
			joined()
			joined = nil
		}
		pause, changed := a.rest(pause)
		timer.Reset(pause + max(restAtLeast-time.Since(start), 0))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.transport.Arrived():
		case <-a.controller.Kick():
		case <-changed:
		case <-timer.C:
		}
		if !a.resting {
			time.Sleep(restAtLeast - time.Since(start)) // Before the wait, it would wake an idle process twice.
		}
	}
}

// step does whatever is due, and returns how long the next can wait.
func (a *agent) step() (time.Duration, error) {
	if err := a.read(); err != nil {
		return 0, err
	}
	if a.node.Stated().MaxMemory != a.stated.MaxMemory {
		return 0, errStartOver
	}
	if version := a.controller.Version(); version != a.version {
		a.version, a.resendConfig = version, true
		a.changes++
	}
	if tenants := a.controller.Reassigned(); a.leader != nil {
		a.leader.reassign(tenants)
	}
	if err := a.beatIfDue(); err != nil {
		return 0, err
	}
	// A report is sent again if the leader that should have answered it has gone.
	if a.leader != nil || a.asked.IsZero() || time.Since(a.asked) > a.patience() {
		if err := a.report(); err != nil {
			return 0, err
		}
	}
	if a.leader != nil {
		return a.leader.step()
	}
	return reportEvery, a.coast()
}

// patience returns how long a leader that is well may take to answer.
func (a *agent) patience() time.Duration { return coastAfter + 16*a.node.RoundTrip() }

// coast keeps writes going by what the backend says of itself, while the leader is silent.
func (a *agent) coast() error {
	if a.unanswered.IsZero() || time.Since(a.unanswered) < a.patience() || time.Since(a.grantedAt) < a.patience() || a.controller.Front() {
		return nil
	}
	info, err := a.conn.Info("memory")
	if err == nil && info["used_memory"] != "" {
		a.controller.Coast(share.ReadInfo(info).Used)
	}
	return err
}

func (a *agent) report() error {
	report := a.controller.Report()
	if report == nil {
		a.asked, a.unanswered = time.Time{}, time.Time{}
		return nil
	}
	a.serial++
	a.asked = time.Now()
	if a.unanswered.IsZero() {
		a.unanswered = a.asked
	}
	m := &message{From: a.name, Serial: a.serial, Report: report, Changed: a.controller.Names()}
	if a.leader != nil {
		a.leader.reports = append(a.leader.reports, m)
		return nil
	}
	_, err := a.publish(m)
	return err
}
