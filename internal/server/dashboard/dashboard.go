// Package dashboard serves the files of the operator's web page. They hold no
// data: the page gets that from the API, with the admin token.
//
// The files are served as they are written. web/lib holds unchanged copies of
// Preact and uPlot, at the versions in package.json; `npm run copy` renews them.
package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed web
var web embed.FS

// Routes returns a handler for the pattern of each file.
func Routes() map[string]http.Handler {
	// The system's table of types is wrong for scripts on some Windows machines.
	types := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".txt": "text/plain"}
	routes, policy := map[string]http.Handler{}, securityPolicy()
	_ = fs.WalkDir(web, "web", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		pattern := "GET /assets/" + strings.TrimPrefix(name, "web/")
		if name == "web/index.html" {
			pattern = "GET /{$}"
		}
		routes[pattern] = file{name, types[path.Ext(name)] + "; charset=utf-8", policy}
		return nil
	})
	return routes
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// securityPolicy allows the page's own files, its import map, and no way to turn text into markup.
func securityPolicy() string {
	page, _ := web.ReadFile("web/index.html")
	_, importMap, _ := bytes.Cut(page, []byte(`<script type="importmap">`))
	importMap, _, _ = bytes.Cut(importMap, []byte("</script>"))
	return "default-src 'none'; script-src 'self' 'sha256-" + digest(importMap) + "'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
}

type file struct{ name, contentType, policy string }

func (f file) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, _ := web.ReadFile(f.name)
	h := w.Header()
	h.Set("Content-Type", f.contentType)
	h.Set("Content-Security-Policy", f.policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-cache")
	h.Set("ETag", `"`+digest(content)+`"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
