// Package admin serves the gateway's HTTP endpoints. It knows nothing of client
// connections.
package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/server/dashboard"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/report"
)

// Options are what the admin listener serves.
type Options struct {
	// Ready returns why the gateway should get no traffic, in words that anyone may read, or nil.
	Ready func() error
	// Tokens returns the bearer tokens, which a reload may change. Without one, only
	// the health checks and the dashboard's files are served.
	Tokens     func() []string
	Metrics    http.Handler
	Reports    *report.Service
	Invalidate Invalidator
	Events     Events
	Export     Exporter
	Tenants    Tenants
	Logger     *slog.Logger
}

// NewServer returns the server for the admin listener.
func NewServer(opts Options) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answerProbe(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answerProbe(w, opts.Ready()) })
	mux.Handle("GET /metrics", requireToken(opts.Tokens, opts.Metrics))
	mux.Handle("POST /api/v1/invalidate", requireToken(opts.Tokens, opts.Invalidate))
	mux.Handle("POST /api/v1/apps/{app}/events", opts.Events.handler(opts.Tokens))
	mux.Handle("GET /api/v1/tenants/{login}/export", requireToken(opts.Tokens, opts.Export))
	for path, read := range reportRoutes(opts.Reports) {
		mux.Handle("GET "+path, requireToken(opts.Tokens, read))
	}
	for pattern, call := range opts.Tenants.routes() {
		mux.Handle(pattern, requireToken(opts.Tokens, call))
	}
	for pattern, file := range dashboard.Routes() {
		mux.Handle(pattern, file)
	}
	return &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}
}

func answerProbe(w http.ResponseWriter, problem error) {
	w.Header().Set("Cache-Control", "no-store")
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

func requireToken(tokens func() []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accepted := tokens()
		if place := placeAmong(r, accepted); place > 0 {
			next.ServeHTTP(w, r.WithContext(audit.WithActor(r.Context(), audit.Actor{Token: place, From: r.RemoteAddr})))
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		if len(accepted) == 0 { // The dashboard's sign-in looks for these words.
			http.Error(w, "the config has no admin.token: set one, and run `sublet reload`", http.StatusUnauthorized)
			return
		}
		http.Error(w, "send the config's admin.token as `Authorization: Bearer TOKEN`", http.StatusUnauthorized)
	})
}

// placeAmong finds a request's token. It counts from 1, and returns 0 for none. It takes a time that depends on no token.
func placeAmong(r *http.Request, tokens []string) int {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return 0
	}
	proof, place := sha256.Sum256([]byte(given)), 0
	for i, token := range tokens {
		want := sha256.Sum256([]byte(token))
		place = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(proof[:], want[:]), i+1, place)
	}
	return place
}
