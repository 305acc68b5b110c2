package sandboxapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/postern/postern/policy"
)

// These are the routes that postern attach uses. Client and server may be of different releases, so fields
// are only ever added to a version.
const (
	// SetupPath answers a GET with a Setup. With If-None-Match, it waits until the Setup's ETag changes.
	SetupPath = "/attach/v1"
	// DNSPath answers a POST of one DNS message with another.
	DNSPath = SetupPath + "/dns"
)

const (
	// MaxDNSMessage is the most that DNS can frame.
	MaxDNSMessage = 65535
	// pollInterval is how often the policy is checked for a client that waits for a new Setup.
	pollInterval = 200 * time.Millisecond
)

// A Setup is what an attached client needs in order to use the proxy. Nothing in it is secret.
type Setup struct {
	Run string `json:"run"`
	// Roots holds, as PEM, the CA for inspected hosts and the policy's ca_files.
	Roots string `json:"roots"`
	// Set is the policy's environment.set.
	Set          map[string]string `json:"set,omitempty"`
	Placeholders map[string]string `json:"placeholders,omitempty"`
	// Files hold placeholders. Their names are relative to the home, with slashes.
	Files map[string]string `json:"files,omitempty"`
	// Ports maps each loopback port to the HOST:PORT that it leads to.
	Ports map[uint16]string `json:"ports,omitempty"`
	// FakeRange is the range of the addresses that DNS answers give.
	FakeRange netip.Prefix `json:"stand_ins"`
}

// An AttachServer serves the routes of postern attach for one client.
type AttachServer struct {
	Policy func() *policy.Policy
	Setup  func(*policy.Policy) Setup
	// Resolve decides on a DNS question, logs it, and returns the reply.
	Resolve func(query []byte) ([]byte, error)
	// Closing, if not nil, ends the waits for a new Setup when it is closed.
	Closing <-chan struct{}
}

func (a *AttachServer) serve(w http.ResponseWriter, r *http.Request) {
	switch {
	case a == nil:
		http.Error(w, "this is the socket of a run, whose command has all that attach would give it", http.StatusConflict)
	case r.URL.Path == SetupPath:
		a.serveSetup(w, r)
	default:
		a.serveDNS(w, r)
	}
}

func (a *AttachServer) serveSetup(w http.ResponseWriter, r *http.Request) {
	for {
		pol := a.Policy()
		body, err := json.Marshal(a.Setup(pol))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if tag := fmt.Sprintf(`"%x"`, sha256.Sum256(body)); tag != r.Header.Get("If-None-Match") {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("ETag", tag)
			_, _ = w.Write(body)
			return
		}
		if !a.awaitChange(r, pol) {
			http.Error(w, "the server is stopping", http.StatusServiceUnavailable)
			return
		}
	}
}

func (a *AttachServer) awaitChange(r *http.Request, from *policy.Policy) bool {
	for a.Policy() == from {
		select {
		case <-time.After(pollInterval):
		case <-r.Context().Done():
			return false
		case <-a.Closing:
			return false
		}
	}
	return true
}

func (a *AttachServer) serveDNS(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(readTimeout))
	message, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err == nil {
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		message, err = a.Resolve(message)
	}
	if err != nil {
		http.Error(w, fmt.Sprintf("send one DNS question of up to %d KiB", maxBody>>10), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/dns-message")
	_, _ = w.Write(message)
}
