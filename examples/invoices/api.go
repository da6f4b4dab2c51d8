package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/sublet/sublet"
)

var errBadBody = errors.New(`the body must be like {"customer_id": 7, "cents": 9900}`)

type api struct {
	db       store
	invoices *sublet.Cache[int64, invoice]
}

func (a api) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /invoices/{id}", endpoint(a.get))
	mux.Handle("PUT /invoices/{id}", endpoint(a.put))
	mux.Handle("DELETE /invoices/{id}", endpoint(a.delete))
	return sublet.Middleware(authenticate)(mux)
}

// authenticate returns the caller's tenant. A real app would check a session.
func authenticate(r *http.Request) (string, error) {
	switch r.Header.Get("Authorization") {
	case "Bearer acme-token":
		return "acme", nil
	case "Bearer globex-token":
		return "globex", nil
	}
	return "", errors.New("unknown token")
}

func (a api) get(r *http.Request, id int64) (any, error) {
	return a.invoices.Get(r.Context(), id)
}

func (a api) put(r *http.Request, id int64) (any, error) {
	var body struct {
		CustomerID *int64 `json:"customer_id"`
		Cents      *int64 `json:"cents"`
	}
	if json.NewDecoder(r.Body).Decode(&body) != nil || body.CustomerID == nil || body.Cents == nil {
		return nil, errBadBody
	}
	return nil, a.db.save(r.Context(), id, *body.CustomerID, *body.Cents)
}

func (a api) delete(r *http.Request, id int64) (any, error) {
	return nil, a.db.remove(r.Context(), id)
}

// An endpoint acts on one invoice, and returns the reply's body, if it has one.
type endpoint func(r *http.Request, id int64) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		http.Error(w, "an invoice's id is a number", http.StatusBadRequest)
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, 1<<10)
	switch body, err := e(r, id); {
	case errors.Is(err, sublet.ErrNotFound):
		http.Error(w, "no such invoice", http.StatusNotFound)
	case errors.Is(err, errBadBody), errors.Is(err, errNoCustomer):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case err != nil:
		slog.Error("a request failed", "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	case body == nil:
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body)
	}
}
