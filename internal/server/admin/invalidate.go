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

// decodeOnly reads a body that is one JSON value, with no unknown field.
func decodeOnly(body io.Reader, into any) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, end := decoder.Token(); !errors.Is(end, io.EOF) {
		return errors.New("something follows it")
	}
	return nil
}

// liftDeadlines is for a pass over many keys, which takes as long as it takes.
func liftDeadlines(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
}

func (run Invalidator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request immediate.Request
	if err := decodeOnly(http.MaxBytesReader(w, r.Body, maxBody), &request); err != nil {
		writeJSON(w, http.StatusBadRequest, errorBody{"the body must be one JSON object of at most 8 MiB, with app, and any of tenant, keys, tags, db and all: " + err.Error()})
		return
	}
	liftDeadlines(w)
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
