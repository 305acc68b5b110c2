// Package sandboxapi is where a sandbox can ask: what was blocked, whether a tool call
// is allowed, and for more access. It is served on the proxy's doors, and has
// no way to answer.
package sandboxapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/network/clientconn"
)

const maxBody = 16 << 10

type plan struct {
	Hosts  []string `json:"hosts"`
	Reason string   `json:"reason"`
}

// A Ruling is the answer to a tool call.
type Ruling struct {
	hook.Answer
	// Loaded says that the call's Policy is one of the run's files.
	Loaded bool `json:"loaded,omitempty"`
}

// A Desk is the run's side.
type Desk struct {
	Why func(io.Writer)
	// Request returns nil once the hosts are allowed.
	Request func(ctx context.Context, hosts []string, reason string) error
	// Judge is nil where there is no workspace to judge by.
	Judge func(hook.Call) (Ruling, error)
	// Remove deletes a file that git has deleted inside, where it is a mount point. The path is absolute
	// and clean, but it is the sandbox's word. Remove is nil where there are no such files.
	Remove func(path string) error
	// Uncover takes the mounts off below a directory that is about to be deleted. The same holds for it.
	Uncover func(dir string) error
	// Attach is nil in a run.
	Attach *Attaching
}

func (d Desk) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	var p plan
	switch r.Method + " " + r.URL.Path {
	case "GET /why":
		// A client that doesn't read must hold no lock.
		var text bytes.Buffer
		d.Why(&text)
		_, _ = text.WriteTo(w)
	case "POST /request":
		if body, err := io.ReadAll(io.LimitReader(r.Body, maxBody)); err != nil || json.Unmarshal(body, &p) != nil {
			http.Error(w, `send {"hosts": ["example.com"], "reason": "…"}`, http.StatusBadRequest)
		} else if err := d.Request(r.Context(), p.Hosts, p.Reason); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
		} else {
			fmt.Fprintln(w, "allowed")
		}
	case "POST /hook":
		if d.Judge == nil {
			http.Error(w, "a gateway judges no tool calls", http.StatusNotFound)
		} else {
			d.serveCall(w, r)
		}
	case "POST /remove":
		servePath(w, r, d.Remove)
	case "POST /uncover":
		servePath(w, r, d.Uncover)
	case "GET " + KitPath, "POST " + DNSPath:
		d.Attach.serve(w, r)
	default:
		http.Error(w, "there is GET /why, POST /request and POST /hook; a sandbox can ask, and can't answer", http.StatusNotFound)
	}
}

func servePath(w http.ResponseWriter, r *http.Request, act func(path string) error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxPath+1))
	name := string(body)
	if act == nil {
		http.Error(w, "postern removes no files here", http.StatusNotFound)
	} else if err != nil || len(name) > maxPath || !path.IsAbs(name) || path.Clean(name) != name {
		http.Error(w, "send a clean absolute path", http.StatusBadRequest)
	} else if err := act(name); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
	}
}

// A Socket is the path of a proxy's socket, as in POSTERN_SOCKET.
type Socket string

// Why returns the run's blocks, in words.
func (s Socket) Why() (string, error) { return s.call(http.MethodGet, "/why", nil) }

// Request returns nil once the hosts are allowed.
func (s Socket) Request(hosts []string, reason string) error {
	body, err := json.Marshal(plan{hosts, reason})
	if err == nil {
		_, err = s.call(http.MethodPost, "/request", body)
	}
	return err
}

// Judge has the run's policy judge a tool call.
func (s Socket) Judge(call hook.Call) (Ruling, error) {
	var ruling Ruling
	body, err := json.Marshal(call)
	if err != nil {
		return ruling, err
	}
	text, err := s.call(http.MethodPost, "/hook", body)
	if err == nil {
		err = json.Unmarshal([]byte(text), &ruling)
	}
	return ruling, err
}

// Remove asks for the removal of the file at an absolute path.
func (s Socket) Remove(path string) error {
	_, err := s.call(http.MethodPost, "/remove", []byte(path))
	return err
}

// Uncover asks for the mounts below a directory to be taken off.
func (s Socket) Uncover(dir string) error {
	_, err := s.call(http.MethodPost, "/uncover", []byte(dir))
	return err
}

func (s Socket) call(method, path string, body []byte) (string, error) {
	r, err := http.NewRequest(method, "http://"+clientconn.APIHost+path, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := (&http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", string(s))
	}}).RoundTrip(r)
	if err != nil {
		return "", fmt.Errorf("can't reach postern: %w", err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(text)))
	}
	return string(text), err
}
