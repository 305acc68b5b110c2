//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"time"
)

// awaitsRemoval matches the request from which docker run --rm and Compose take their exit status.
var awaitsRemoval = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^POST (?:/v[0-9.]+)?/containers/([\w.-]+)/wait\?condition=removed HTTP/1\.1\r\n`)
})

// awaitsEnd matches the requests of docker wait and podman run, which a stopped container answers at once.
var awaitsEnd = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^POST (?:/v[\w.-]+)?(?:/libpod)?/containers/([\w.-]+)/wait\??(?:condition=(?:not-running|stopped|exited)?&?|interval=\w*&?)* HTTP/1\.1\r\n`)
})

// unknownStatus is docker's own exit status when the engine fails.
const unknownStatus = 125

// A requestReader reads a client's requests for podman, but answers one that awaits a removal itself, and then ends.
// podman reports success there whenever it has removed the container between two of its polls, so a failure would pass.
type requestReader struct {
	api
	client net.Conn
	began  time.Time // when the engine started
}

func (r requestReader) Read(p []byte) (int, error) {
	// A client writes a request's header in one piece, once it has had the last reply.
	n, err := r.client.Read(p)
	if match := awaitsRemoval().FindSubmatch(p[:n]); match != nil && r.answerWait(string(match[1])) {
		return 0, io.EOF
	}
	if match := awaitsEnd().FindSubmatch(p[:n]); match != nil && r.wasCutShort(string(match[1])) {
		writeError(r.client, "postern: the container was killed along with its engine, and has no exit status")
		return 0, io.EOF
	}
	return n, err
}

// wasCutShort reports whether an earlier engine started a container and never saw it end. podman gives 0 for that.
func (r requestReader) wasCutShort(name string) bool {
	var container struct {
		State struct{ StartedAt, FinishedAt time.Time }
	}
	state := &container.State
	// podman can note the start of a short run after its end.
	return r.get(context.Background(), name+"/json", &container) == nil && state.StartedAt.Before(r.began) && state.StartedAt.Sub(state.FinishedAt) > time.Second
}

// answerWait reports false if there is no such container, which podman then says.
func (r requestReader) answerWait(name string) bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var container struct{ ID string }
	if r.get(ctx, name+"/json", &container) != nil {
		return false
	}
	removed, err := r.request(ctx, http.MethodPost, "/containers/"+container.ID+"/wait?condition=removed")
	if err != nil {
		return false
	}
	defer removed.Body.Close()
	// The client starts the container only when it has the header.
	fmt.Fprint(r.client, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")
	go func() {
		_, _ = io.Copy(io.Discard, r.client)
		cancel()
	}()
	status := unknownStatus
	if newDecoder(removed).Decode(new(struct{})) == nil {
		status = r.lastStatus(ctx, container.ID)
	}
	fmt.Fprintf(r.client, `{"StatusCode":%d}`, status)
	return true
}

// lastStatus finds a container's exit status in podman's events, which outlast it.
func (a api) lastStatus(ctx context.Context, id string) int {
	filters := url.QueryEscape(`{"event":["died"],"container":["` + id + `"]}`)
	reply, err := a.request(ctx, http.MethodGet, "/v4.0.0/libpod/events?stream=false&filters="+filters)
	if err != nil {
		return unknownStatus
	}
	defer reply.Body.Close()
	status := unknownStatus
	for events := newDecoder(reply); ; {
		var event struct {
			Actor struct {
				Attributes struct {
					ContainerExitCode int `json:"containerExitCode,string"`
				}
			}
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return status
		} else if status = event.Actor.Attributes.ContainerExitCode; err != nil || status < 0 {
			return unknownStatus
		}
	}
}
