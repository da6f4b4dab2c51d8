package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/server/tenancy"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

const maxTenantBody = 64 << 10

// Tenants serves the tenant API.
type Tenants struct {
	// Service returns the one for the configuration in force.
	Service func() (*tenancy.Service, error)
	Record  func(context.Context, audit.Entry, error)
}

type tenantCall func(*tenancy.Service, http.ResponseWriter, *http.Request) (any, error)

func (t Tenants) routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /api/v1/tenants":            t.handler(listTenants),
		"GET /api/v1/tenants/{login}":    t.handler(showTenant),
		"PUT /api/v1/tenants/{login}":    t.handler(t.set),
		"DELETE /api/v1/tenants/{login}": t.handler(t.erase),
	}
}

func (t Tenants) handler(call tenantCall) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body any
		service, err := t.Service()
		if err == nil {
			body, err = call(service, w, r)
		}
		switch {
		case errors.As(err, new(tenancy.UnknownError)):
			writeJSON(w, http.StatusNotFound, errorBody{err.Error()})
		case errors.As(err, new(tenancy.RequestError)), errors.Is(err, errTenantBody):
			writeJSON(w, http.StatusBadRequest, errorBody{err.Error()})
		case err != nil:
			writeJSON(w, http.StatusServiceUnavailable, errorBody{err.Error()})
		default:
			writeJSON(w, http.StatusOK, body)
		}
	})
}

func listTenants(s *tenancy.Service, _ http.ResponseWriter, r *http.Request) (any, error) {
	q, size := r.URL.Query(), tenancy.DefaultPage
	if q.Has("limit") {
		size, _ = strconv.Atoi(q.Get("limit"))
	}
	return s.List(q.Get("app"), q.Get("after"), size)
}

func showTenant(s *tenancy.Service, _ http.ResponseWriter, r *http.Request) (any, error) {
	name, err := s.Find(r.PathValue("login"))
	if err != nil {
		return nil, err
	}
	return s.Show(name)
}

func (t Tenants) set(s *tenancy.Service, w http.ResponseWriter, r *http.Request) (any, error) {
	name, err := s.Find(r.PathValue("login"))
	if err != nil {
		return nil, err
	}
	request, err := readTenantRequest(http.MaxBytesReader(w, r.Body, maxTenantBody))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errTenantBody, err)
	}
	change, err := s.Check(r.Context(), name, request)
	if err != nil {
		return nil, err
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // The backend's own timeout bounds it.
	tenant, err := s.Set(name, change)
	t.Record(r.Context(), audit.Entry{Action: "settings", Target: name.String(), Detail: tenancy.Summary(change)}, err)
	return tenant, err
}

var errTenantBody = errors.New("the body must be one JSON object of at most 64 KiB, with any of plan, suspended and limits")

// readTenantRequest takes null for none, and a field that is left out for no change.
func readTenantRequest(body io.Reader) (request tenancy.Request, err error) {
	var fields struct {
		Plan      json.RawMessage `json:"plan"`
		Suspended *bool           `json:"suspended"`
		Limits    json.RawMessage `json:"limits"`
	}
	if err := decodeOnly(body, &fields); err != nil {
		return request, err
	}
	request.Suspended = fields.Suspended
	if fields.Plan != nil {
		request.Plan = new("")
		if json.Unmarshal(fields.Plan, request.Plan) != nil {
			return request, errors.New("plan must be a name, or null")
		}
	}
	if fields.Limits == nil {
		return request, nil
	}
	// They are read as YAML, which has not all of JSON's escapes.
	var limits map[string]any
	decoder := json.NewDecoder(bytes.NewReader(fields.Limits))
	decoder.UseNumber()
	if decoder.Decode(&limits) != nil {
		return request, errors.New("limits must be an object, or null")
	}
	if limits == nil {
		limits = map[string]any{}
	}
	request.Limits, err = json.Marshal(limits)
	return request, err
}

func (t Tenants) erase(s *tenancy.Service, w http.ResponseWriter, r *http.Request) (any, error) {
	name, err := s.Find(r.PathValue("login"))
	if err != nil {
		return nil, err
	}
	liftDeadlines(w)
	done, err := s.Erase(r.Context(), name, func(int) {})
	t.Record(r.Context(), audit.Entry{Action: "erase", Target: name.String(), Keys: &done.Deleted}, err)
	if err != nil {
		return nil, fmt.Errorf("not everything was erased; try again: %w", err)
	}
	return done, nil
}
