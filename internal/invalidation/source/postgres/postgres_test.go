package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/postgres"
	"github.com/sublet/sublet/internal/invalidation/source/sourcetest"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func specOf(url string) postgres.Spec {
	return postgres.Spec{URL: url, Table: outboxsql.Name{Table: outboxsql.DefaultTable}}
}

func TestContract(t *testing.T) {
	t.Parallel()
	shared := pgtest.Start(t)
	sourcetest.Run(t, func(t *testing.T) sourcetest.Broker {
		server := shared
		if strings.Contains(t.Name(), "restart") {
			server = pgtest.Start(t)
		}
		spec := postgres.Spec{URL: server.NewDatabase(t), Table: outboxsql.Name{Schema: "public", Table: `Odd "$1'; --`}}
		pgtest.Exec(t, spec.URL, outboxsql.Table(spec.Table))
		return sourcetest.Broker{Spec: spec, Restart: server.Restart, Publish: func(eventType string, data ...string) {
			pgtest.Exec(t, spec.URL, "INSERT INTO "+spec.Table.SQL()+" (type, data) SELECT $1, unnest($2::text[])::json", eventType, data)
		}}
	})
}

// A rig is a database with an outbox.
type rig struct {
	*testing.T

	server *pgtest.Server
	url    string

	mu      sync.Mutex
	batches [][]source.Event
}

func TestSource(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for name, test := range map[string]func(*rig){
		"a late commit is delivered, and a rollback is not": lateCommit,
		"a slow batch finishes":                             slowBatch,
		"a reused id is another event":                      reusedID,
		"batches are bounded in bytes":                      boundedBatches,
		"unreadable rows have a flaw":                       flawedRows,
		"a URL as Prisma writes it":                         prismaURL,
		"events that would be missed are a failure":         missedEvents,
		"any encoding":                                      encodings,
		"an insert notifies":                                notifies,
		"polling alone is enough":                           polling,
		"dead rows hide no late commit":                     deadRows,
		"errors name the fix and no password":               failures,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, server))
		})
	}
}

func (r *rig) backlog(parameters string) (source.Backlog, error) {
	separator := "?"
	if strings.Contains(r.url, "?") {
		separator = "&"
	}
	s := specOf(r.url + separator + parameters).Open(source.Env{Logger: slog.New(slog.DiscardHandler)})
	defer s.Close()
	return s.Backlog(r.Context())
}

func prismaURL(r *rig) {
	pgtest.Exec(r, r.url, "CREATE SCHEMA shop;"+outboxsql.Table(outboxsql.Name{Schema: "shop", Table: outboxsql.DefaultTable}))
	pgtest.Exec(r, r.url, "INSERT INTO shop.sublet_outbox (type, data) VALUES ('a', '{}')")
	for schema, want := range map[string]int64{"public": 0, "shop": 1} {
		if b, err := r.backlog("schema=" + schema + "&connection_limit=5&pgbouncer=true&pool_timeout=2"); err != nil || b.Events != want {
			r.Errorf("in %s: %+v, %v", schema, b, err)
		}
	}
}

func missedEvents(r *rig) {
	trigger, _ := outboxsql.Trigger{Table: outboxsql.Name{Table: "invoices"}, Outbox: specOf("").Table}.SQL()
	for _, step := range []struct{ sql, parameters, want string }{
		{"CREATE TABLE invoices (id int);" + trigger + "CREATE TABLE late () INHERITS (invoices)", "", "late inherits from invoices"},
		{trigger, "", "<nil>"},
		{"CREATE ROLE blind; GRANT ALL ON sublet_outbox TO blind; ALTER TABLE sublet_outbox ENABLE ROW LEVEL SECURITY", "role=blind", "BYPASSRLS"},
	} {
		pgtest.Exec(r, r.url, step.sql)
		if _, err := r.backlog(step.parameters); !strings.Contains(fmt.Sprint(err), step.want) {
			r.Errorf("got %v, want %q", err, step.want)
		}
	}
}

func newRig(t *testing.T, server *pgtest.Server, options ...string) *rig {
	r := &rig{T: t, server: server, url: server.NewDatabase(t, options...)}
	r.exec(outboxsql.Table(specOf("").Table))
	return r
}

func (r *rig) exec(sql string) {
	r.Helper()
	pgtest.Exec(r, r.url, sql)
}

func insert(eventType string) string {
	return "INSERT INTO sublet_outbox (type, data) VALUES ('" + eventType + "', '{}')"
}

// session returns a way to run statements on one connection.
func (r *rig) session() func(sql string) {
	conn := pgtest.Connect(r, r.url)
	return func(sql string) {
		r.Helper()
		if _, err := conn.Exec(r.Context(), sql); err != nil {
			r.Fatal(err)
		}
	}
}

// work runs a worker, which may not fail, until the test ends. It records each batch, and then calls during.
func (r *rig) work(during func()) {
	s := specOf(r.url).Open(source.Env{})
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() {
		defer s.Close()
		err := s.Consume(r.Context(), func(batch []source.Event) error {
			r.mu.Lock()
			r.batches = append(r.batches, batch)
			r.mu.Unlock()
			during()
			return nil
		})
		if r.Context().Err() == nil {
			r.Errorf("the worker failed: %v", err)
		}
	})
}

func (r *rig) await(n int) (events []source.Event) {
	r.Helper()
	redistest.Eventually(r, fmt.Sprint(n, " events"), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		events = slices.Concat(r.batches...)
		return len(events) >= n
	})
	return events
}

func (r *rig) awaitTrue(query string) {
	r.Helper()
	conn := pgtest.Connect(r, r.url)
	redistest.Eventually(r, query, func() (ok bool) { return conn.QueryRow(r.Context(), query).Scan(&ok) == nil && ok })
}

func (r *rig) awaitEmpty() {
	r.Helper()
	r.awaitTrue("SELECT NOT EXISTS (TABLE sublet_outbox)")
}

func (r *rig) want(types ...string) {
	r.Helper()
	r.awaitEmpty()
	var got []string
	for _, e := range r.await(len(types)) {
		got = append(got, e.Type)
	}
	if !slices.Equal(got, types) {
		r.Fatalf("got %q, want %q", got, types)
	}
}

func lateCommit(r *rig) {
	late, undone := r.session(), r.session()
	late("BEGIN; " + insert("first"))
	undone("BEGIN; " + insert("undone"))
	r.exec(insert("second"))
	r.work(func() {})
	r.want("second")
	undone("ROLLBACK")
	late("COMMIT")
	r.want("second", "first")
}

// slowBatch has the batch lapse with each of two workers. Only the first ever finishes it.
func slowBatch(r *rig) {
	r.exec(insert("slow"))
	taken, take := context.WithCancel(r.Context())
	defer take()
	r.work(func() { <-taken.Done() })
	r.await(1)
	r.work(func() {
		take()
		<-r.Context().Done()
	})
	r.want("slow", "slow")
}

func reusedID(r *rig) {
	r.exec(insert("old"))
	replaced, replace := context.WithCancel(r.Context())
	defer replace()
	r.work(func() { <-replaced.Done() })
	r.await(1)
	r.exec("TRUNCATE sublet_outbox RESTART IDENTITY; " + insert("new")) // This waits for the lapse.
	replace()
	r.want("old", "new")
}

func boundedBatches(r *rig) {
	r.exec(`INSERT INTO sublet_outbox (type, data) SELECT 'a', json_build_object('pad', repeat('x', 300000)) FROM generate_series(1, 12)`)
	r.work(func() {})
	r.await(12)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.batches) != 3 {
		r.Errorf("3.6 MB came in %d batches", len(r.batches))
	}
}

func flawedRows(r *rig) {
	r.exec(`INSERT INTO sublet_outbox (version, type, data, created_at) VALUES
		(2, 'a', '{}', now()),
		(1, 'a', json_build_object('pad', repeat('ü', 2000000)), now()),
		(1, repeat('a', 2000000), '{}', 'infinity'),
		(1, 'a', ('{"a":"' || repeat('x', 1048576 - 8) || '"}')::json, '-infinity')`)
	r.work(func() {})
	for i, e := range r.await(4) {
		want := []string{"version 2", "data is larger", "type is longer", ""}[i]
		if !strings.Contains(e.Flaw, want) || (want == "") != (e.Flaw == "") || len(e.Data) > event.MaxData || len(e.Type) > event.MaxType+1 {
			r.Errorf("row %s has %d and %d bytes and the flaw %q, want %q", e.ID, len(e.Type), len(e.Data), e.Flaw, want)
		}
	}
}

func encodings(r *rig) {
	for encoding, want := range map[string]string{"LATIN1": "ü", "SQL_ASCII": "\xfc"} {
		r := newRig(r.T, r.server, "ENCODING "+encoding)
		r.exec(`INSERT INTO sublet_outbox (type, data) VALUES (E'\xfc', E'{"a": "\xfc"}')`)
		r.work(func() {})
		if e := r.await(1)[0]; e.Type != want || string(e.Data) != `{"a": "`+want+`"}` {
			r.Errorf("from %s came %q and %q", encoding, e.Type, e.Data)
		}
	}
}

func notifies(r *rig) {
	conn := pgtest.Connect(r, r.url)
	if _, err := conn.Exec(r.Context(), "LISTEN sublet_outbox"); err != nil {
		r.Fatal(err)
	}
	r.exec(insert("a"))
	ctx, cancel := context.WithTimeout(r.Context(), redistest.Patience)
	defer cancel()
	if _, err := conn.WaitForNotification(ctx); err != nil {
		r.Fatal(err)
	}
}

// polling also has the least rights that a worker needs, and unhelpful defaults.
func polling(r *rig) {
	role := "worker_" + pgtest.Texts(r, r.url, "SELECT current_database()::text")[0]
	r.exec(fmt.Sprintf(`DROP TRIGGER sublet_wake ON sublet_outbox; CREATE ROLE %[1]s; GRANT SELECT, UPDATE, DELETE, INSERT ON sublet_outbox TO %[1]s`, role))
	r.url += "&default_transaction_isolation=serializable&role=" + role
	r.work(func() {})
	r.exec(insert("a"))
	r.want("a")
	r.exec(insert("b"))
	r.want("a", "b")
}

// deadRows keeps an old snapshot open, so that no deleted row can be removed.
func deadRows(r *rig) {
	const n = 30_000
	late := r.session()
	late("BEGIN ISOLATION LEVEL REPEATABLE READ; " + insert("late"))
	r.exec(fmt.Sprintf("INSERT INTO sublet_outbox (type, data) SELECT 'a', '{}' FROM generate_series(1, %d)", n))
	s := specOf(r.url).Open(source.Env{})
	defer s.Close()
	if backlog, err := s.Backlog(r.Context()); backlog.Events != n || backlog.Oldest < time.Millisecond {
		r.Errorf("the backlog is %+v, %v", backlog, err)
	}
	r.work(func() {})
	r.await(n)
	late("COMMIT")
	if events := r.await(n + 1); events[n].Type != "late" {
		r.Errorf("the last event is %+v", events[n])
	}
}

func failures(r *rig) {
	for url, want := range map[string]string{
		r.server.URL + "&pool_max_conns=4":                           "`sublet outbox sql`",
		"postgres://postgres:hunter2@" + r.server.Addr + "/postgres": "password authentication failed",
	} {
		s := specOf(url).Open(source.Env{})
		_, backlogErr := s.Backlog(r.Context())
		for _, err := range []error{backlogErr, s.Consume(r.Context(), nil)} {
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") || strings.Contains(text, r.server.Password) {
				r.Errorf("got %q, want %q", text, want)
			}
		}
		s.Close()
	}
}
