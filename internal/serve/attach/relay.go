package attach

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/netconn"
)

const (
	// closeGrace is how long data that the command has sent may take to go out after the command exits.
	closeGrace = 2 * time.Second
	// drainTimeout is how long a closing listener waits for one more connection.
	drainTimeout = 10 * time.Millisecond
	// probeInterval is how often a client that has stopped sending is checked for being gone.
	probeInterval = 5 * time.Second
)

// relays accept clients' connections and relay them to the server.
type relays struct {
	server  Server
	filter  *userFilter
	closing context.Context // ends when close is called
	stop    context.CancelFunc
	work    sync.WaitGroup
}

// serve hands each connection to handle, until l or the relays are closed.
func (r *relays) serve(l net.Listener, handle func(client stream)) {
	timed, _ := l.(interface{ SetDeadline(time.Time) error })
	endSoon := func() { _ = timed.SetDeadline(time.Now().Add(drainTimeout)) }
	r.work.Go(func() {
		defer l.Close()
		defer context.AfterFunc(r.closing, endSoon)()
		for {
			// A client may have connected, written and exited just before the end, so empty the accept queue first.
			last := r.closing.Err() != nil
			if last {
				endSoon()
			}
			conn, err := netconn.Accept(l, nil)
			switch client, ok := conn.(stream); {
			case err == nil && ok:
				r.work.Go(func() {
					defer client.Close()
					if r.filter.allows(client) {
						handle(client)
					} else {
						netconn.Reset(client)
					}
				})
			case last, !errors.Is(err, os.ErrDeadlineExceeded):
				return
			}
		}
	})
}

// close stops listening, and gives the connections that are open a moment to end.
func (r *relays) close() {
	r.stop()
	done := make(chan struct{})
	go func() {
		r.work.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeGrace):
	}
}

// toProxy relays a client that knows it is talking to a proxy, in HTTP or SOCKS.
func (r *relays) toProxy(client stream) {
	server, err := r.server.dial()
	if err != nil {
		replyUnreachable(client, err)
		return
	}
	defer server.Close()
	relay(client, server, func() (io.Reader, error) { return server, nil })
}

// toTarget relays a client that believes it is connected to target, which is HOST:PORT.
func (r *relays) toTarget(client stream, target string) {
	server, err := r.server.dial()
	if err != nil {
		netconn.Reset(client)
		return
	}
	defer server.Close()
	_, _ = fmt.Fprintf(server, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target) // a failure shows when the answer is read
	answer := sync.OnceValues(func() (io.Reader, error) {
		rest := bufio.NewReader(server)
		resp, err := http.ReadResponse(rest, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // closing it would read the tunnel
		if err == nil && resp.StatusCode != http.StatusOK {
			err = errors.New(resp.Status)
		}
		return rest, err
	})
	// While a connection waits for approval, the server treats a half-close as the client leaving.
	// That is right for HTTP clients. For other ports, hold the client's data until the server has answered.
	if !strings.HasSuffix(target, ":80") && !strings.HasSuffix(target, ":443") {
		_, _ = answer()
	}
	relay(client, server, answer)
}

// relay copies in both directions, and passes on the end of each. answer returns the reader for
// the server's data. It does not use netconn.Pump, which would reset the client when the server
// refuses an upload, and so lose the explanation.
func relay(client, server stream, answer func() (io.Reader, error)) {
	downDone := make(chan struct{})
	go func() {
		defer close(downDone)
		from, err := answer()
		if err == nil {
			_, err = netconn.Copy(client, from)
		}
		if failed, ok := errors.AsType[*net.OpError](err); err == nil || ok && failed.Op == "read" && from == server {
			// When the server hangs up on a proxy client's upload, it has already sent the reason.
			_ = client.CloseWrite()
		} else {
			netconn.Reset(client)
			server.Close()
		}
	}()
	_, err := netconn.Copy(server, client)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "write" {
		// Closing with an upload unread would reset the connection and lose the answer.
		<-downDone
		_ = client.SetReadDeadline(time.Now().Add(clientconn.Lingering))
		_, _ = io.Copy(io.Discard, client)
		return
	} else if err != nil {
		return
	}
	_ = server.CloseWrite()
	for {
		select {
		case <-downDone:
			return
		case <-time.After(probeInterval):
			// An empty write sends nothing, but fails once TCP keep-alives have found that the client is gone.
			if _, err := client.Write(nil); err != nil {
				return
			}
		}
	}
}

// replyUnreachable tells a proxy client that the server is down. A client that does not speak HTTP is reset.
func replyUnreachable(client stream, why error) {
	var first [1]byte
	_ = client.SetDeadline(time.Now().Add(answerTimeout))
	if _, _ = client.Read(first[:]); first[0] < 'A' || first[0] > 'Z' {
		netconn.Reset(client)
		return
	}
	body, header := fmt.Sprintf("postern: %v\n", why), http.Header{"Connection": {"close"}}
	clientconn.Describe(header, "destination_unavailable", why.Error(), body)
	fmt.Fprint(client, "HTTP/1.1 502 postern can't reach its server\r\n")
	_ = header.Write(client)
	fmt.Fprint(client, "\r\n", body)
	_ = client.CloseWrite()
	_ = client.SetDeadline(time.Now().Add(clientconn.Lingering))
	_, _ = io.Copy(io.Discard, client)
}
