package admin

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// exportPatience is how long the reader of an export may leave a part of it unread.
const exportPatience = time.Minute

// ErrNoSuchTenant is in an Exporter's error for a login that the config does not allow.
var ErrNoSuchTenant = errors.New("there is no such tenant")

// An Exporter writes a tenant's backup.
type Exporter func(ctx context.Context, tenant keyspace.Name, to io.Writer) error

func (export Exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, err := keyspace.Parse(r.PathValue("login"))
	if err == nil && name.Tenant == "" {
		err = errors.New("a tenant's login is env.app.tenant; for a whole app, run `sublet backup`")
	}
	if err != nil {
		writeJSON(w, http.StatusBadRequest, errorBody{err.Error()})
		return
	}
	// A pass over many keys takes as long as it takes.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	file := &download{w: w, name: name.String() + ".backup"}
	switch err := export(r.Context(), name, file); {
	case err == nil:
	case file.begun: // The status has been sent, so only a broken connection can say that the rest is missing.
		panic(http.ErrAbortHandler)
	case errors.Is(err, ErrNoSuchTenant):
		writeJSON(w, http.StatusNotFound, errorBody{err.Error()})
	default:
		writeJSON(w, http.StatusServiceUnavailable, errorBody{err.Error()})
	}
}

// A download becomes a file's response with its first bytes.
type download struct {
	w     http.ResponseWriter
	name  string
	begun bool
}

func (d *download) Write(p []byte) (int, error) {
	if !d.begun {
		d.begun = true
		header := d.w.Header()
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": d.name}))
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
	}
	_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(exportPatience))
	return d.w.Write(p)
}
