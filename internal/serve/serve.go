// Package serve is postern serve: the proxy with no sandbox, for clients that something
// else confines. It adds listeners, certificates and an optional shared database to a
// session. A policy with no client blocks gets one proxy on a Unix socket. With client
// blocks, package gateway identifies each client and gives it a proxy of its own.
package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/secret/shareddb"
	"github.com/postern/postern/internal/serve/gateway"
	"github.com/postern/postern/internal/serve/metrics"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/session/replica"
	"github.com/postern/postern/proxy"
)

// exportGrace is how long the exporters get at the end. It is long because a gateway's
// disk, with the log on it, may disappear when the gateway stops.
const exportGrace = 10 * time.Second

// ErrNoListener means that neither a flag nor systemd has given Serve a place to listen.
var ErrNoListener = errors.New("--socket or --listen is needed")

// Options are the flags of postern serve.
type Options struct {
	session.Options
	Socket              string
	SocketMode          fs.FileMode
	Listen, Health, DNS string // These are addresses to listen on.
	DNSAnswers          []netip.Addr
	CA                  ca.Dir
	Certificate         ca.Pair       // Certificate is the gateway's own, in place of the one in CA.
	Drain               time.Duration // Drain is how long clients get to finish after SIGTERM.
}

// A server is a session with listeners.
type server struct {
	*session.Session
	opts      Options
	listeners *gateway.Listeners
	keys      serverKeys
	health    gateway.Health
	proxy     *proxy.Proxy     // set if the policy has no client blocks
	gateway   *gateway.Gateway // set if it has some

	// These are set if the policy has a database, through which replicas share questions and answers.
	db       *shareddb.DB
	ledger   *replica.Ledger
	hostname string
}

// Serve runs the proxy until it gets a signal or a listener fails.
func Serve(o Options) error {
	o.Serving = true
	s := &server{Session: session.New(o.Options), opts: o}
	status, err := 0, s.run()
	if err != nil {
		status = session.Failed
	}
	_, err = s.Close(status, err)
	return err
}

func (s *server) run() (err error) {
	if s.listeners, err = gateway.Activated(); err != nil {
		return err
	}
	s.Defer("listeners", s.listeners.Close)
	if s.opts.Socket == "" && s.listeners.Unix == nil && !s.hasPort() {
		return ErrNoListener
	}
	for _, step := range []func() error{s.Load, s.trustPolicy, s.checkAccess, s.loadKeys, s.joinReplicas} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := s.Prepare(broker.Config{Tokens: s.db.Tokens(), Seed: s.keys.placeholderSeed()}); err != nil {
		return err
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE)
	if err := s.listen(); err != nil {
		return err
	}
	closeProxies, err := s.openProxies()
	if err != nil {
		return err
	}
	lines, err := s.publishCA()
	if err != nil {
		return err
	}
	if err := s.OpenLog(audit.Event{Command: s.loggedCommand(), Posture: "serve"}, exportGrace); err != nil {
		return err
	}
	s.Defer("proxies", closeProxies)
	if s.db != nil {
		s.Questions.Replica, s.Questions.Add = s.hostname, s.addSharedRule
		s.Go("replica", s.syncReplica)
	}
	s.Defer("reloads and approvals", s.Start())
	failed := make(chan error, 1)
	if lines = append(lines, s.accept(failed)...); s.Quiet {
		lines = nil
	}
	for _, line := range append(lines, s.Warnings()...) {
		s.Tell(line)
	}
	gateway.Notify("READY=1")

	select {
	case sig := <-signals:
		s.drain(sig, signals)
		return nil
	case err := <-failed:
		return err
	}
}

func (s *server) trustPolicy() error {
	writable, exposed := s.Project.ServingExposure(s.Flags, s.Writable)
	s.Writable = writable
	return s.CheckTrust(exposed)
}

func (s *server) hasPort() bool { return s.opts.Listen != "" || s.listeners.TLS != nil }

// checkAccess refuses a set-up in which anyone but the socket's owner could use the proxy
// without being identified by a client block.
func (s *server) checkAccess() error {
	const example = `client "NAME" { … }`
	switch {
	case (s.opts.DNS != "" || s.listeners.DNSStreams != nil || s.listeners.DNSPackets != nil) && !s.hasPort():
		return errors.New("DNS only tells clients where the gateway's port is, so it needs --listen")
	case len(s.Initial.Clients()) > 0:
		return nil
	case s.hasPort():
		return errors.New("a port is only for clients that the policy identifies, and it has none; add " + example)
	case s.opts.SocketMode&0o077 != 0:
		return errors.New("--socket-mode lets other users in, so the policy must say who is who; add " + example)
	}
	for _, l := range s.listeners.Unix {
		if info, err := os.Stat(l.Addr().String()); err != nil || info.Mode()&0o002 != 0 {
			return fmt.Errorf("every user can connect to %s; set SocketMode=0600 in its unit, or add %s to the policy", l.Addr(), example)
		}
	}
	return nil
}

// loggedCommand is the command line for the log's first record. It includes systemd's sockets.
func (s *server) loggedCommand() []string {
	command := []string{"serve"}
	for _, l := range s.listeners.Unix {
		command = append(command, "--socket", l.Addr().String())
	}
	for _, l := range s.listeners.TLS {
		command = append(command, "--listen", l.Addr().String())
	}
	return command
}

// accept starts to serve on every listener, and returns lines that say where. The first
// listener to stop sends its error to failed.
func (s *server) accept(failed chan<- error) (lines []string) {
	background := func(serve func() error) {
		go func() {
			select {
			case failed <- serve():
			default:
			}
		}()
	}
	for _, l := range slices.Concat(s.listeners.Unix, s.listeners.TLS) {
		s.Logger.Debug("listening", "for", "proxy", "address", l.Addr())
		if s.gateway != nil {
			s.gateway.Serve(l)
		} else {
			background(func() error { return s.proxy.Serve(l) })
		}
	}
	resolver := gateway.Resolver{Gateway: s.gateway, Addresses: s.opts.DNSAnswers}
	for _, l := range s.listeners.DNSStreams {
		background(func() error { return resolver.ServeStream(l) })
	}
	for _, c := range s.listeners.DNSPackets {
		background(func() error { return resolver.ServePackets(c) })
		lines = append(lines, fmt.Sprint("DNS on ", c.LocalAddr()))
	}
	for _, l := range s.listeners.Health {
		background(func() error { return s.health.Serve(l) })
		lines = append(lines, fmt.Sprint("health and metrics on ", l.Addr()))
	}
	for _, l := range s.listeners.TLS {
		lines = append(lines, fmt.Sprint("listening on ", l.Addr()))
	}
	return lines
}

// drain waits for a gateway's clients to finish, until the time is up or a second signal
// comes. Only SIGTERM gets this wait.
func (s *server) drain(sig os.Signal, signals <-chan os.Signal) {
	s.Logger.Debug("stopping", "signal", sig)
	s.health.Draining.Store(true)
	gateway.Notify("STOPPING=1")
	if s.gateway == nil || sig != syscall.SIGTERM {
		return
	}
	select {
	case <-s.gateway.Drain():
	case <-signals:
	case <-time.After(s.opts.Drain):
		s.Tell(fmt.Sprintf("ending the connections that are still open after %v", s.opts.Drain))
	}
}

// gauges returns the metrics that are read when they are asked for, and not counted.
func (s *server) gauges() metrics.State {
	now := metrics.State{Questions: len(s.Questions.Questions())}
	if s.gateway != nil {
		now.Connections = s.gateway.Connections()
	}
	if s.keys.own != nil {
		now.Expiry = s.keys.own.Current().Leaf.NotAfter.Unix()
	}
	return now
}
