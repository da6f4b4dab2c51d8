//go:build unix

package binary_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// TestTheMovingInGuide types the page's blocks into one shell, while its three apps write. The test plays the part of deploy.
func TestTheMovingInGuide(t *testing.T) {
	t.Parallel()
	s, redis, gateway := newSite(t), plain(t), proctest.FreeAddr(t)
	address := redis.servers[0].Addr
	redis.stock(0, "shop_item:", 200, 100)
	redis.stock(0, "post:", 200, 100)
	redis.stock(2, "session:", 200, 100, "EX", "5000")
	start := func(db int, key string) *writer {
		c := redistest.Dial(t, address)
		c.Want("SELECT "+strconv.Itoa(db), "+OK")
		return startWriter(t, c, key)
	}
	// By the namespace's database.
	writers := map[string][]*writer{"auth": {start(2, "n")}, "shop": {start(0, "shop_n"), start(1, "shop_n")}, "blog": {start(0, "n")}}
	clients := map[string]*redistest.Client{}
	deploy := func(app, login string) {
		u, err := url.Parse(login)
		s.must(err)
		password, _ := u.User.Password()
		for db, w := range writers[app] {
			w.goesOn()
			w.stop()
			c := redistest.Dial(t, u.Host)
			all(t, c, "AUTH "+u.User.Username()+" "+password, "SELECT "+strconv.Itoa(db))
			written := int(w.written.Load())
			redistest.Eventually(t, "the last write", func() bool {
				return c.Do("LLEN", "n:log").Int() == written && c.Do("GET", "n").Text == strconv.Itoa(written)
			})
			c.Want("INCR n", fmt.Sprint(":", written+1))
			clients[fmt.Sprint(app, db)] = c
		}
	}

	page, err := os.ReadFile(filepath.Join(binarytest.Root(t), "docs", "moving-in.md"))
	s.must(err)
	listeners := "sublet init --listen " + gateway + " --admin-listen 127.0.0.1:0 "
	text := strings.NewReplacer("127.0.0.1:6379", address, "sublet init ", listeners, "sleep 1", "sleep 0.05").Replace(string(page))
	// Another env's keys in each layout, and those of an app that has not moved in.
	bystanders := []string{"staging:billing:t:acme:k", "staging:{billing}@3:k", "staging:billing:t:{acme}:shop_k", "forum:1"}
	run, printed := s.shell(), ""
	run(`deploy() { echo "$2"; }`)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(text, -1) {
		// A line that is indented, or ends a loop, goes with the one before.
		for command := range strings.Lines(strings.NewReplacer("\n  ", " ", "\ndone", "; done").Replace(block[1])) {
			output, ok := strings.CutSuffix(run(command+"echo status $?"), "status 0")
			if !ok {
				logs := run("tail -n 20 *.log")
				t.Fatalf("$ %s%s\n%s", command, output, logs)
			}
			printed += output
			switch words := strings.Fields(command); {
			case words[0] == "old()":
				for _, key := range bystanders {
					redis.do("SET", key, "v")
				}
			case words[0] == "deploy":
				deploy(words[1], strings.TrimSpace(output))
			case strings.HasPrefix(command, "sublet serve"):
				redistest.Eventually(t, "the gateway", func() bool { return s.exists("serve.log") && strings.Contains(s.read("serve.log"), "serving") })
			}
		}
	}

	contains(t, printed, "sublet adopt prod.db2 --from redis://"+address+"/2 --follow")
	contains(t, printed, "ACL SETUSER default -flushall -flushdb")
	contains(t, printed, "prod.auth is in step")
	for app, databases := range writers {
		for db, w := range databases {
			c := clients[fmt.Sprint(app, db)]
			c.Want("GET n", fmt.Sprintf(`"%d"`, w.written.Load()+1))
			c.Want("DBSIZE", []string{":202", ":2"}[db])
		}
	}
	redis.holds(t, 1, 0)
	redis.holds(t, 2, 0)
	equal(t, len(redis.keys("shop_*"))+len(redis.keys("post:*")), 0)
	for _, key := range bystanders {
		equal(t, redis.do("GET", key).Text, "v")
	}
	equal(t, len(redis.keys("sublet:adopt:*")), 0)
}
