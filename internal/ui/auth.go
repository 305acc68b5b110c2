package ui

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// keyHeader carries a browser tab's key. A cookie would be sent to every other port of 127.0.0.1 too,
// including a server that a sandbox exposes.
const keyHeader = "Postern-Key"

// An authenticator exchanges the link's one-time token for a key, and passes only requests with a valid key to the API.
type authenticator struct {
	port     uint16
	document document
	api      http.Handler

	mu    sync.Mutex
	token string // empty once it is used
	keys  []string
}

func (a *authenticator) newToken() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.token = rand.Text()
	return a.token
}

func same(secret, given string) bool {
	return secret != "" && subtle.ConstantTimeCompare([]byte(secret), []byte(given)) == 1
}

// exchange trades the token for a new key. It returns "" if the token is wrong or already used.
func (a *authenticator) exchange(token string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !same(a.token, token) {
		return ""
	}
	key := rand.Text()
	a.token, a.keys = "", append(a.keys, key)
	return key
}

func (a *authenticator) knows(key string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.keys, func(known string) bool { return same(known, key) })
}

// isOwnHost checks the Host header, which defeats DNS rebinding.
func (a *authenticator) isOwnHost(host string) bool {
	name, hasPort := strings.CutSuffix(host, fmt.Sprintf(":%d", a.port))
	return (hasPort || a.port == 80) && (name == "127.0.0.1" || name == "localhost")
}

func (a *authenticator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", a.document.policy)
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")

	switch origin := r.Header.Get("Origin"); {
	case !a.isOwnHost(r.Host):
		http.Error(w, "this page answers only as 127.0.0.1 or localhost", http.StatusForbidden)
	case origin != "" && origin != "http://"+r.Host:
		http.Error(w, "this page takes no requests from other pages", http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/":
		a.serveDocument(w, r)
	case !a.knows(r.Header.Get(keyHeader)):
		http.Error(w, "open the link that postern ui prints", http.StatusUnauthorized)
	default:
		a.api.ServeHTTP(w, r)
	}
}

// serveDocument sends the HTML document, which holds no data. Without a valid token the status is 401, but the
// document is the same: a reloaded tab still has its key, and any other tab is told how to get one.
func (a *authenticator) serveDocument(w http.ResponseWriter, r *http.Request) {
	key := ""
	// A prefetch must not use up the token on a page that nobody sees.
	if !strings.Contains(r.Header.Get("Sec-Purpose"), "prefetch") {
		key = a.exchange(r.URL.Query().Get("token"))
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if key == "" {
		w.WriteHeader(http.StatusUnauthorized)
	}
	fmt.Fprint(w, a.document.with(key))
}
