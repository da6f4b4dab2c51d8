package subletvet_test

import (
	"fmt"
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"

	"github.com/sublet/sublet/subletvet"
)

func TestFindings(t *testing.T) {
	const goRedis = `import _ "github.com/redis/go-redis/v9"`
	files := map[string]string{
		"app/queue/queue.go": `package queue
			import "github.com/redis/go-redis/v9"
			type Queue struct{ *redis.Client }
			func (Queue) Push() {}
			func Raw() *redis.Client { return nil }`,
		"app/queue/queue_test.go": "package queue_test; " + goRedis,
		"app/queue/below/a.go":    "package below; " + goRedis + ` // want "import of"`,
		"app/infra/a.go":          "package infra; " + goRedis,
		"app/infra/lock/a.go":     "package lock; " + goRedis,
		"app/infrared/a.go":       "package infrared; " + goRedis + ` // want "import of"`,
		"app/web/indirect.go": `package web
			import "app/queue"
			func _(q queue.Queue, err error) {
				q.Push()
				_ = err.Error()
				q.Get() // want "use of Get from the Redis client go-redis"
				queue.Raw().Get().Result() // want "use of Get from"
			}`,
		"app/web/direct.go": `package web
			import renamed "github.com/redis/go-redis/v9" // want "import of the Redis client go-redis"
			func _(c *renamed.Client) { c.Get() }`,
		"github.com/redis/go-redis/v9/a.go": `package redis
			type Client struct{}
			type Cmd struct{}
			func (*Client) Get() Cmd { return Cmd{} }
			func (Cmd) Result() {}`,
	}
	imports := "package imports\n"
	for path, client := range map[string]string{
		"github.com/go-redis/redis":             "go-redis",
		"github.com/go-redis/redis/v8":          "go-redis",
		"gopkg.in/redis.v5":                     "go-redis",
		"github.com/redis/rueidis":              "rueidis",
		"github.com/redis/rueidis/rueidisaside": "rueidis",
		"github.com/valkey-io/valkey-go":        "valkey-go",
		"github.com/gomodule/redigo/redis":      "redigo",
		"github.com/garyburd/redigo/redis":      "redigo",
		"github.com/go-redis/redis_rate":        "",
	} {
		files[path+"/a.go"] = "package client"
		imports += fmt.Sprintf("\nimport _ %q", path)
		if client != "" {
			imports += fmt.Sprintf(` // want "import of the Redis client %s:"`, client)
		}
	}
	files["app/imports/a.go"] = imports
	dir, cleanup, err := analysistest.WriteFiles(files)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cleanup)

	analyzer := subletvet.NewAnalyzer()
	if err := analyzer.Flags.Set("allow", "app/queue, app/infra/..."); err != nil {
		t.Fatal(err)
	}
	analysistest.Run(t, dir, analyzer, "app/...")
}

func TestAllowRefusesWhatCouldNeverMatch(t *testing.T) {
	for _, pattern := range []string{"./queue", "/app/queue", "...", "app/.../queue", "app/*"} {
		if err := subletvet.NewAnalyzer().Flags.Set("allow", pattern); err == nil {
			t.Errorf("-allow took %q", pattern)
		}
	}
}
