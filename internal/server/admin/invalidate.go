package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sublet/sublet/internal/invalidation/immediate"
)

const maxBody = 8 << 20

// An Invalidator carries out a synchronous invalidation.
type Invalidator func(context.Context, immediate.Request) (immediate.Result, error)

type errorBody struct {
	Error string `json:"error"`
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (run Invalidator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request immediate.Request
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if _, end := decoder.Token(); err == nil && !errors.Is(end, io.EOF) {
		err = errors.New("something follows it")
	}
	if err != nil {
		writeJSON(w, http.StatusBadRequest, errorBody{"the body must be one JSON object of at most 8 MiB, with app, and any of tenant, keys, tags, db and all: " + err.Error()})
		return
	}
	// A pass over many keys takes as long as it takes.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	switch result, err := run(r.Context(), request); {
	case errors.As(err, new(immediate.RequestError)):
		writeJSON(w, http.StatusBadRequest, errorBody{err.Error()})
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, struct {
			errorBody
			immediate.Result
		}{errorBody{"not everything was deleted; try again: " + err.Error()}, result})
	default:
		writeJSON(w, http.StatusOK, result)
	}
}
