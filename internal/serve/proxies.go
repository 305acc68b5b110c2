package serve

import (
	"errors"
	"math"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/serve/gateway"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// openProxies makes the single proxy, or a gateway with a proxy for each client.
func (s *server) openProxies() (closeAll func(), err error) {
	if s.listeners.Health != nil {
		s.health.State = s.gauges
		s.Observe(func(e audit.Event, err error) { s.health.Observe(&e, err) })
	}
	if len(s.Initial.Clients()) > 0 {
		return s.openGateway()
	}
	s.proxy, _, err = s.newProxy("", proxy.Config{Policy: s.Current, Record: s.Record, Broker: s.Broker}, sandboxapi.Handler{
		Why: s.Why, Request: s.Questions.Request, Attach: &sandboxapi.AttachServer{},
		Judge: func(call hook.Call) (sandboxapi.HookResult, error) {
			call.Read, call.Write = nil, nil // These are the client's files, which the policy knows nothing of.
			return s.Judge(toolgate.Gate{}, call)
		},
	})
	s.OnChange(func(*policy.Policy) []error {
		s.proxy.Recheck()
		return nil
	})
	s.OnReload(func(p *policy.Policy) []string {
		if len(p.Clients()) > 0 {
			return []string{"client blocks, as this server began with none"}
		}
		return nil
	})
	return func() { s.proxy.Close() }, err
}

func (s *server) openGateway() (closeAll func(), err error) {
	if err := s.findDNSAnswers(); err != nil {
		return nil, err
	}
	s.MemoryLimit = math.MaxInt64 // A gateway's needs grow with its clients, so only GOMEMLIMIT limits it.
	c := gateway.Config{
		NewProxy: s.newProxy, Record: s.Record, Logger: s.Logger.Named("gateway"),
		Check: s.CheckClient, Root: s.keys.identity, Places: s.Places,
	}
	if s.keys.own != nil {
		c.Certificate = s.keys.own.Current
	}
	s.gateway = gateway.New(c)
	if err := errors.Join(s.gateway.Follow(s.Initial)...); err != nil {
		s.gateway.Close()
		return nil, err
	}
	s.OnChange(s.gateway.Follow)
	return s.gateway.Close, nil
}

// newProxy adds what every proxy of a server has: the lasting CA, a ban on dialling the
// server's own ports, and the routes for postern attach. It makes a broker if c has none.
func (s *server) newProxy(client string, c proxy.Config, api sandboxapi.Handler) (*proxy.Proxy, *broker.Broker, error) {
	if c.Broker == nil {
		c.Broker = s.NewBroker(client, c.Policy(), c.Record)
	}
	own := tcpAddresses(s.listeners.TLS, s.listeners.Health, s.listeners.DNSStreams)
	c.Reserved = func(port uint16) bool {
		return slices.ContainsFunc(own, func(at netip.AddrPort) bool { return at.Port() == port })
	}
	c.Authority, c.API = s.keys.inspection, api
	p, names, err := s.NewProxy(client, c)
	api.Attach.Policy, api.Attach.Resolve = c.Policy, names.Answer
	api.Attach.Setup = func(pol *policy.Policy) sandboxapi.Setup { return s.clientSettings(pol, c.Broker) }
	return p, c.Broker, err
}

// clientSettings returns what postern attach needs for the client with this policy and broker.
func (s *server) clientSettings(p *policy.Policy, b *broker.Broker) sandboxapi.Setup {
	k := sandboxapi.Setup{
		Run:          s.ID,
		Roots:        string(ca.PEM(s.keys.inspection.Leaf.Raw)) + s.Initial.Upstream().Roots,
		Set:          p.Settings().Environment.Set,
		Placeholders: b.Placeholders(),
		Files:        map[string]string{},
		Ports:        map[uint16]string{},
		FakeRange:    p.DNS().Range,
	}
	for path, text := range b.Files() {
		if name, err := filepath.Rel(s.Project.Home, path); err == nil {
			k.Files[filepath.ToSlash(name)] = string(text)
		}
	}
	for _, t := range p.LocalTargets() {
		k.Ports[t.Port] = t.String()
	}
	return k
}

// findDNSAnswers defaults --dns-answer to the addresses that the gateway listens on.
func (s *server) findDNSAnswers() error {
	if s.opts.DNSAnswers != nil || s.listeners.DNSStreams == nil && s.listeners.DNSPackets == nil {
		return nil
	}
	for _, at := range tcpAddresses(s.listeners.TLS) {
		if !at.Addr().IsUnspecified() {
			s.opts.DNSAnswers = append(s.opts.DNSAnswers, at.Addr().Unmap())
		}
	}
	if s.opts.DNSAnswers == nil {
		return errors.New("the gateway listens on every address, so DNS can't tell which one its clients use; give --dns-answer ADDRESS")
	}
	return nil
}
