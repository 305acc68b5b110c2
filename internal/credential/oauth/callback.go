package oauth

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/platform"
)

// A callback is the loopback HTTP server to which the browser is redirected after the log-in.
type callback struct {
	url    string
	answer chan url.Values // receives the first query with the right state

	path, state string
	server      http.Server
}

// listen starts a callback server at redirectURL, or on any free port if that is empty.
func listen(redirectURL, state string) (*callback, error) {
	u, err := url.Parse(cmp.Or(redirectURL, "http://127.0.0.1:0/callback"))
	if err != nil {
		return nil, err
	}
	c := &callback{url: redirectURL, answer: make(chan url.Values, 1), path: cmp.Or(u.Path, "/"), state: state}
	c.server.Handler, c.server.ReadHeaderTimeout = c, time.Minute
	hosts := []string{u.Hostname()}
	if net.ParseIP(hosts[0]) == nil {
		// A browser may resolve localhost to either address, so take both before another program can.
		hosts = []string{"127.0.0.1", "::1"}
	}
	for i, host := range hosts {
		l, err := net.Listen("tcp", net.JoinHostPort(host, u.Port()))
		if err != nil && i > 0 && !errors.Is(err, platform.EADDRINUSE) {
			break // the machine has no IPv6
		} else if err != nil {
			c.close()
			return nil, fmt.Errorf("can't wait for the browser: %w", err)
		}
		c.url = cmp.Or(c.url, "http://"+l.Addr().String()+c.path)
		go func() { _ = c.server.Serve(peer.OwnUserOnly(l)) }()
	}
	return c, nil
}

func (c *callback) close() { c.server.Close() }

// ServeHTTP ignores a request without the right state, because any page in the browser can send one here.
func (c *callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if r.URL.Path != c.path || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(c.state)) != 1 {
		http.Error(w, "This is not the log-in that postern is waiting for.", http.StatusBadRequest)
		return
	}
	const page = "postern has the answer. Close this page, and see the terminal for the outcome.\n"
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	// Send the whole page first, because the server is closed as soon as the answer is received.
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = io.WriteString(w, page)
	_ = http.NewResponseController(w).Flush()
	select {
	case c.answer <- query:
	default:
	}
}
