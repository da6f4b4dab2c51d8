//go:build unix

package binary_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// freeze returns once all of a child's threads have stopped, or it has ended.
func freeze(p *os.Process) {
	for err := p.Signal(syscall.SIGSTOP); err == nil || errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil)
		if err == nil {
			return
		}
	}
}

// freezeAt returns a mover of prod.auth from main to big that is frozen in a state.
func (e *estate) freezeAt(state placement.State) *proctest.Process {
	e.t.Helper()
	return e.freezeWhen("auth", state, func() bool { return true })
}

// freezeWhen undoes the work of a mover that slips past, and tries another.
func (e *estate) freezeWhen(app string, state placement.State, also func() bool) (mover *proctest.Process) {
	e.t.Helper()
	watcher := redistest.Dial(e.t, e.main.servers[0].Addr)
	defer watcher.Close()
	redistest.Eventually(e.t, "a mover to be caught "+string(state), func() bool {
		before := e.main.record("prod." + app)
		reached := func() bool {
			var r placement.Record
			_ = json.Unmarshal([]byte(watcher.Do("HGET", placement.Key, "move:prod."+app).Text), &r)
			return r.State == state && r.Mover != before.Mover && also()
		}
		for mover = e.launch(moveArgs(app, "big")...); !reached() && mover.Running(); {
			continue
		}
		freeze(mover.Cmd.Process)
		watcher.Do("PING")
		if reached() {
			return true
		}
		_ = mover.Cmd.Process.Signal(syscall.SIGCONT)
		_ = mover.Wait()
		contains(e.t, mover.Log(), "Moved")
		e.output("move", "prod."+app, "--delete-old", "--yes")
		e.move(app, "main", "--delete-old")
		return false
	})
	return mover
}

func TestMoverKilledInEachState(t *testing.T) {
	t.Parallel()
	for _, state := range []placement.State{placement.Copying, placement.Closing, placement.Paused, placement.Moved} {
		t.Run(string(state), func(t *testing.T) {
			e := twoServers(t)
			p := e.serve()
			c := p.as("auth")
			all(t, c, numbered(1500, "SET k:# #")...)
			w := startWriter(t, p.as("auth"), "n")

			e.freezeAt(state).Kill()
			w.goesOn() // The gateway ends a pause by itself.
			if e.main.record("prod.auth").State != placement.Moved {
				contains(t, e.output("move", "prod.auth", "--rollback"), "prod.auth stays on main")
				equal(t, len(e.big.keys("prod:*")), 0)
				e.freezeAt(state).Kill()
			} else {
				e.refuses("already switched to big", "move", "prod.auth", "--rollback")
			}

			all(t, c, "DEL k:1", "SET k:2 changed", "PEXPIREAT k:3 4102444800000")
			e.move("auth", "big")
			equal(t, e.big.record("prod.auth"), e.main.record("prod.auth"))
			c.Want("MGET k:1 k:2 k:1500", `[nil "changed" "1500"]`)
			equal(t, e.big.do("PEXPIRETIME", "prod:auth:k:3").Text, "4102444800000")
			w.check(c)
		})
	}
}

func TestFrozenMoverCannotWriteAfterATakeover(t *testing.T) {
	e := twoServers(t)
	c := e.serve().as("billing")
	all(t, c, numbered(5000, "SET t:acme:# old")...)
	first := e.freezeWhen("billing", placement.Copying, func() bool {
		copied := len(e.big.keys("prod:*"))
		return copied > 0 && copied < 4000
	})
	e.refuses("prod.billing is being moved to big", moveArgs("billing.acme", "big")...)
	e.refuses("is being moved", "move", "prod.billing", "--delete-old", "--from", "main", "--yes")
	e.refuses("only a partial copy", moveArgs("billing", "big", "--settle")...)

	contains(t, e.move("billing", "big"), "takes over")
	all(t, c, numbered(5000, "DEL t:acme:#")...)
	first.Thaw()
	_ = first.Wait()
	equal(t, first.State().ExitCode(), 1)
	equal(t, len(e.big.keys("prod:*")), 0)
}

func TestMoveStartsAfreshWhenItMayHaveMissedChanges(t *testing.T) {
	t.Parallel()
	for name, upset := range map[string]func(e *estate){
		"lost feed":    func(e *estate) { e.main.servers[0].Do("CLIENT", "KILL", "TYPE", "pubsub") },
		"source flush": func(e *estate) { e.main.servers[0].Do("FLUSHALL") },
		"target flush": func(e *estate) { e.big.servers[0].Do("FLUSHALL") },
		"new shape":    func(e *estate) { e.big.cluster.Reshard(hashslot.Of("auth")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			big := plain(t)
			if name == "new shape" {
				big = clustered(t, redistest.Default(t))
			}
			e := newEstate(t, plain(t), big)
			c := e.serve().as("auth")
			all(t, c, "MSET a 1 b 2 c 3")
			mover := e.freezeAt(placement.Closing)
			upset(e)
			all(t, c, "DEL a", "SET d 4")
			want := contents(c)
			mover.Thaw()
			_ = mover.Wait()
			contains(t, mover.Log(), "starting a fresh pass")
			contains(t, mover.Log(), "Moved prod.auth to big")
			sameContents(t, contents(c), want)
		})
	}
}

func TestMoveSeesLateChangesThatTheFeedMisses(t *testing.T) {
	e := twoServers(t)
	c := e.serve().as("auth")
	for _, late := range []string{"XSETID lone 9-9", "XGROUP CREATE lone g 0", "XCLAIM jobs g idle 0 4-1"} {
		all(t, c, "FLUSHALL", "XADD lone 1-1 f v")
		furnishStream(t, c, "jobs", 9, "v")
		mover := e.freezeAt(placement.Closing)
		all(t, c, late)
		want := contents(c)
		mover.Thaw()
		_ = mover.Wait()
		contains(t, mover.Log(), "Moved prod.auth to big")
		sameContents(t, contents(c), want)
		e.output("move", "prod.auth", "--delete-old", "--yes")
		e.move("auth", "main", "--delete-old")
	}
}

func TestFrozenGatewayNeverWritesToTheOldPlace(t *testing.T) {
	e := twoServers(t)
	frozen, awake := e.serve(), e.serve()
	c, waiting := awake.as("auth"), frozen.as("auth")
	waiting.Want("SET k before", "+OK")
	freeze(frozen.Cmd.Process)
	waiting.Send("INCR", "n")
	e.move("auth", "big")
	frozen.Signal(syscall.SIGCONT)

	// It cannot know whether a write on a connection that was cut has run.
	applied := !waiting.Receive().IsError()
	equal(t, c.Do("EXISTS", "n").Int() == 1, applied)
	awaitValue(t, waiting, "k", `"before"`)
	waiting.Want("SET k after", "+OK")
	c.Want("GET k", `"after"`)
	equal(t, e.main.do("MGET", "prod:auth:k", "prod:auth:n").String(), `["before" nil]`)
}

func TestLostAndDisputedRecords(t *testing.T) {
	e := twoServers(t)
	p := e.serve()
	c := p.as("auth")
	c.Want("SET k v", "+OK")
	e.move("auth", "big")
	c.Want("SET k new", "+OK")
	record := e.main.record("prod.auth")
	for _, side := range []*store{e.main, e.big} {
		p.stop()
		side.do("DEL", placement.Key)
		e.refuses("do not both say", "move", "prod.auth", "--delete-old", "--yes")
		p = e.serve()
		p.as("auth").Want("GET k", `"new"`)
		redistest.Eventually(t, "the record to be restored", func() bool { return side.record("prod.auth") == record })
	}

	c, other := p.as("auth"), p.as("authority")
	record.ID, record.State = "another", placement.Stayed
	text, _ := json.Marshal(record)
	e.main.do("HSET", placement.Key, "move:prod.auth", string(text), "version", "edited")
	redistest.Eventually(t, "the namespace to stop", func() bool { return c.Do("GET", "k").IsError() })
	c.Want("SET k v", "-ERR the namespace is stopped: the records of where prod.auth lives disagree...")
	other.Want("SET k v", "+OK")
	e.refuses("--settle", moveArgs("auth", "main")...)
	e.refuses("--settle", "move", "prod.auth", "--delete-old", "--from", "main", "--yes")
	contains(t, e.move("auth", "big", "--settle"), "prod.auth lives on big")
	awaitValue(t, c, "k", `"new"`)
	contains(t, e.output("move", "prod.auth", "--delete-old", "--from", "main", "--yes"), "1 key")
}

func TestGatewayThatLacksTheTargetStopsTheMove(t *testing.T) {
	e := twoServers(t)
	e.configure(anyPort, "backends: {main: '"+e.main.url+"'}", movingApps)
	p := e.serve()
	w := startWriter(t, p.as("auth"), "n")
	e.configure(e.config(movingApps)...)
	_, said := e.run(1, moveArgs("auth", "big")...)
	contains(t, said, "cannot reach the backend big: give every gateway and worker the same `backends`")
	p.reload(e.config(movingApps)...)
	e.move("auth", "big")
	w.check(p.as("auth"))
}

func TestMoveGivesUpOnALargeKeyThatKeepsChanging(t *testing.T) {
	e := twoServers(t)
	// Whenever the key is on its way to the target, it changes, and more time passes than a pause may take.
	held, ended := make(chan chan struct{}), t.Context().Done()
	e.big.url = "redis://" + redistest.Relay(t, e.big.servers[0].Addr, func(sent []byte) bool {
		if bytes.Contains(sent, []byte("prod:auth:hot")) {
			release := make(chan struct{})
			select {
			case held <- release:
				<-release
			case <-ended:
			}
		}
		return true
	})
	e.configure(e.config(movingApps)...)
	c := e.serve().as("auth")
	c.Want("RPUSH hot "+strings.Repeat("x", 2<<20), ":1")
	mover, pushed := e.launch("move", "prod.auth", "--to", "big", "--yes", "--max-pause", "10ms"), 1
	redistest.Eventually(t, "the mover to give up", func() bool {
		select {
		case release := <-held:
			pushed++
			c.Want("RPUSH hot more", fmt.Sprint(":", pushed))
			time.AfterFunc(11*time.Millisecond, func() { close(release) })
		default:
		}
		return !mover.Running()
	})
	contains(t, mover.Log(), `never got quiet enough to switch within 10ms: the key "prod:auth:hot" has`)
	equal(t, e.main.record("prod.auth").State, placement.Copying)
	e.big.servers[0].Kill()
	_, said := e.run(1, "move", "prod.auth", "--rollback")
	contains(t, said, "the move is rolled back, but big may still have its partial copy")
	equal(t, e.main.record("prod.auth").State, placement.Stayed)
}
