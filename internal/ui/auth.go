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

// A authenticator exchanges the link's one-time token for a key, and passes only requests with a valid key to the API.
type authenticator struct {
	port     uint16
	document document
	api      http.Handler

	mu    sync.Mutex
	token string // empty once it is used
	keys  []string
}

func (g *authenticator) newToken() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.token = rand.Text()
	return g.token
}

func same(secret, given string) bool {
	return secret != "" && subtle.ConstantTimeCompare([]byte(secret), []byte(given)) == 1
}

// exchange exchanges the token for a new key. It returns "" if the token is wrong or already used.
func (g *authenticator) exchange(token string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !same(g.token, token) {
		return ""
	}
	key := rand.Text()
	g.token, g.keys = "", append(g.keys, key)
	return key
}

func (g *authenticator) knows(key string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.keys, func(known string) bool { return same(known, key) })
}

// isOwnHost checks the Host header, which defeats DNS rebinding.
func (g *authenticator) isOwnHost(host string) bool {
	name, hasPort := strings.CutSuffix(host, fmt.Sprintf(":%d", g.port))
	return (hasPort || g.port == 80) && (name == "127.0.0.1" || name == "localhost")
}

func (g *authenticator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", g.document.policy)
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")

	switch origin := r.Header.Get("Origin"); {
	case !g.isOwnHost(r.Host):
		http.Error(w, "this page answers only as 127.0.0.1 or localhost", http.StatusForbidden)
	case origin != "" && origin != "http://"+r.Host:
		http.Error(w, "this page takes no requests from other pages", http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/":
		g.serveDocument(w, r)
	case !g.knows(r.Header.Get(keyHeader)):
		http.Error(w, "open the link that postern ui prints", http.StatusUnauthorized)
	default:
		g.api.ServeHTTP(w, r)
	}
}

// serveDocument sends the HTML document, which holds no data. Without a valid token the status is 401, but the
// document is the same: a reloaded tab still has its key, and any other tab is told how to get one.
func (g *authenticator) serveDocument(w http.ResponseWriter, r *http.Request) {
	key := ""
	// A prefetch must not use up the token on a page that nobody sees.
	if !strings.Contains(r.Header.Get("Sec-Purpose"), "prefetch") {
		key = g.exchange(r.URL.Query().Get("token"))
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if key == "" {
		w.WriteHeader(http.StatusUnauthorized)
	}
	fmt.Fprint(w, g.document.with(key))
}
