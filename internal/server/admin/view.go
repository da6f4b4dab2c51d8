package admin

import (
	"errors"
	"net/http"
	"strconv"

	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/sampling"
)

const defaultRows = 50

// views returns the API's reading endpoints, by path.
func views(s *report.Service) map[string]reading {
	return map[string]reading{
		"/api/v1/overview":                  func(r *http.Request) (any, error) { return s.Overview(r.Context(), true) },
		"/api/v1/advice":                    func(r *http.Request) (any, error) { return s.Advice(r.Context()) },
		"/api/v1/namespaces/{login}":        func(r *http.Request) (any, error) { return s.Page(r.Context(), r.PathValue("login")) },
		"/api/v1/namespaces/{login}/memory": func(r *http.Request) (any, error) { return s.Memory(r.PathValue("login")) },
		"/api/v1/namespaces": func(r *http.Request) (any, error) {
			q := r.URL.Query()
			search := sampling.Search{Text: q.Get("q"), App: q.Get("app"), Sort: q.Get("sort"), After: q.Get("after"), Limit: defaultRows}
			if q.Has("limit") {
				search.Limit, _ = strconv.Atoi(q.Get("limit"))
			}
			return s.List(r.Context(), search)
		},
	}
}

type reading func(*http.Request) (any, error)

func (read reading) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch body, err := read(r); {
	case errors.Is(err, report.ErrUnknown):
		writeJSON(w, http.StatusNotFound, failure{err.Error()})
	case errors.Is(err, report.ErrSearch):
		writeJSON(w, http.StatusBadRequest, failure{err.Error()})
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, failure{err.Error()})
	default:
		writeJSON(w, http.StatusOK, body)
	}
}
