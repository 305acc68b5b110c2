package run

import (
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
	"github.com/postern/postern/sandbox"
)

const (
	dnsPort = 53
	// maxNamedPorts limits the descriptors that a long list of hosts can take.
	maxNamedPorts = 64
)

// newNetwork makes the proxy and the DNS filter. It takes the host's ports for --expose at once, so that a busy one stops the run early.
func (r *runner) newNetwork() error {
	err := r.newExposer()
	if err != nil {
		return err
	}
	r.local = &loopback{run: r}
	var back *proxy.Loopback // In the landlock posture nothing inside can listen.
	if r.opts.Posture.hasNamespaces() {
		r.local.names = loopbackNames(r.Initial)
		back = &proxy.Loopback{Dial: r.local.dial, Names: append([]string{sandbox.Hostname}, r.local.names...)}
	}
	flushed := func(write func(io.Writer)) func(io.Writer) {
		return func(w io.Writer) {
			r.local.flush()
			write(w)
		}
	}
	gate := toolgate.Gate{Held: r.opts.Posture.hasNamespaces(), Review: r.opts.Review.On}
	r.proxy, r.dns, err = r.NewProxy("", proxy.Config{
		Policy: r.Current, Record: r.Record, Broker: r.Broker, Program: r.box.Program, Loopback: back,
		API: sandboxapi.Handler{
			Why: flushed(r.Why), News: flushed(r.News), Request: r.Questions.Request, Signer: r.newSigner(), Desktop: r.newDesktop(),
			Judge:  func(call hook.Call) (sandboxapi.HookResult, error) { return r.Judge(gate, call) },
			Remove: r.askGuard((*protect.Guard).Remove), Uncover: r.askGuard((*protect.Guard).Uncover),
		},
	})
	if back != nil {
		r.dns.LoopbackNames = back.Names
	}
	return err
}

// localPorts returns the ports on the sandbox's loopback that lead to the host's.
func localPorts(pol *policy.Policy) (ports []uint16) {
	for _, t := range pol.LocalTargets() {
		ports = append(ports, t.Port)
	}
	return ports
}

// serveNetwork starts the servers on the sandbox's sockets. The log must be open.
func (r *runner) serveNetwork(inside *sandbox.Inside) {
	listen := func(name string, l net.Listener, serve func(net.Listener) error) {
		r.Logger.Debug("listening", "for", name, "address", l.Addr())
		go func() { r.Logger.Debug("stopped listening", "for", name, "error", serve(l)) }()
	}
	r.local.serve(inside)
	r.DeferErr("proxy", r.proxy.Close)
	r.OnChange(func(*policy.Policy) []error {
		r.proxy.Recheck()
		return nil
	})
	if inside.DNSPackets != nil {
		go func() {
			r.Logger.Debug("stopped listening", "for", "dns/udp", "error", r.dns.ServePackets(inside.DNSPackets))
		}()
		r.Defer("dns/udp", func() { inside.DNSPackets.Close() })
	}
	listen("dns", inside.DNSStream, r.dns.ServeStream)
	r.Defer("dns", func() { inside.DNSStream.Close() })
	listen("proxy", inside.Proxy, r.proxy.Serve)
	listen("proxy", inside.Socket, r.proxy.Serve)
	r.serveDirect(inside, func(l net.Listener) { listen("direct connections", l, r.proxy.ServeDirect) })
	r.exposer.Serve(inside.Dial, r.Record)
	r.Defer("exposed ports", r.exposer.Close)
}

// serveDirect serves the clients that ignore HTTP_PROXY, and keeps the ports for them in step with the policy.
//
// Normally a catch-all listener gets every connection to the outside, and only localhost
// rules need ports of their own. On a kernel with no tproxy there is no catch-all, and each
// port that the policy names gets a listener on every address instead.
func (r *runner) serveDirect(inside *sandbox.Inside, serve func(net.Listener)) {
	hasCatchAll, open := len(inside.CatchAll) > 0, netconn.Ports[uint16]{}
	for _, l := range inside.CatchAll {
		serve(l)
	}
	for _, l := range inside.Local {
		if at, ok := l.Addr().(*net.TCPAddr); ok && hasCatchAll {
			open[at.AddrPort().Port()] = append(open[at.AddrPort().Port()], l)
			serve(l)
		} else {
			l.Close() // It has only the loopback, and would block a listener on every address.
		}
	}
	update := func(pol *policy.Policy) (missing []string) {
		wanted := localPorts(pol)
		if !hasCatchAll {
			others := slices.DeleteFunc(pol.Ports(), func(port uint16) bool { return slices.Contains(wanted, port) })
			if len(others) > maxNamedPorts {
				others = others[:maxNamedPorts]
				missing = append(missing, fmt.Sprintf("ports above %d (without tproxy, postern listens on %d at most)", others[maxNamedPorts-1], maxNamedPorts))
			}
			wanted = append(wanted, others...)
		}
		open.Update(wanted, func(port uint16) []net.Listener {
			if port == dnsPort || !hasCatchAll && r.exposes(port) {
				return nil // The DNS filter or a server inside has that port.
			}
			listeners, err := inside.Listen(port)
			for _, l := range listeners {
				serve(l)
			}
			if err != nil && hasCatchAll {
				missing = append(missing, fmt.Sprintf("%s (%v)", pol.LocalTargets()[slices.Index(wanted, port)], err))
			} else if err != nil {
				missing = append(missing, fmt.Sprintf("port %d (%v)", port, err))
			}
			return listeners
		})
		return missing
	}
	if r.OnReload(update); !hasCatchAll {
		for _, what := range update(r.Initial) {
			r.informNow("only clients that use HTTP_PROXY can reach " + what)
		}
	}
}
