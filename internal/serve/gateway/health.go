package gateway

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/serve/metrics"
)

// logRetry is how long a server is not ready after its log has failed. Only new traffic can show that it works again.
const logRetry = 10 * time.Second

// Health tells a supervisor and a monitor how a server is. It asks for no identity.
type Health struct {
	Metrics metrics.Set
	// State returns all but Ready.
	State    func() metrics.State
	Draining atomic.Bool

	logFailed atomic.Pointer[time.Time] // nil if the latest event was written
}

// Observe takes every event, and the error from logging it.
func (h *Health) Observe(e *audit.Event, logError error) {
	if logError != nil {
		h.Metrics.LogFailed()
		h.logFailed.Store(new(time.Now()))
		return
	}
	h.Metrics.Observe(e)
	h.logFailed.Store(nil)
}

// problem says why the server is not ready, or is empty.
func (h *Health) problem() string {
	switch failed := h.logFailed.Load(); {
	case h.Draining.Load():
		return "draining"
	case failed != nil && time.Since(*failed) < logRetry:
		return "the log can't be written"
	}
	return ""
}

// Serve answers on l until that is closed.
func (h *Health) Serve(l net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if problem := h.problem(); problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ready")
		}
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		now := h.State()
		now.Ready = h.problem() == ""
		w.Header().Set("Content-Type", metrics.ContentType)
		h.Metrics.Write(w, now)
	})
	server := &http.Server{Handler: mux, ReadTimeout: greetingTimeout, WriteTimeout: greetingTimeout, MaxHeaderBytes: maxGreeting}
	return server.Serve(public(l))
}
