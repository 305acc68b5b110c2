package expose

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/peer"
)

const (
	// callbackTime limits the wait for the server inside, which exchanges the code for tokens before it
	// replies.
	callbackTime = 2 * time.Minute
	maxRedirects = 5
	// stateBytes is as much as the agents' own states have, since a server may insist on that.
	stateBytes = 32
)

// A Callback describes the request with which a browser completes an OAuth sign-in.
type Callback struct {
	Port              uint16
	host, path, state string
}

// ParseCallback returns the callback that an OAuth authorization URL asks for.
func ParseCallback(authorize string) (Callback, error) {
	u, err := url.Parse(authorize)
	// The URL is shown on a terminal, where it must read as one link to one place,
	// and stay one word if it is pasted between quotes.
	if err != nil || u.User != nil || strings.ContainsFunc(authorize, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("\\\"'<>`#$|{}", r) }) {
		return Callback{}, errors.New("it is not a plain URL")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || len(query["redirect_uri"]) != 1 || len(query["state"]) != 1 || query.Get("state") == "" {
		return Callback{}, errors.New("it needs one redirect_uri and one state")
	}
	if to, err := url.Parse(query.Get("redirect_uri")); err == nil && isLocal(to) {
		if port, err := strconv.ParseUint(to.Port(), 10, 16); err == nil && port != 0 {
			return Callback{uint16(port), to.Host, "/" + strings.TrimPrefix(to.Path, "/"), query.Get("state")}, nil
		}
	}
	return Callback{}, errors.New("its redirect_uri is not a port of localhost")
}

func isLocal(u *url.URL) bool {
	return u.Scheme == "http" && u.User == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}

// A Relay listens on the host for one callback. Unlike an exposed port, it does not pass the connection
// through. The server inside gets the callback's URL but none of the browser's cookies, and the browser gets
// a page that postern writes.
type Relay struct {
	Callback
	ports *Server

	ownState string // a second state, which the sandbox does not know
	holdCode func(code, state string) (placeholder string)
}

// Listen opens the callback's port on the host.
func (c Callback) Listen() (*Relay, error) {
	ports, err := Listen([]Port{{c.Port, c.Port}}, peer.Users{}, nil)
	if err != nil {
		return nil, fmt.Errorf("can't listen on the host's port %d: %w", c.Port, errors.Unwrap(err))
	}
	return &Relay{Callback: c, ports: ports}, nil
}

// WithOwnState returns the authorization URL with a state that the sandbox does not know. A callback with that state
// has come by way of the vendor's page, and can't have been forged by the sandbox or by a page that it wrote. Its
// code goes to hold, and the server inside gets what that returns. Call WithOwnState before Serve.
func (r *Relay) WithOwnState(authorize string, hold func(code, state string) (placeholder string)) string {
	state := make([]byte, stateBytes)
	rand.Read(state)
	r.ownState, r.holdCode = base64.RawURLEncoding.EncodeToString(state), hold
	u, _ := url.Parse(authorize) // ParseCallback has checked it
	query := u.Query()
	query.Set("state", r.ownState)
	u.RawQuery = query.Encode()
	return u.String()
}

// Close closes the host's port.
func (r *Relay) Close() { r.ports.Close() }

// Serve waits until the callback has been answered or ctx ends, and then closes the port.
func (r *Relay) Serve(ctx context.Context, dial func(port uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	var answered atomic.Bool
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	server.SetKeepAlivesEnabled(false)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		query := in.URL.Query()
		added, isOwn := cutState(query.Get("state"), r.ownState)
		_, isInsides := cutState(query.Get("state"), r.state)
		if in.Method != http.MethodGet || in.URL.Path != r.path || !isInsides && !isOwn {
			http.Error(w, "postern: this is not the sign-in that is waiting", http.StatusNotFound)
			return
		}
		if answered.Swap(true) {
			http.Error(w, "postern: this sign-in has been answered", http.StatusGone)
			return
		}
		defer done()
		if r.Close(); isOwn {
			if query.Set("state", r.state+added); query.Has("code") {
				query.Set("code", r.holdCode(query.Get("code"), r.ownState))
			}
			in.URL.RawQuery = query.Encode()
		}
		if !r.deliver(ctx, in.URL, dial, record) {
			w.WriteHeader(http.StatusBadGateway)
			fmt.Fprintln(w, "postern: the program in the sandbox did not take the sign-in. Its terminal may say why.")
			return
		}
		fmt.Fprintln(w, "postern: the program in the sandbox has the sign-in. You can close this page.")
	})
	var serving sync.WaitGroup
	for _, l := range r.ports.ports[0].listeners {
		serving.Go(func() { _ = server.Serve(peer.OwnUserOnly(l)) })
	}
	<-ctx.Done()
	r.Close()
	serving.Wait()
	flush, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	_ = server.Shutdown(flush)
	server.Close()
}

// cutState reports whether a callback's state is the one that was sent, and returns what the server has added to it.
// For some accounts OpenAI adds a dot and a hint.
func cutState(got, sent string) (added string, ok bool) {
	added, ok = strings.CutPrefix(got, sent)
	return added, ok && sent != "" && (added == "" || added[0] == '.')
}

// deliver makes the request in the sandbox as a browser would, and follows redirects to the same port.
func (r *Relay) deliver(ctx context.Context, u *url.URL, dial func(uint16) (net.Conn, error), record func(audit.Event) (uint64, error)) bool {
	_, err := record(audit.Event{
		Kind: audit.HTTP, Door: audit.ExposeDoor, Decision: audit.Allow, Host: "localhost", Port: r.Port, Method: http.MethodGet, Path: r.path,
		Reason: audit.Local, Message: "the callback of a sign-in, from the host",
	})
	if err != nil {
		return false
	}
	client := http.Client{
		Timeout: callbackTime,
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial(r.Port) },
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if len(earlier) > maxRedirects || !isLocal(next.URL) || next.URL.Port() != strconv.Itoa(int(r.Port)) {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	out, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.host+u.RequestURI(), nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(out)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode < http.StatusBadRequest
}
