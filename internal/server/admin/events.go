package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/inbox"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// Events takes the events that are posted for an app.
type Events struct {
	// Inbox returns an app's, by the config in force, or the zero value.
	Inbox   func(app string) inbox.Inbox
	Publish func(context.Context, inbox.Inbox, []source.Event) error
}

// handler answers the same for another app's token as for an app that does not exist.
func (e Events) handler(adminTokens func() []string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		to := e.Inbox(r.PathValue("app"))
		switch {
		case placeAmong(r, to.Tokens)+placeAmong(r, adminTokens()) == 0:
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, errorBody{"send the app's invalidation.token as `Authorization: Bearer TOKEN`"})
		case to.Stream == "":
			writeJSON(w, http.StatusNotFound, errorBody{"the config has no such app with a stream among its invalidation.sources"})
		default:
			e.post(w, r, to)
		}
	}
}

func (e Events) post(w http.ResponseWriter, r *http.Request, to inbox.Inbox) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if errors.As(err, new(*http.MaxBytesError)) {
		writeJSON(w, http.StatusRequestEntityTooLarge, errorBody{"the body is over 8 MiB: send fewer events at a time"})
		return
	}
	var events []source.Event
	if err == nil {
		events, err = format.Posted(&source.Message{Subject: to.Stream, Value: body, Fields: cloudEventHeaders(r.Header)})
	}
	if err != nil {
		writeJSON(w, http.StatusBadRequest, errorBody{"nothing was published: " + err.Error()})
		return
	}
	switch err := e.Publish(r.Context(), to, events); {
	case errors.Is(err, inbox.ErrFull):
		w.Header().Set("Retry-After", "1")
		writeJSON(w, http.StatusTooManyRequests, errorBody{err.Error()})
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, errorBody{"not all were published; send them again: " + err.Error()})
	default:
		writeJSON(w, http.StatusAccepted, map[string]int{"accepted": len(events)})
	}
}

// cloudEventHeaders returns a binary CloudEvent's attributes, which HTTP carries percent-encoded.
func cloudEventHeaders(header http.Header) (fields []source.Field) {
	for name := range header {
		if !strings.HasPrefix(name, "Ce-") {
			continue
		}
		value := header.Get(name)
		if decoded, err := url.PathUnescape(value); err == nil {
			value = decoded
		}
		fields = append(fields, source.Field{Name: name, Value: []byte(value)})
	}
	return fields
}
