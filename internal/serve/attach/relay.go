package attach

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/netconn"
)

const (
	// closeGrace is how long what the command has sent may take to go out after its end.
	closeGrace = 2 * time.Second
	// lastCall is how long a listener that is closing waits for one more connection.
	lastCall = 10 * time.Millisecond
	// goneCheck is how often a client that has stopped sending is looked at.
	goneCheck = 5 * time.Second
)

// relays carry the connections that clients make to the server.
type relays struct {
	server  Server
	filter  *userFilter
	closing atomic.Bool
	work    sync.WaitGroup
	open    sync.Map // has each listener as a key
}

type deadliner interface{ SetDeadline(time.Time) error }

// serve hands each connection to handle, until l or the relays are closed.
func (r *relays) serve(l net.Listener, handle func(client stream)) {
	timed, _ := l.(deadliner)
	r.open.Store(timed, nil)
	r.work.Go(func() {
		defer r.open.Delete(timed)
		defer l.Close()
		for {
			// A client may have connected, written and exited just before, so the queue is emptied.
			last := r.closing.Load()
			if last {
				_ = timed.SetDeadline(time.Now().Add(lastCall))
			}
			conn, err := netconn.Accept(l, nil)
			switch client, ok := conn.(stream); {
			case err == nil && ok:
				r.work.Go(func() {
					defer client.Close()
					if r.filter.admits(client) {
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
	r.closing.Store(true)
	for l := range r.open.Range {
		if l, ok := l.(deadliner); ok {
			_ = l.SetDeadline(time.Now().Add(lastCall))
		}
	}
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

// toDoor carries a client that speaks to a proxy, in HTTP or SOCKS.
func (r *relays) toDoor(client stream) {
	server, err := r.server.dial()
	if err != nil {
		apologise(client, err)
		return
	}
	defer server.Close()
	carry(client, server, func() (io.Reader, error) { return server, nil })
}

// toTarget carries a client that takes attach for target, which is HOST:PORT.
func (r *relays) toTarget(client stream, target string) {
	server, err := r.server.dial()
	if err != nil {
		netconn.Reset(client)
		return
	}
	defer server.Close()
	_, _ = fmt.Fprintf(server, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target) // or there is no answer
	answer := sync.OnceValues(func() (io.Reader, error) {
		rest := bufio.NewReader(server)
		resp, err := http.ReadResponse(rest, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // closing it would read the tunnel
		if err == nil && resp.StatusCode != http.StatusOK {
			err = errors.New(resp.Status)
		}
		return rest, err
	})
	// While it waits for approval, the server takes a half-close for a client that
	// has gone. That is true of the web's clients, and need not be of others.
	if !strings.HasSuffix(target, ":80") && !strings.HasSuffix(target, ":443") {
		_, _ = answer()
	}
	carry(client, server, answer)
}

// carry copies both ways, and passes the end of each on. answer returns what is for the client.
func carry(client, server stream, answer func() (io.Reader, error)) {
	downDone := make(chan struct{})
	go func() {
		defer close(downDone)
		from, err := answer()
		if err == nil {
			_, err = netconn.Copy(client, from)
		}
		if failed, ok := errors.AsType[*net.OpError](err); err == nil || ok && failed.Op == "read" && from == server {
			// At the door, a server that hangs up on an upload has said why first.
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
		case <-time.After(goneCheck):
			// This sends nothing, and fails once keep-alives have found that nobody is there.
			if _, err := client.Write(nil); err != nil {
				return
			}
		}
	}
}

// apologise tells a client of the door that the server is away, if it speaks HTTP.
func apologise(client stream, why error) {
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
