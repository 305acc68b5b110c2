//go:build linux

package containers

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/util/subid"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

// Config is what a Server needs of its run.
type Config struct {
	Sandbox *sandbox.Sandbox
	Inside  *sandbox.Inside

	Programs     Programs
	UserSettings string // UserSettings is the directory of the user's own settings for podman, or empty.
	Stores       string // Stores is the directory for the workspace's images, containers and volumes.
	Ephemeral    bool   // Ephemeral gives the run an empty store, which Close removes.
	Tasks        int    // Tasks is that of the command's sandbox.Limits.
	// Writable are the directories, as seen inside, in which containers must leave no file that the user doesn't own.
	Writable []string

	// ServeNetwork starts to serve an engine's connections and DNS queries.
	ServeNetwork func(net.Listener, net.PacketConn)
	Mask         func(string) string // Mask removes secrets from text that is copied in.
	Tell, Inform func(string)        // These are the session's.
	Logger       hclog.Logger
}

// A Server passes the connections to the sandbox's engine socket on to podman.
type Server struct {
	Config

	mu      sync.Mutex
	running *engine // nil before the first client, and after an engine has ended
	closed  bool
	failure string // why the engine last failed to start
	ids     subid.IDs
	store   string
	lock    *os.File // nil until there is a store

	watchers sync.WaitGroup
}

// An engine is one life of podman, with the ports that it has published.
type engine struct {
	*sandbox.Engine
	ports  *ports
	health *health
	stop   func() error
	began  time.Time
}

// Serve starts to accept clients. It starts no process until the first.
func Serve(c Config) *Server {
	s := &Server{Config: c}
	go func() {
		for {
			client, err := netconn.Accept(c.Inside.Engine, nil)
			if err != nil {
				return
			}
			if connlimit.AllowsConn(client) {
				go s.serve(client)
			} else {
				client.Close()
			}
		}
	}()
	return s
}

// Close kills the engine, and waits until the user owns the files that its containers have left.
func (s *Server) Close() (err error) {
	s.Inside.Engine.Close()
	s.mu.Lock()
	s.closed = true
	if s.running != nil {
		_ = s.running.stop() // The end of the sandbox has killed it.
	}
	s.mu.Unlock()
	s.watchers.Wait()
	if s.lock == nil {
		return nil
	}
	defer s.lock.Close()
	if s.Ephemeral {
		return subid.RemoveAll(s.store)
	}
	return nil
}

func (s *Server) serve(client net.Conn) {
	e, server, err := s.dial()
	if errors.Is(err, sandbox.ErrFilesChanged) || errors.Is(err, errEngineEnded) {
		e, server, err = s.dial()
	}
	if err != nil {
		refuse(client, fmt.Sprintf("postern: the container engine can't start: %v", err))
		return
	}
	relay(client, server, requestReader{e.health.api, client, e.began}, replyReader{server, func() {
		// A client that is told that its container has started must find the container's ports.
		e.ports.update()
		e.health.noteRequest()
	}})
}

var errEngineEnded = errors.New("it has ended")

// dial connects to podman. A client can arrive while an engine is being killed, so a failure waits for that.
func (s *Server) dial() (e *engine, server net.Conn, err error) {
	if e, err = s.engine(); err != nil {
		return nil, nil, err
	}
	if server, err = e.DialSocket(); err != nil {
		select {
		case <-e.Ended():
			err = errEngineEnded
		case <-time.After(time.Minute):
		}
	}
	return e, server, err
}

// refuse answers a request with an error that both docker and podman show.
func refuse(client net.Conn, message string) {
	defer client.Close()
	_ = client.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(client, 1<<16))); err != nil {
		return
	}
	writeError(client, message)
}

func writeError(client io.Writer, message string) {
	body, _ := json.Marshal(map[string]string{"message": message})
	fmt.Fprintf(client, "HTTP/1.1 500 Internal Server Error\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
}

// engine returns the running engine, which it starts if there is none.
func (s *Server) engine() (*engine, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, net.ErrClosed
	}
	if s.running != nil {
		select {
		case <-s.running.Ended():
			_ = s.running.stop() // watch reports why.
		default:
			return s.running, nil
		}
	}
	var err error
	// A client tries several times.
	if s.running, err = s.start(); err != nil && err.Error() != s.failure {
		s.failure = err.Error()
		s.Tell("the container engine can't start: " + err.Error())
	}
	return s.running, err
}

func (s *Server) start() (*engine, error) {
	if err := s.prepare(); err != nil {
		return nil, err
	}
	spec, output := s.spec(s.ids), &lastLine{logger: s.Logger}
	spec.Store, spec.Lock, spec.Output = s.store, s.lock, output
	started, err := s.Sandbox.StartEngine(spec)
	if err != nil {
		return nil, err
	}
	s.ServeNetwork(started.CatchAll, started.DNSPackets)
	e := &engine{Engine: started, began: time.Now(), health: newHealth(newAPI(started.DialSocket)), ports: &ports{engine: started, inside: s.Inside, tell: s.Inform, open: netconn.Ports[uint16]{}, told: map[uint16]bool{}}}
	e.stop = sync.OnceValue(func() error {
		defer e.ports.close()
		return started.Close()
	})
	if !e.awaitSocket() {
		if err := e.stop(); errors.Is(err, sandbox.ErrFilesChanged) {
			return nil, err
		}
		return nil, errors.New(cmp.Or(output.String(), "podman did not answer"))
	}
	s.watchers.Go(func() { s.watch(e, output) })
	return e, nil
}

// prepare finds the run's ids and store, once.
func (s *Server) prepare() (err error) {
	if s.lock == nil {
		if s.ids, err = subid.Own(); err != nil {
			s.Inform(fmt.Sprintf("%v, so containers have only the user root: images that change user, such as PostgreSQL's, and apt-get will fail\n"+
				"  to mend that, install uidmap, and: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER", err))
		}
		kind := "v1"
		if s.Ephemeral {
			kind = "ephemeral"
		}
		if s.store, s.lock, err = claimStore(s.Stores, kind, s.ids); err != nil {
			return err
		}
		// A run that was killed may have left it.
		if _, err := os.Lstat(s.store); err == nil && s.Ephemeral {
			if err := subid.RemoveAll(s.store); err != nil {
				return err
			}
		}
	}
	return os.MkdirAll(s.store, 0o711)
}

// awaitSocket reports whether podman has begun to listen.
func (e *engine) awaitSocket() bool {
	for deadline := time.After(time.Minute); ; {
		if conn, err := e.DialSocket(); err == nil {
			conn.Close()
			return true
		}
		select {
		case <-e.Ended():
			return false
		case <-deadline:
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// watch follows an engine's ports and health checks until it ends, and then tells the user why, unless the run is ending too.
func (s *Server) watch(e *engine, output *lastLine) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go e.health.run(ctx)
	for tick := time.Tick(portPoll); ; {
		select {
		case <-tick:
			e.ports.update()
		case <-e.Ended():
			why := "podman has ended: " + output.String()
			if err := e.stop(); err == nil {
				return
			} else if errors.Is(err, sandbox.ErrFilesChanged) {
				why = err.Error() + ", and running containers can't be kept from the new one"
			}
			s.Tell("the containers were stopped, as " + why + "\n  to start one again: docker start NAME")
			return
		}
	}
}

// A lastLine keeps the last line of podman's output, which says why it has ended.
type lastLine struct {
	logger hclog.Logger
	mu     sync.Mutex
	text   string
}

func (l *lastLine) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(string(p)) {
		if line = strings.TrimSpace(line); line != "" {
			l.text = textfile.Printable(fmt.Sprintf("%.500s", line))
			l.logger.Debug("podman", "says", l.text)
		}
	}
	return len(p), nil
}

func (l *lastLine) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text
}
