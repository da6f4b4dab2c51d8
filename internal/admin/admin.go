// Package admin serves the gateway's HTTP endpoints. It knows nothing of client
// connections.
package admin

import (
	"io"
	"log/slog"
	"net/http"
	"time"
)

// NewServer returns the server for the admin listener. ready returns why the
// gateway should get no traffic, in words that anyone may read, or nil.
func NewServer(ready func() error, logger *slog.Logger) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { report(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { report(w, ready()) })
	return &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
}

func report(w http.ResponseWriter, problem error) {
	w.Header().Set("Cache-Control", "no-store")
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
