package run

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/serve/gateway"
	"github.com/postern/postern/internal/serve/metrics"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/policy"
)

// ErrNowhere says that neither a flag nor systemd has given Serve a place to listen.
var ErrNowhere = errors.New("--socket or --listen is needed")

// Serving is what serve's own flags say.
type Serving struct {
	Socket              string
	SocketMode          fs.FileMode
	Listen, Health, DNS string // addresses
	DNSAnswers          []netip.Addr
	CA                  ca.Dir
	Certificate         ca.Pair // the gateway's own, if it is not the one in CA
	Drain               time.Duration
}

// A server is a session with no sandbox.
type server struct {
	*session
	Serving
	*gateway.Listeners
	keys    serverKeys
	health  gateway.Health
	gateway *gateway.Gateway // nil if there are no clients to tell apart
	failed  chan error
}

// Serve runs the proxy with no sandbox, until it is signalled.
func Serve(o Options, serving Serving) error {
	passed, err := gateway.Activated()
	if err != nil {
		return err
	}
	defer passed.Close()
	if serving.Socket+serving.Listen == "" && passed.Unix == nil && passed.TLS == nil {
		return ErrNowhere
	}
	v := &server{Serving: serving, Listeners: passed, failed: make(chan error, 1)}
	if v.session, err = loadForServe(o); err != nil {
		return err
	}
	if err := v.check(); err != nil {
		return err
	}
	if err := v.loadKeys(); err != nil {
		return err
	}
	v.seedPlaceholders()
	if err := v.prepare(); err != nil {
		return err
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE)
	if err := serving.listen(v.Listeners); err != nil {
		return err
	}
	return v.serve(signals)
}

func loadForServe(o Options) (*session, error) {
	o.Serving = true
	s, err := load(o)
	if err != nil {
		return nil, err
	}
	// A file named on the command line is the user's own choice, unless a sandbox
	// has been at work beside it. One that was merely found could be anybody's.
	if !s.project.HasHadSandbox() {
		s.writable = nil
	}
	s.reloading.exposed = func(doc policy.Document) bool {
		return doc.Layer == policy.Project && o.Policy == "" || s.project.Exposed(doc, s.writable)
	}
	if err := s.project.CheckTrust(s.policy, o.Flags, s.reloading.exposed, o.Trust); err != nil {
		return nil, err
	}
	s.shared.wanted = true
	return s, nil
}

func (v *server) hasPort() bool { return v.Listen != "" || v.TLS != nil }

// check refuses to serve whoever comes, but for the socket's own user.
func (v *server) check() error {
	const example = `client "NAME" { … }`
	switch hasClients := len(v.policy.Clients()) > 0; {
	case (v.DNS != "" || v.DNSStreams != nil || v.DNSPackets != nil) && !v.hasPort():
		return errors.New("DNS only tells clients where the gateway's port is, so it needs --listen")
	case hasClients:
		return nil
	case v.hasPort():
		return errors.New("a port is only for clients that the policy identifies, and it has none; add " + example)
	case v.SocketMode&0o077 != 0:
		return errors.New("--socket-mode lets other users in, so the policy must say who is who; add " + example)
	}
	for _, l := range v.Unix {
		if info, err := os.Stat(l.Addr().String()); err != nil || info.Mode()&0o002 != 0 {
			return fmt.Errorf("every user can connect to %s; set SocketMode=0600 in its unit, or add %s to the policy", l.Addr(), example)
		}
	}
	return nil
}

func (v *server) serve(signals <-chan os.Signal) error {
	closeDoors, err := v.openDoors()
	if err != nil {
		return err
	}
	defer closeDoors()
	lines, command := []string(nil), []string{"serve"}
	for _, l := range v.Unix {
		path := l.Addr().String()
		caFile := v.CA.Inspection().Certificate
		if path == v.Socket || v.CA == "" {
			caFile = path + ".ca.pem"
			if err := atomicfile.Write(caFile, ca.PEM(v.keys.inspection.Leaf.Raw), 0o644); err != nil {
				return fmt.Errorf("can't write the certificate that clients must trust: %w", err)
			}
			defer os.Remove(caFile)
		}
		lines, command = append(lines, fmt.Sprintf("serving on %s; clients of inspected hosts must trust %s", path, caFile)), append(command, "--socket", path)
	}
	for _, l := range v.TLS {
		command = append(command, "--listen", l.Addr().String())
	}
	if err := v.begin(audit.Event{Command: command, Posture: "serve"}); err != nil {
		return err
	}
	v.takeOrders()
	lines = append(lines, v.accept()...)
	if v.Quiet {
		lines = nil
	}
	for _, line := range append(lines, v.modeWarning()...) {
		v.notices.tell(line)
	}
	gateway.Notify("READY=1")

	status := 0
	select {
	case sig := <-signals:
		v.drain(sig, signals)
	case err = <-v.failed:
		status = Failed
	}
	v.stopOrders()
	closeDoors()
	return errors.Join(err, v.end(status))
}

// accept begins to serve on every listener, and says where.
func (v *server) accept() (lines []string) {
	keep := func(serve func() error) {
		go func() {
			select {
			case v.failed <- serve():
			default:
			}
		}()
	}
	for _, l := range slices.Concat(v.Unix, v.TLS) {
		if v.gateway != nil {
			v.gateway.Serve(l)
		} else {
			keep(func() error { return v.door.Serve(l) })
		}
	}
	resolver := gateway.Resolver{Gateway: v.gateway, Addresses: v.DNSAnswers}
	for _, l := range v.DNSStreams {
		keep(func() error { return resolver.ServeStream(l) })
	}
	tell := func(what string, at net.Addr) { lines = append(lines, fmt.Sprintf("%s on %s", what, at)) }
	for _, c := range v.DNSPackets {
		keep(func() error { return resolver.ServePackets(c) })
		tell("DNS", c.LocalAddr())
	}
	for _, l := range v.Listeners.Health {
		keep(func() error { return v.health.Serve(l) })
		tell("health and metrics", l.Addr())
	}
	for _, l := range v.TLS {
		tell("listening", l.Addr())
	}
	return lines
}

// drain lets a gateway's work finish, after SIGTERM alone, until the time is up or another signal comes.
func (v *server) drain(sig os.Signal, signals <-chan os.Signal) {
	v.health.Draining.Store(true)
	gateway.Notify("STOPPING=1")
	if v.gateway == nil || sig != syscall.SIGTERM {
		return
	}
	select {
	case <-v.gateway.Drain():
	case <-signals:
	case <-time.After(v.Drain):
		v.notices.tell(fmt.Sprintf("ending the connections that are still open after %v", v.Drain))
	}
}

func (v *server) state() metrics.State {
	now := metrics.State{Questions: len(v.questions.Questions())}
	if v.gateway != nil {
		now.Connections = v.gateway.Connections()
	}
	if v.keys.own != nil {
		now.Expiry = v.keys.own.Current().Leaf.NotAfter.Unix()
	}
	return now
}
