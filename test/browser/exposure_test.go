package browser

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// startWithoutMemoryUsage returns the socket of a Redis on which memory cannot be accounted for.
func startWithoutMemoryUsage(t *testing.T) string {
	dir, err := os.MkdirTemp("", "redis") //nolint:usetesting // The path of t.TempDir can be too long for a socket.
	must(t, err)
	socket := filepath.Join(dir, "redis.sock")
	redis := exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--maxmemory", "64mb", "--rename-command", "MEMORY", "")
	must(t, redis.Start())
	t.Cleanup(func() {
		_ = redis.Process.Kill()
		_ = redis.Wait()
		_ = os.RemoveAll(dir)
	})
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		_, err = os.Stat(socket)
		if err == nil {
			break
		}
	}
	must(t, err)
	return socket
}

func TestAnExposedBackendStaysInView(t *testing.T) {
	w := newWorld(t, fmt.Sprintf(`
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0", token: %q}
backends: {main: "unix://%s"}
apps: {prod.billing: {password: billing-password}}
`, token, startWithoutMemoryUsage(t)))
	b := newTab(newBrowser(t), t, w.url+"#token="+url.PathEscape(token))
	b.shows("h1", "1 backend not protected")
	b.shows(".exposure", "MEMORY USAGE")
	b.shows("#backends tbody", "not protected")
	for scheme, background := range map[string]string{"light": "rgb(245, 246, 248)", "dark": "rgb(14, 17, 22)"} {
		b.prefer(scheme)
		b.await("getComputedStyle(document.body).backgroundColor === %q && %s >= 4.5", background, worstContrast)
		b.shoot("exposed-" + scheme)
	}
	b.do(chromedp.EmulateViewport(1320, 400))
	b.await(`(scrollTo(0, 400), scrollY === 400 && document.querySelector(".exposure").getBoundingClientRect().top > 0)`)

	b.await(`location.hash = "#/ns/prod.billing"`)
	b.shows("h1", "prod.billing")
	b.shows(".exposure", "Backend main is not protected")

	// The reason can quote the backend.
	b.await(`window.real ??= fetch, window.fetch = async (...request) =>
	  Response.json({...await (await real.call(window, ...request)).json(), exposure: %q})`, markup)
	b.shows(".exposure", markup)
	b.await(`!document.querySelector("main img, main script")`)
}
