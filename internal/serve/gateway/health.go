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

// logRetry is how long a server reports that it is not ready after its log has failed. It must become ready
// again, because only new traffic can show that the log works.
const logRetry = 10 * time.Second

// Health serves /healthz, /readyz and /metrics. It authenticates nobody.
type Health struct {
	Metrics metrics.Set
	// State returns the current gauges. Health fills in Ready.
	State    func() metrics.State
	Draining atomic.Bool

	logFailed atomic.Pointer[time.Time] // nil if the latest event was written
}

// Observe must be called with every event, and with the error from logging it.
func (h *Health) Observe(e *audit.Event, logError error) {
	if logError != nil {
		h.Metrics.LogFailed()
		h.logFailed.Store(new(time.Now()))
		return
	}
	h.Metrics.Observe(e)
	h.logFailed.Store(nil)
}

// problem returns the reason why the server is not ready, or "" if it is.
func (h *Health) problem() string {
	switch failed := h.logFailed.Load(); {
	case h.Draining.Load():
		return "draining"
	case failed != nil && time.Since(*failed) < logRetry:
		return "the log can't be written"
	}
	return ""
}

// Serve answers on l until l is closed.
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
	server := &http.Server{Handler: mux, ReadTimeout: handshakeTimeout, WriteTimeout: handshakeTimeout, MaxHeaderBytes: maxHandshake}
	return server.Serve(limitPending(l))
}
